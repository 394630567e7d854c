"""From a turn of the conversation to the other tabs."""

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.generation.chat import Reply
from tokenglass.runtime.requests import Prompt
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services
from tokenglass.ui.framework.blocks import counted, listed, percent, quoted
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.framework.tab import Goto
from tokenglass.ui.tabs.causes.asking import about_a_token
from tokenglass.ui.tabs.changes.asking import arrival
from tokenglass.ui.tabs.changes.state import Given
from tokenglass.ui.tabs.chat import editions
from tokenglass.ui.tabs.chat.actions import TurnChoice
from tokenglass.ui.tabs.chat.conversation import prompt_of
from tokenglass.ui.tabs.chat.state import ChatState, Turn, stored_reply
from tokenglass.ui.tabs.inputs import known_model
from tokenglass.ui.tabs.results import within


def _arrival(turn: Turn, note: str) -> Json:
    form = {"text": turn.message, "mode": turn.asked.mode, "thinking": turn.asked.thinking, "max_new_tokens": 0}
    bar = parse(Bar, turn.asked.model_dump(include={"model", "adapters"}))
    return {"form": form, "origin": {"form": form, "bar": bar.model_dump()}, "note": note, "note_basis": ""}


def _from_the_chat(turns: list[Turn]) -> str:
    """The other tab shows the whole prompt, but its box holds one text."""
    earlier = editions.context_of(turns)
    pictures = sum(len(exchange.media) for exchange in (*earlier, turns[-1]))
    beyond = [
        *(["the system prompt"] if turns[-1].asked.system else []),
        *([counted(len(earlier), "earlier turn")] if earlier else []),
        *([counted(pictures, "attachment")] if pictures else []),
    ]
    alone = f" The box holds only your message, so running it again leaves out {listed(beyond)}." if beyond else ""
    return f"From the chat.{alone}"


def _prompt_ids(turns: list[Turn]) -> list[int]:
    """The very ones that the model read, while they are at hand."""
    if reply := stored_reply(turns[-1]):
        return list(reply.prompt.ids)
    model = services.catalogue.model(turns[-1].asked.model)
    return list(prepare(model, parse(Prompt, prompt_of(turns))).encoded.ids)


def least_expected(reply: Reply, first_position: int) -> tuple[int, str]:
    """Its place in the reply, and a sentence. An end token is left out: what comes after it tells nothing."""
    tokens = reply.reading.tokens
    is_own = reply.reading.trained or (True,) * len(tokens)
    odds = {at: reply.odds[at].prob for at, token in enumerate(tokens) if is_own[at] and not token.special}
    if len(odds) < 2:
        return next(iter(odds), 0), ""
    at = min(odds, key=odds.__getitem__)
    ties = sum(prob == odds[at] for prob in odds.values())
    which = "least expected token" if ties == 1 else f"first of {ties} least expected tokens"
    return at, (
        f" In the reply's text, the {which} is {quoted(tokens[at])}, at {percent(odds[at])}; it was chosen at "
        f"position {first_position + at}."
    )


def inspect(state: ChatState, args: TurnChoice) -> Goto:
    """Opens a reply in Attention with its exact ids: on the selected token, or else where the model was least sure."""
    turn = args.of(state)
    turns = state.turns[: args.turn + 1]
    prompt = prompt_of(turns)
    ids = _prompt_ids(turns)
    note = _from_the_chat(turns)
    query = len(ids) - 1  # a position predicts the token after it
    if state.examined == args.turn and state.position is not None:
        query = len(ids) + state.position
    elif reply := stored_reply(turn):
        at, sentence = least_expected(reply, query)
        query += at
        note += sentence
    sources = ["input"] * len(ids) + ["predicted"] * len(turn.ids)
    shown = prompt | {"token_ids": [*ids, *turn.ids], "sources": sources, "compare": True}
    selection = {"query": query, "key": None, "window": None, "followed": None, "find": None}
    return Goto("attention", _arrival(turn, note) | selection | {"shown": shown, "run_id": None}, "restore")


def why_this_token(state: ChatState, args: TurnChoice) -> Goto:
    turn = args.of(state)
    turns = state.turns[: args.turn + 1]
    model = services.catalogue.model(turn.asked.model)
    if not turn.ids or any(exchange.media for exchange in (*editions.context_of(turns), turn)):
        raise Refusal("Causes are found for a model's own reply to text, without pictures.")
    at = within(state.position, len(turn.ids))
    adapters = state.choices(turn.asked.adapters)
    model.vocabulary.check(turn.ids, "token_ids")
    return Goto(
        "causes", about_a_token(model, [*_prompt_ids(turns), *turn.ids[:at]], turn.ids[at], adapters), "restore"
    )


def see_changes(state: ChatState, args: TurnChoice) -> Goto:
    turn = args.of(state)
    if turn.asked.tools:
        raise Refusal("Changes compares replies of one turn, without tools.")
    most = services.limits.rollout_new_tokens
    prompt = prompt_of(state.turns[: args.turn + 1])
    given = parse(Given, {"messages": prompt.get("messages") or [{"role": "user", "content": prompt["text"]}]})
    if any(message.media for message in given.messages):
        raise Refusal("Changes compares replies to text, without pictures.")
    given.reply_ids = turn.ids[:most]
    drawing = {"mode": turn.asked.mode, "thinking": turn.asked.thinking, "max_new_tokens": len(given.reply_ids) or 1}
    bar = Bar(model=turn.asked.model, adapters=state.choices(turn.asked.adapters)).model_dump()
    note = f"Only the first {most:,} of the reply's {len(turn.ids):,} tokens are read." if len(turn.ids) > most else ""
    fields = {"bar": bar, "note": note, "note_basis": ""}
    return Goto("changes", arrival([given], "chat message", drawing, []) | fields, "arrive")


def trace(state: ChatState, args: TurnChoice) -> Goto:
    turn = args.of(state)
    turns = state.turns[: args.turn + 1]
    fields = _arrival(turn, _from_the_chat(turns))
    fields["form"]["backward"] = False  # the origin holds the same form
    shown = prompt_of(turns)
    return Goto("layers", fields | {"shown": shown, "trace_id": None, "position": None}, "restore")


def use_as_prompt(state: ChatState, args: TurnChoice) -> Goto:
    """The group that is there makes way: without its answer, its rewards would all read 0."""
    turn = args.of(state)
    turns = state.turns[: args.turn + 1]
    if any(exchange.media for exchange in (*editions.context_of(turns), turn)):
        raise Refusal("A group answers text, without pictures.")
    prompt = prompt_of(turns)
    model = known_model(Bar(model=turn.asked.model))
    *before, last = prompt.get("messages") or [{"content": prompt["text"]}]
    form = {
        "prefix": last["content"],
        "system": turn.asked.system if turn.asked.mode == "chat" else "",  # raw text begins with it
        "earlier": [message for message in before if message["role"] != "system"],
        "assistant_prefix": "",
        "mode": turn.asked.mode if model and model.template else state.form.mode,  # a base model left no choice
        "thinking": turn.asked.thinking,
        "tools": turn.asked.tools,
        "max_turns": turn.asked.max_turns,
        "answer": "",
    }
    cleared = dict.fromkeys(("shown", "group_id", "origin", "scored", "numbers", "update_id", "measured"))
    edits: Json = {"rewards": {}, "values": {}, "note": ""}
    return Goto("grpo", cleared | edits | {f"form.{name}": value for name, value in form.items()})
