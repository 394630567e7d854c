"""From the turns on the page to a prompt, and from the model's reply back into a turn."""

import json
from collections.abc import Iterator

from tokenglass.rl.conversations import reply_turns
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.generation.chat import Replies, Reply
from tokenglass.runtime.requests import ChatRequest
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service.chatting import chat
from tokenglass.service.services import services
from tokenglass.ui.framework.tab import Again
from tokenglass.ui.tabs.chat import editions
from tokenglass.ui.tabs.chat.reply_figures import usage
from tokenglass.ui.tabs.chat.state import Aside, ChatState, Cut, Turn
from tokenglass.ui.tabs.inputs import mode_for


def prompt_of(turns: list[Turn]) -> Json:
    """The prompt that the last of these turns answers, as it was when that reply was written."""
    asked = turns[-1].asked
    exchanges = [*editions.context_of(turns), turns[-1]]
    messages: list[Json] = [{"role": "system", "content": asked.system}] if asked.system else []
    for turn in exchanges:
        messages += [
            {"role": "user", "content": turn.message, "media": turn.media},
            {"role": "assistant", "content": turn.reply},
        ]
    fields = asked.model_dump(exclude={"system"} if asked.tools else {"system", "tools", "max_turns"})
    if asked.mode == "chat":
        return fields | {"messages": messages[:-1]}
    if any(turn.media for turn in exchanges):
        raise Refusal("Raw text cannot hold a picture. Remove it, or chat with a model that sees.")
    return fields | {"text": "".join(message["content"] for message in messages[:-1])}


def _cut(reply: Reply) -> Cut:
    return None if reply.finish_reason == "stop" else reply.finish_reason or "stopped"


def _asides(reply: Reply) -> Iterator[Aside]:
    for turn in reply_turns(json.dumps(reply.reading.messages[:-1])):
        if turn.role == "tool":
            yield Aside(kind="result", text=turn.content)
            continue
        if words := "\n".join(filter(None, [turn.reasoning, turn.content])):
            yield Aside(kind="words", text=words)
        if turn.calls:
            yield Aside(kind="call", text=turn.calls)


def _fill(turn: Turn, replies: Replies, key: str | None, cached: bool = False) -> None:
    reply, *base = replies.each
    turn.reply = reply.reading.text
    turn.asides = list(_asides(reply))
    turn.reasoning = reply.reading.reasoning
    turn.reasoning_tokens = reply.reading.reasoning_tokens
    turn.ids = list(reply.ids)
    turn.usage = usage(reply, cached)
    turn.cut = _cut(reply)
    if base:
        turn.base_reply = base[0].reading.text
        turn.base_cut = _cut(base[0])
    turn.reply_id = key


def stream_into(turn: Turn, task: Task[Kept[Replies]]) -> Task[Again | None]:
    """Fills the conversation's last turn as its reply grows. On ZeroGPU a long one goes on in another event."""

    def show_so_far(replies: Replies) -> bool:
        _fill(turn, replies, services.store.put(replies, turn.reply_id))
        return True

    kept = yield from with_partials(task, show_so_far)
    _fill(turn, kept.record, kept.id, kept.cached)
    if kept.record.interruption:
        raise Refusal(f"The reply could not go on, and is kept as far as it came. {kept.record.interruption}")
    return Again("next_piece") if kept.record.rest else None


def answer(state: ChatState, turns: list[Turn], settings: Json) -> Task[Again | None]:
    """Make `turns` the conversation, and answer its last. If no token comes, everything is put back as it was."""
    before = state.model_copy()
    turn = turns[-1]
    state.turns = [*editions.without_unused(turns)[:-1], turn]
    state.examined = None
    state.position = None
    if state.editing is not None and state.editing >= len(turns) - 1:
        state.editing = None
    try:
        model = yield from services.catalogue.choose(turn.asked.model)
        turn.asked = turn.asked.model_copy(update={"model": model.id, "mode": mode_for(model, turn.asked.mode)})
        turn.adapter_names = state.adapter_names(turn.asked.adapters)
        request = parse(ChatRequest, prompt_of(state.turns) | settings)
        beside_base = state.beside_base and bool(request.adapters) and turn.base_reply is None
        return (yield from stream_into(turn, chat(request, beside_base=beside_base, in_one_call=True)))
    finally:
        if not turn.ids:
            state.become(before)
