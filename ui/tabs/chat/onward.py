"""From a turn of the conversation to the other tabs."""

from runtime.base.errors import Refusal
from runtime.base.schema import Json, parse
from runtime.generation.chat import Reply
from runtime.generation.prompts import prepare
from runtime.requests import Prompt
from runtime.services import services
from ui.framework.blocks import percent, quoted
from ui.framework.state import Bar
from ui.framework.tab import Goto
from ui.tabs.causes.asking import about_a_token
from ui.tabs.changes.asking import arrival
from ui.tabs.changes.state import Given
from ui.tabs.chat.actions import TurnChoice
from ui.tabs.chat.conversation import prompt_of
from ui.tabs.chat.state import ChatState, Turn, stored_reply
from ui.tabs.results import within


def _arrival(turn: Turn, note: str) -> Json:
    form = {"text": turn.message, "mode": turn.asked.mode, "thinking": turn.asked.thinking, "max_new_tokens": 0}
    bar = parse(Bar, turn.asked.model_dump(include={"model", "adapters"}))
    return {"form": form, "origin": {"form": form, "bar": bar.model_dump()}, "note": note, "note_basis": ""}


def _least_expected(reply: Reply) -> int:
    """An end token is left out: what comes after the reply tells nothing of it."""
    tokens = reply.reading.tokens
    return min(range(len(tokens)), key=lambda at: (tokens[at].special, reply.odds[at].prob), default=0)


def inspect(state: ChatState, args: TurnChoice) -> Goto:
    """Opens a reply in Attention with its exact ids: on the selected token, or else where the model was least sure."""
    turn, note = args.of(state), "From the chat."
    prompt, reply = prompt_of(state.turns[: args.turn + 1]), stored_reply(turn)
    ids = (
        reply.prompt.ids
        if reply
        else prepare(services.catalogue.model(turn.asked.model), parse(Prompt, prompt)).encoded.ids
    )
    query = len(ids) - 1  # a position predicts the token after it
    if state.examined == args.turn and state.position is not None:
        query = len(ids) + state.position
    elif reply and reply.reading.tokens:
        at = _least_expected(reply)
        query += at
        note += (
            f" The reply's least expected token is {quoted(reply.reading.tokens[at])}, at "
            f"{percent(reply.odds[at].prob)}; it was chosen at position {query}."
        )
    sources = ["input"] * len(ids) + ["predicted"] * len(turn.ids)
    shown = prompt | {"token_ids": [*ids, *turn.ids], "sources": sources, "compare": True}
    selection = {"query": query, "key": None, "window": None, "followed": None, "find": None}
    return Goto("attention", _arrival(turn, note) | selection | {"shown": shown, "run_id": None}, "restore")


def why_this_token(state: ChatState, args: TurnChoice) -> Goto:
    turn = args.of(state)
    model = services.catalogue.model(turn.asked.model)
    prompt = prepare(model, parse(Prompt, prompt_of(state.turns[: args.turn + 1]))).encoded
    if prompt.pictures or not turn.ids:
        raise Refusal("Causes are found for a model's own reply to text, without pictures.")
    at, adapters = within(state.position, len(turn.ids)), state.choices(turn.asked.adapters)
    model.vocabulary.check(turn.ids, "token_ids")
    return Goto("causes", about_a_token(model, [*prompt.ids, *turn.ids[:at]], turn.ids[at], adapters), "restore")


def see_changes(state: ChatState, args: TurnChoice) -> Goto:
    turn, most = args.of(state), services.limits.rollout_new_tokens
    prompt = prompt_of(state.turns[: args.turn + 1])
    given = parse(Given, {"messages": prompt.get("messages") or [{"role": "user", "content": prompt["text"]}]})
    if any(message.media for message in given.messages):
        raise Refusal("Changes compares replies to text, without pictures.")
    given.reply_ids = turn.ids[:most]
    drawing = {"mode": turn.asked.mode, "thinking": turn.asked.thinking, "max_new_tokens": len(given.reply_ids) or 1}
    bar = Bar(model=turn.asked.model, adapters=state.choices(turn.asked.adapters)).model_dump()
    return Goto("changes", arrival([given], "chat message", drawing, []) | {"bar": bar}, "arrive")


def trace(state: ChatState, args: TurnChoice) -> Goto:
    fields = _arrival(args.of(state), "From the chat.")
    fields["form"]["backward"] = False  # the origin holds the same form
    shown = prompt_of(state.turns[: args.turn + 1])
    return Goto("layers", fields | {"shown": shown, "trace_id": None, "position": None}, "restore")


def use_as_prompt(state: ChatState, args: TurnChoice) -> Goto:
    """The group that is there makes way: without its answer, its rewards would all read 0."""
    turn = args.of(state)
    form = {"prefix": turn.message, "system": turn.asked.system, "mode": state.form.mode, "answer": ""}
    cleared = dict.fromkeys(("shown", "group_id", "origin", "scored", "numbers", "update_id", "measured"))
    edits: Json = {"rewards": {}, "values": {}, "note": ""}
    return Goto("grpo", cleared | edits | {f"form.{name}": value for name, value in form.items()})
