"""What a visitor can do in the Chat tab."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeInt

from runtime import media
from runtime.catalogue import catalogue
from runtime.chat import Replies, chat
from runtime.config import limits
from runtime.errors import Refusal
from runtime.prompts import prepare
from runtime.requests import ChatRequest, Prompt, Sampling
from runtime.schema import Schema, parse
from runtime.store import store
from runtime.tasks import Task, with_partials
from runtime.views.replies import usage
from ui.assets import examples
from ui.tab import Form, Goto, filled, only, typed_lines
from ui.tabs.chat.state import LISTS, ChatState, Turn, stored_reply
from ui.uploads import Uploads

_VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".webm", ".mkv", ".avi", ".ogv")


class _Target(Schema):
    turn: NonNegativeInt
    token_id: NonNegativeInt = 0
    tab: Literal["attention", "layers"] = "attention"


def _target(state: ChatState, args: Form) -> _Target:
    target = parse(_Target, args)
    if target.turn >= len(state.turns):
        raise Refusal("turn: the conversation has no such turn.")
    return target


def _asking(state: ChatState) -> Form:
    return state.bar.policy() | {name: state.form.get(name) for name in ("system", "mode", "thinking")}


def _prompt(turns: list[Turn]) -> Form:
    """The prompt that the last of these turns answers."""
    asked = filled(turns[-1].asked)
    system = asked.pop("system", "")
    messages: list[Form] = [{"role": "system", "content": system}] if system else []
    for turn in turns:
        messages += [
            {"role": "user", "content": turn.message, "media": turn.media},
            {"role": "assistant", "content": turn.reply},
        ]
    if asked.get("mode") != "raw":
        return asked | {"messages": messages[:-1]}
    if any(turn.media for turn in turns):
        raise Refusal("media: raw mode takes text only. Switch to chat mode to send images.")
    return asked | {"text": "".join(str(message["content"]) for message in messages[:-1])}


def _sampling(form: Form) -> Form:
    lists = {name: typed_lines(str(form.get(name) or "")) for name in LISTS}
    length = {"max_new_tokens": form.get("max_new_tokens")}
    return filled(only(form, Sampling) | length) | lists


def _fill(turn: Turn, replies: Replies, key: str | None, cached: bool = False) -> None:
    reply, *base = replies.each
    turn.reply, turn.reasoning = reply.reading.text, reply.reading.reasoning
    turn.reasoning_tokens, turn.ids, turn.usage = reply.reading.reasoning_tokens, list(reply.ids), usage(reply, cached)
    turn.base_reply = base[0].reading.text if base else None
    turn.asked, turn.reply_id = turn.asked | {"model": reply.model}, key


def _answer(state: ChatState, turns: list[Turn], settings: Form) -> Task[None]:
    """Make `turns` the conversation, and answer its last. If no token comes, everything is put back as it was."""
    before = state.model_copy()
    turn = turns[-1]
    request = parse(ChatRequest, _prompt(turns) | settings)
    state.turns, state.examined, state.position, state.editing = turns, None, None, None

    def show_so_far(replies: Replies) -> bool:
        _fill(turn, replies, store().put(replies, turn.reply_id))
        return True

    try:
        task = chat(request, beside_base=state.beside_base and bool(request.adapters))
        kept = yield from with_partials(task, show_so_far)
        _fill(turn, kept.record, kept.id, kept.cached)
    finally:
        if not turn.ids:
            state.turns, state.examined, state.position = before.turns, before.examined, before.position
            state.editing = before.editing


def _ask_again(state: ChatState, index: int, message: str | None = None, **settings: Any) -> Task[None]:
    old = state.turns[index]
    turn = Turn(message=old.message if message is None else message, media=old.media, asked=_asking(state))
    if "reply_ids" in settings:  # those ids belong to the model and the template that made them
        turn.asked = old.asked
    yield from _answer(state, [*state.turns[:index], turn], _sampling(state.form) | settings)
    state.is_example, state.note = False, ""


def run(state: ChatState, _: Form) -> Task[None]:
    if not state.draft.strip() and not state.media:
        raise Refusal("The message is empty. Type some text.")
    turn = Turn(message=state.draft, media=state.media, asked=_asking(state))
    earlier, was = [] if state.is_example else state.turns, (state.is_example, state.note)
    state.draft, state.media, state.is_example, state.note = "", [], False, ""
    try:
        yield from _answer(state, [*earlier, turn], _sampling(state.form))
    finally:
        if not turn.ids:
            state.draft, state.media, (state.is_example, state.note) = turn.message, turn.media, was


def retry(state: ChatState, args: Form) -> Task[None]:
    yield from _ask_again(state, _target(state, args).turn)


def branch(state: ChatState, args: Form) -> Task[None]:
    target = _target(state, args)
    start = [*state.turns[target.turn].ids[: state.position or 0], target.token_id]
    yield from _ask_again(state, target.turn, reply_ids=start)


def edit(state: ChatState, args: Form) -> Task[None]:
    """A changed message is asked again. A changed reply just takes the old one's place."""
    index = _target(state, args).turn
    old = state.turns[index]
    if state.edited_message != old.message:
        yield from _ask_again(state, index, state.edited_message)
    elif state.edited_reply != old.reply:
        state.turns[index] = Turn(
            message=old.message, media=old.media, reply=state.edited_reply, usage="edited", asked=old.asked
        )
        state.is_example, state.note = False, ""
    state.editing = None


def undo(state: ChatState, _: Form) -> None:
    if state.turns:
        last = state.turns.pop()
        state.draft, state.media = state.draft or last.message, state.media or last.media


def trim(state: ChatState, _: Form) -> Task[None]:
    """Drop the oldest turns until the next message fits, and send it."""
    model = catalogue().model(state.bar.model)
    settings = parse(ChatRequest, _sampling(state.form))
    room = model.chat_context - (settings.max_new_tokens or 1)
    waiting = bool(state.draft.strip() or state.media)
    new = Turn(message=state.draft, media=state.media) if waiting or not state.turns else state.turns[-1].model_copy()
    new.asked = _asking(state)
    earlier = state.turns if waiting else state.turns[:-1]
    for dropped in range(len(earlier) + 1):
        try:
            if len(prepare(model, parse(Prompt, _prompt([*earlier[dropped:], new]))).encoded) <= room:
                break
        except Refusal as refusal:
            if refusal.remedy != "trim":
                raise
    else:
        raise Refusal("The message does not fit even alone. Shorten it, or lower the length of the reply.")
    state.turns, state.draft, state.media = earlier[dropped:], new.message, new.media
    yield from run(state, {})
    state.note = f"Dropped the oldest {dropped} of {len(earlier)} earlier turns."


def restore(state: ChatState, _: Form) -> Task[None]:
    """Answer an opening question, or score again the reply that is shown as tokens."""
    if len(state.turns) == 1 and state.is_example and not state.turns[0].ids:
        examined, settings = state.examined, {"temperature": 0, "max_new_tokens": examples("chat")[0]["max_new_tokens"]}
        yield from _answer(state, [state.turns[0].model_copy()], settings)
        state.examined = examined
    elif state.examined is not None and state.examined < len(state.turns):
        turn = state.turns[state.examined]
        if turn.ids and not stored_reply(turn):
            scoring = {"reply_ids": turn.ids, "max_new_tokens": 0, "stop": _sampling(state.form)["stop"]}
            turn.reply_id = (
                yield from chat(parse(ChatRequest, _prompt(state.turns[: state.examined + 1]) | scoring))
            ).id


def attach(state: ChatState, args: Form) -> None:
    paths = parse(Uploads, args).paths()
    if len(state.media) + len(paths) > limits().images:
        raise Refusal(f"That makes {len(state.media) + len(paths)} attachments; the limit is {limits().images}.")
    for path in paths:
        is_video = path.suffix.lower() in _VIDEO_SUFFIXES
        state.media.append(
            store().put(media.read_video(path, limits().video_frames) if is_video else media.read_image(path))
        )


def inspect(state: ChatState, args: Form) -> Goto:
    """Open a reply in Attention with its exact ids, or its prompt in Layers."""
    target = _target(state, args)
    turn, prompt = state.turns[target.turn], _prompt(state.turns[: target.turn + 1])
    shared = {"note": "From the chat.", "form.text": turn.message, "form.mode": prompt.get("mode", "chat")}
    if target.tab == "layers":
        return Goto("layers", shared | {"shown": prompt, "position": None}, "restore")
    reply = stored_reply(turn)
    request = parse(Prompt, prompt)
    ids = (reply.prompt if reply else prepare(catalogue().model(request.model), request).encoded).ids
    sources = ["input"] * len(ids) + ["predicted"] * len(turn.ids)
    shown = prompt | {"token_ids": [*ids, *turn.ids], "sources": sources, "compare": True}
    query = len(ids) + state.position if state.examined == target.turn and state.position is not None else None
    selection = {"query": query, "key": None, "window": None, "followed": None, "find": None}
    return Goto("attention", shared | selection | {"shown": shown}, "restore")


def first_view(model: str) -> ChatState:
    mode = "chat" if catalogue().model(model).template else "raw"
    turn = Turn(message=examples("chat")[0]["text"], asked={"model": model, "mode": mode})
    return ChatState(
        turns=[turn], is_example=True, examined=0, note="Example. Your first message starts a new conversation."
    )


def from_link(state: ChatState, parameters: Mapping[str, Any]) -> None:
    state.form |= {name: parameters[name] for name in parameters.keys() & {"mode", "seed"}}
    if "text" in parameters:
        state.draft = parameters["text"]
        if state.is_example:
            state.turns, state.is_example, state.note = [], False, ""
