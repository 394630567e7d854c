"""What a visitor can do in the Chat tab."""

from collections.abc import Mapping
from typing import Any

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.generation.chat import Replies
from tokenglass.runtime.requests import ChatRequest, Prompt
from tokenglass.service.chatting import chat, next_call
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services
from tokenglass.ui.framework.blocks import counted, short_name
from tokenglass.ui.framework.expiry import keep_attachment
from tokenglass.ui.framework.state import Index, digest
from tokenglass.ui.framework.tab import Again
from tokenglass.ui.server.assets import examples
from tokenglass.ui.server.uploads import Uploads
from tokenglass.ui.tabs.chat import editions
from tokenglass.ui.tabs.chat.conversation import answer, prompt_of, stream_into
from tokenglass.ui.tabs.chat.state import Asked, ChatState, Turn, stored_reply
from tokenglass.ui.tabs.inputs import mode_for


class TurnChoice(Schema):
    turn: Index

    def of(self, state: ChatState) -> Turn:
        if self.turn >= len(state.turns):
            raise Refusal("That message is no longer in the conversation.")
        return state.turns[self.turn]


class _Continuation(TurnChoice):
    text: str | None = None  # the beginning of the reply, for a model other than the one that wrote it

    def start(self, state: ChatState) -> list[int]:
        return self.of(state).ids


class _Branch(_Continuation):
    position: Index
    token_id: Index

    def start(self, state: ChatState) -> list[int]:
        return [*self.of(state).ids[: self.position], self.token_id]


def _leave_the_example(state: ChatState) -> None:
    state.is_example = False
    state.say("")


def _send(state: ChatState, earlier: list[Turn]) -> Task[Again | None]:
    before = state.model_copy()
    turn = Turn(message=state.draft, media=state.media, asked=state.asking())
    state.draft = ""
    state.media = []
    _leave_the_example(state)
    try:
        return (yield from answer(state, [*earlier, turn], state.form.sampling()))
    finally:
        if not turn.ids:
            state.become(before)


def run(state: ChatState) -> Task[Again | None]:
    if not state.draft.strip() and not state.media:
        raise Refusal("it is empty. Type some text.", field="text")
    return (yield from _send(state, [] if state.is_example else state.turns))


def next_piece(state: ChatState) -> Task[Again | None]:
    """A long reply's next GPU call, which the browser starts by itself."""
    replies = services.store.find(state.turns[-1].reply_id or "", Replies) if state.turns else None
    if replies is None or replies.rest is None:
        raise Refusal("The server no longer has the reply that it was writing. Continue goes on from what is here.")
    return (yield from stream_into(state.turns[-1], next_call(replies)))


def _in_place_of(state: ChatState, index: int, turn: Turn, reply_ids: list[int]) -> Task[Again | None]:
    later = len(state.turns) - index - 1
    try:
        return (
            yield from answer(state, [*state.turns[:index], turn], state.form.sampling() | {"reply_ids": reply_ids})
        )
    finally:
        if turn.ids:
            _leave_the_example(state)
            state.say(f"Dropped {counted(later, 'later turn')}. Undo goes back." if later else "")


def _ask_again(state: ChatState, index: int, message: str) -> Task[Again | None]:
    turn = Turn(message=message, media=state.turns[index].media, asked=state.asking())
    return (yield from _in_place_of(state, index, turn, []))


def retry(state: ChatState, args: TurnChoice) -> Task[Again | None]:
    return (yield from _ask_again(state, args.turn, args.of(state).message))


def _write_on(state: ChatState, args: _Continuation) -> Task[Again | None]:
    """The ids belong to the model, the template and the prompt that made them, so those go on."""
    old = args.of(state)
    start = args.start(state)
    kept = {"message", "media", "asked", "outdated", "written_after", "former"}
    if args.text is None and not isinstance(args, _Branch):
        kept |= {"base_reply", "base_cut"}
    turn = Turn(**{name: getattr(old, name) for name in kept})
    if args.text is not None:
        model = yield from services.catalogue.choose(state.bar.model)
        turn.asked = state.asking()
        start = list(model.vocabulary.encode_continuation(args.text))
    return (yield from _in_place_of(state, args.turn, turn, start))


def branch(state: ChatState, args: _Branch) -> Task[Again | None]:
    return (yield from _write_on(state, args))


def go_on(state: ChatState, args: _Continuation) -> Task[Again | None]:
    return (yield from _write_on(state, args))


def edit(state: ChatState, args: TurnChoice) -> Task[Again | None]:
    """A typed reply takes the model's place. Without one, a changed message is asked again."""
    old = args.of(state)
    rest = None
    has_typed_reply = digest(state.edited_reply) not in (digest(old.reply), state.reply_as_opened)
    if not state.edited_message.strip() and not old.media:
        raise Refusal("it is empty. Type some text, or cancel.", field="edited_message")
    if has_typed_reply and not state.edited_reply.strip():
        raise Refusal("it is empty. Type some text, or cancel.", field="edited_reply")
    if has_typed_reply:
        typed = Turn(
            message=state.edited_message, media=old.media, reply=state.edited_reply, usage="edited", asked=old.asked
        )
        state.turns = editions.with_one_replaced(state.turns, args.turn, typed)
        _leave_the_example(state)
    elif state.edited_message != old.message:
        rest = yield from _ask_again(state, args.turn, state.edited_message)
    state.editing = None
    return rest


def take_back(state: ChatState) -> None:
    """Moves the last message into the box, in front of anything that is typed there."""
    if state.turns:
        last = state.turns.pop()
        state.draft = "\n".join(filter(None, [last.message, state.draft]))
        state.turns = editions.without_unused(state.turns)
        state.media = [*last.media, *state.media][: services.limits.images]
        _leave_the_example(state)


def trim(state: ChatState) -> Task[Again | None]:
    """Drop the oldest turns until the next message fits, and send it. With none waiting, ask the last one again."""
    model = yield from services.catalogue.choose(state.bar.model)
    before = state.turns
    room = model.chat_context - (state.form.max_new_tokens or 1)
    is_waiting = bool(state.draft.strip() or state.media) or not state.turns
    earlier = state.turns if is_waiting else state.turns[:-1]
    asked = state.asking().model_copy(update={"mode": mode_for(model, state.form.mode)})
    message, media = (state.draft, state.media) if is_waiting else (state.turns[-1].message, state.turns[-1].media)
    new = Turn(message=message, media=media, asked=asked)
    for dropped in range(len(earlier) + 1):
        try:
            if len(prepare(model, parse(Prompt, prompt_of([*earlier[dropped:], new]))).encoded) <= room:
                break
        except Refusal as refusal:
            if refusal.remedy != "trim":
                raise
    else:
        raise Refusal("it does not fit even alone. Shorten it, or lower “Longest reply”.", field="text")
    kept = editions.without_the_oldest(earlier, dropped)
    try:
        return (yield from _send(state, kept) if is_waiting else answer(state, [*kept, new], state.form.sampling()))
    finally:
        if dropped and state.turns != before:  # also after Stop
            state.say(f"Dropped {counted(dropped, 'turn')} from the beginning. Undo goes back.")


def _examined(state: ChatState) -> Turn | None:
    return state.turns[state.examined] if state.examined is not None and state.examined < len(state.turns) else None


def restore(state: ChatState) -> Task[Again | None]:
    """Answer an opening question, or score again the reply that is shown as tokens."""
    if len(state.turns) == 1 and state.is_example and not state.turns[0].ids:
        examined = state.examined
        position = state.position
        settings = {"temperature": 0, "max_new_tokens": examples("chat")[0]["max_new_tokens"]}
        rest = yield from answer(state, [state.turns[0].model_copy()], settings)
        state.examined = examined
        state.position = position
        return rest
    if (turn := _examined(state)) and turn.ids and not stored_reply(turn):
        scoring = {"reply_ids": turn.ids, "max_new_tokens": 0, "stop": state.form.sampling()["stop"]}
        prompt = prompt_of(state.turns[: (state.examined or 0) + 1])
        turn.reply_id = (yield from chat(parse(ChatRequest, prompt | scoring))).id
    return None


def attach(state: ChatState, args: Uploads) -> None:
    count = len(state.media) + len(args.files)
    if count > services.limits.images:
        raise Refusal(f"That makes {count} attachments; the limit is {services.limits.images}.")
    state.media = [*state.media, *map(keep_attachment, args.paths())]


def carry_over(state: ChatState, action: str, args: Json) -> Task[Json]:
    model = yield from services.catalogue.choose(state.bar.model)
    if action in ("branch", "go_on"):
        fork = parse(_Branch if action == "branch" else _Continuation, args)
        writer = yield from services.catalogue.choose(fork.of(state).asked.model)
        writer.vocabulary.check(fork.start(state), "token_id")
        tokens = writer.vocabulary.spell(fork.start(state))
        return args | {"text": "".join(token.text for token in tokens if not token.special)}
    if turn := _examined(state):
        turn.asked = Asked(model=model.id, system=turn.asked.system, mode=mode_for(model, turn.asked.mode))
        turn.ids = list(model.vocabulary.encode_continuation(turn.reply))
        turn.reply_id = None
        turn.usage += f" · tokens and probabilities are {short_name(model.id)}'s"
        state.position = None
    return args


def first_view(model: str) -> ChatState:
    turn = Turn(message=examples("chat")[0]["text"], asked=Asked(model=model))
    note = "Example. Your first message starts a new conversation."
    return ChatState(turns=[turn], is_example=True, examined=0, position=examples("chat")[0]["position"], note=note)


def from_link(state: ChatState, parameters: Mapping[str, Any]) -> None:
    for name in parameters.keys() & {"mode", "seed"}:
        setattr(state.form, name, parameters[name])
    if "text" in parameters:
        state.draft = parameters["text"]
        if state.is_example:
            state.turns = []
            _leave_the_example(state)
