"""Draws the Chat tab."""

from collections.abc import Iterator

from tokenglass.runtime.generation.media import Media
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Box, Button, Text, Upload
from tokenglass.ui.framework.blocks import Child, caption, counted, fold
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.expiry import MEDIA_FILES, replace_button
from tokenglass.ui.framework.markdown import one_drawing, prose
from tokenglass.ui.framework.state import digest, speaker
from tokenglass.ui.framework.tab import Subject
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.chat import editions
from tokenglass.ui.tabs.chat.reply_figures import token_view
from tokenglass.ui.tabs.chat.state import Aside, ChatState, Cut, Turn, stored_reply

_NEW_CHAT = {"turns": [], "is_example": False, "note": "", "editing": None}
_CUTS = {
    "length": "The reply is cut off at its length limit.",
    "quota": "The reply is cut off, as ZeroGPU gave no further call.",
    "stopped": "The reply was stopped before its end.",
}
_COLOURS = {"probability": "Probability", "entropy": "Entropy"}


def draw(state: ChatState) -> Iterator[Child]:
    with one_drawing():  # the newest first, so that it is the oldest that stay plain once the budget is spent
        drawn = [list(_turn(state, index, turn)) for index, turn in reversed(list(enumerate(state.turns)))]
    turns = [block for blocks_of_turn in reversed(drawn) for block in blocks_of_turn]
    empty = caption("Ask anything. Then look inside the reply, token by token.")
    shown = blocks.present([caption(state.note) if state.note else None, *(turns or [empty])])
    yield result_card(
        "conversation",
        "What does the model say, and how sure is it?",
        Box("conversation", shown, follow=True),
        style="card bare",
    )
    attach = Upload("Attach", "attach", MEDIA_FILES, max(services.limits.image_mb, services.limits.video_mb))
    remove = Button("Remove", assign={"media": []}, style="quiet")
    yield blocks.box(
        "inputs",
        blocks.box("row attachments", *_pictures(state.media), remove) if state.media else None,
        inputs.prompt_box(state, "draft", "Send", attach),
        blocks.row(
            *inputs.template_controls(state),
            Button("New chat", assign=_NEW_CHAT, style="quiet", disabled=not state.turns),
            Button("Take back", "take_back", style="quiet", hint="Your last message", disabled=not state.turns),
            controls.check(state, "beside_base") if state.bar.adapters else None,
        ),
        fold("sampling", _settings_title(state), state.open, lambda: _settings(state)),
    )


def subject(state: ChatState) -> Subject | None:
    if not state.turns:
        return None
    last = state.turns[-1]
    return Subject(last.asked.system, speaker(last.asked.model or "", last.adapter_names))


def _written(turn: Turn, text: str) -> Block:
    """Raw text is a continuation, in which a star is a star."""
    return prose(text) if turn.asked.mode == "chat" else Text(text, "message")


def _pictures(media_ids: list[str]) -> Iterator[Block]:
    for media_id in media_ids:
        found = services.store.find(media_id, Media)
        if found is None:
            drop = Button("Drop it", "drop_expired")
            yield blocks.box("notice", Text("This picture has expired."), drop, replace_button("media", media_id))
        else:
            yield from (blocks.picture(frame, "Attachment", side=96) for frame in found.frames)


def _turn(state: ChatState, index: int, turn: Turn) -> Iterator[Block]:
    if state.editing == index:
        yield blocks.box(
            "card",
            controls.textarea(state, "edited_message"),
            controls.textarea(state, "edited_reply", rows=4),
            _later_turns(len(state.turns) - index - 1),
            blocks.row(
                Button("Save", "edit", {"turn": index}), Button("Cancel", assign={"editing": None}, style="quiet")
            ),
        )
        return
    pictures = blocks.row(*_pictures(turn.media)) if turn.media else None
    yield blocks.box("bubble user", pictures, Text(turn.message, "message"))
    if not turn.is_answered:
        yield blocks.box("row pending", caption("No reply came."), _retry(index), _edit(index, turn))
        return
    reply = blocks.box("bubble assistant", *_reply(state, index, turn))
    if turn.base_reply is None:
        yield reply
    else:
        text = _written(turn, turn.base_reply) if turn.base_reply else caption("The reply has no text.")
        yield blocks.columns(
            reply, blocks.box("bubble assistant", Text("Base model", "heading"), text, _cut(turn.base_cut))
        )


def _cut(cut: Cut, *beside: Child) -> Child:
    """A reply that still grows is like one that was stopped, and what is "pending" is hidden while a job runs."""
    return blocks.box("row pending cut" if cut == "stopped" else "row", caption(_CUTS[cut]), *beside) if cut else None


def _later_turns(count: int) -> Child:
    return (
        caption(f"Asking again drops {counted(count, 'later turn')}; a typed reply drops nothing.") if count else None
    )


def _retry(index: int) -> Button:
    return Button("Retry", "retry", {"turn": index}, style="quiet")


def _edit(index: int, turn: Turn) -> Button:
    editing = {"editing": index, "edited_message": turn.message, "edited_reply": turn.reply}
    return Button("Edit", assign=editing | {"reply_as_opened": digest(turn.reply)}, style="quiet")


def _aside(aside: Aside) -> Block:
    if aside.kind == "words":
        return Text(aside.text, "message faint")
    if aside.kind == "call":
        return blocks.box("turn", Text("Call", "heading"), Text(aside.text, "code"))
    return blocks.box("turn heard", Text("Result", "heading"), Text(aside.text or "(empty)", "code"))


def _unused_tools(turn: Turn) -> Child:
    """Not for a reply that may still grow, or one that the visitor typed."""
    has_run_one = any(aside.kind == "result" for aside in turn.asides)
    if not turn.asked.tools or has_run_one or turn.cut == "stopped" or turn.usage == "edited":
        return None
    return caption(
        f"The model was offered a tool ({', '.join(turn.asked.tools)}), but none was run for this reply. "
        "A small model may first need training to write a call, as in Train's Calculator task."
    )


def _reply(state: ChatState, index: int, turn: Turn) -> Iterator[Child]:
    target = {"turn": index}
    is_examined = state.examined == index and bool(turn.ids)
    later = len(state.turns) - index - 1
    has_lost_adapters = len(turn.adapter_names) > len(turn.asked.adapters)
    names = turn.adapter_names if has_lost_adapters else state.adapter_names(turn.asked.adapters)
    if turn.usage != "edited" and (names or turn.base_reply is not None):
        yield Text(f"With {' + '.join(names) or 'an adapter'}", "heading")
    yield from map(_aside, turn.asides)
    if turn.reasoning:
        title = f"Reasoning ({counted(turn.reasoning_tokens, 'token')})"
        yield fold(f"reasoning{index}", title, state.open, lambda: [_written(turn, turn.reasoning)])
    yield _written(turn, turn.reply) if turn.reply or turn.reasoning else caption("The reply has no text.")
    yield _cut(turn.cut, Button("Continue", "go_on", target) if turn.ids and not later else None)
    yield _unused_tools(turn)
    if turn.outdated:
        yield Text("Written before an earlier turn was edited.", "outdated")
    if is_examined:
        if stored := stored_reply(turn):
            yield blocks.box("stack large examined", *token_view(stored, index, later, state.position, state.colour))
        else:
            yield blocks.row(caption("The probabilities are not at hand."), Button("Compute them", "restore"))
        if has_lost_adapters:
            yield blocks.warning("An adapter that wrote this is not here. What is computed now is without it.")
        if editions.written_after(state.turns[: index + 1]) is None:
            yield blocks.warning("The prompt that made this was not kept. What is computed now follows the edited one.")
    yield caption(turn.usage)
    tokens = {"examined": None if is_examined else index, "position": None}
    yield blocks.row(
        Button("Inspect this reply", "inspect", target, style="quiet") if turn.ids else None,
        Button("See what changed", "see_changes", target, style="quiet") if turn.ids and turn.asked.adapters else None,
        Button("Tokens", assign=tokens, style="quiet", pressed=is_examined) if turn.ids else None,
        Button("Trace layers", "trace", target, style="quiet"),
        Button("Use as RL prompt", "use_as_prompt", target, style="quiet"),
        Button("Copy", command="copy", args={"field": f"turns.{index}.reply"}, style="quiet") if turn.reply else None,
        _edit(index, turn),
        None if later else _retry(index),
        controls.select(state, "colour", _COLOURS, bare=True) if is_examined else None,
    )
    if not later and services.catalogue.takes_quota(turn.asked.model):
        going_on = ", and continuing it at least one" if turn.cut else ""
        yield caption(f"Inspecting or tracing this reply takes a GPU call{going_on}.")


def _settings_title(state: ChatState) -> str:
    changed = results.off_default(state, "form", ("mode", "thinking"))
    return "System prompt and sampling" + (f": {' · '.join(changed)}" if changed else "")


def _settings(state: ChatState) -> Iterator[Child]:
    yield controls.textarea(state, "form.system")
    yield blocks.row(*inputs.tool_controls(state, state.form.tools))
    yield blocks.box(
        "grid",
        controls.slider(state, "form.temperature", 0.05),
        controls.slider(state, "form.top_p", 0.01),
        controls.slider(state, "form.min_p", 0.01),
        controls.slider(state, "form.typical_p", 0.01),
        controls.number(state, "form.repetition_penalty"),
        controls.number(state, "form.max_new_tokens"),
        controls.number(state, "form.top_k"),
        controls.number(state, "form.no_repeat_ngram_size"),
        controls.number(state, "form.seed", placeholder="random"),
        controls.number(state, "form.num_beams"),
        controls.number(state, "form.length_penalty"),
    )
    yield blocks.columns(controls.textarea(state, "form.stop"), controls.textarea(state, "form.banned_words"))
