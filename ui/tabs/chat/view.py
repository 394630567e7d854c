"""Draws the Chat tab."""

from collections.abc import Iterator

from runtime.config import limits
from runtime.media import Media
from runtime.store import store
from runtime.views import blocks
from runtime.views.blocks import Block, Child, button, fold, number, slider, text
from runtime.views.replies import token_view
from ui.tabs import common
from ui.tabs.chat.state import ChatState, Turn, stored_reply


def draw(state: ChatState) -> Iterator[Child]:
    turns = [block for index, turn in enumerate(state.turns) for block in _turn(state, index, turn)]
    empty = blocks.caption("Ask anything. Then look inside the reply, token by token.")
    yield blocks.box("conversation", blocks.caption(state.note) if state.note else None, *(turns or [empty])) | {
        "follow": True
    }
    attach = blocks.upload("Attach", "attach", "image/*,video/*", max(limits().image_mb, limits().video_mb))
    yield blocks.box(
        "inputs",
        blocks.row(*_pictures(state.media), button("Remove", assign={"media": []}, style="quiet"))
        if state.media
        else None,
        common.prompt_box("draft", "Message", "Send", attach),
        blocks.row(
            *common.template_controls(state.bar),
            blocks.check("beside_base", "Answer beside the base model") if state.bar.adapters else None,
            button("Undo", "undo", style="quiet") if state.turns else None,
            button("New chat", assign={"turns": [], "is_example": False, "note": ""}, style="quiet")
            if state.turns
            else None,
        ),
        fold("sampling", "System prompt and sampling", state.open, _settings),
    )


def _pictures(media_ids: list[str]) -> Iterator[Block]:
    for media_id in media_ids:
        found = store().find(media_id, Media)
        if found is None:
            yield text("This attachment has expired: upload it again.", "warning")
        else:
            yield from (blocks.picture(frame, "Attachment", side=96) for frame in found.frames)


def _turn(state: ChatState, index: int, turn: Turn) -> Iterator[Block]:
    target = {"turn": index}
    if state.editing == index:
        yield blocks.box(
            "card",
            blocks.control("textarea", "edited_message", "Message (changing it asks again from here)"),
            blocks.control("textarea", "edited_reply", "Reply", rows=4),
            blocks.row(button("Save", "edit", args=target), button("Cancel", assign={"editing": None}, style="quiet")),
        )
        return
    yield blocks.box(
        "bubble user", blocks.row(*_pictures(turn.media)) if turn.media else None, text(turn.message, "message")
    )
    if not (turn.ids or turn.reply):
        return
    reply = blocks.box("bubble assistant", *_reply(state, index, turn))
    if turn.base_reply is None:
        yield reply
    else:
        yield blocks.columns(
            reply, blocks.box("bubble assistant", text("Base model", "heading"), text(turn.base_reply, "message"))
        )


def _reply(state: ChatState, index: int, turn: Turn) -> Iterator[Child]:
    target, examined = {"turn": index}, state.examined == index
    if turn.base_reply is not None:
        yield text("With the adapter", "heading")
    if turn.reasoning:
        title = f"Reasoning ({turn.reasoning_tokens:,} tokens)"
        yield fold(f"reasoning{index}", title, state.open, lambda: [text(turn.reasoning, "message")])
    yield text(turn.reply, "message")
    if examined and turn.ids:
        if stored := stored_reply(turn):
            yield from token_view(stored, index, state.position, state.colour)
        else:
            yield blocks.row(blocks.caption("The probabilities are not at hand."), button("Compute them", "restore"))
    yield blocks.caption(turn.usage)
    as_prompt = {
        "form.prefix": turn.message,
        "form.system": turn.asked.get("system") or "",
        "form.mode": turn.asked.get("mode") or "chat",
        "form.answer": "",
    }
    editing = {"editing": index, "edited_message": turn.message, "edited_reply": turn.reply}
    tokens = {"examined": None if examined else index, "position": None}
    yield blocks.row(
        button("Inspect this reply", "inspect", args=target, style="quiet") if turn.ids else None,
        button("Tokens", assign=tokens, style="quiet", pressed=examined) if turn.ids else None,
        blocks.select("colour", "Colour by", {"probability": "Probability", "entropy": "Entropy"}, bare=True)
        if examined
        else None,
        button("Trace layers", "inspect", args=target | {"tab": "layers"}, style="quiet"),
        button("Use as RL prompt", assign=as_prompt, style="quiet") | {"goto": "grpo"},
        button("Edit", assign=editing, style="quiet"),
        button("Retry", "retry", args=target, style="quiet") if index == len(state.turns) - 1 else None,
    )


def _settings() -> Iterator[Child]:
    yield blocks.control("textarea", "form.system", "System prompt")
    yield blocks.box(
        "grid",
        slider("form.temperature", "Temperature (0 is greedy)", 0, 2, 0.05),
        slider("form.top_p", "Top-p", 0.01, 1, 0.01),
        slider("form.min_p", "Min-p", 0, 1, 0.01),
        slider("form.typical_p", "Typical-p", 0.01, 1, 0.01),
        slider("form.repetition_penalty", "Repetition penalty", 0.5, 2, 0.05),
        number("form.max_new_tokens", "Longest reply", min=1, max=limits().chat_new_tokens),
        number("form.top_k", "Top-k (0 is off)", min=0),
        number("form.no_repeat_ngram_size", "No repeated n-grams (0 is off)", min=0),
        number("form.seed", "Seed", min=0, placeholder="random"),
        number("form.num_beams", "Beams (above 1: not streamed)", min=1, max=limits().beams),
        number("form.length_penalty", "Length penalty, for beams", step=0.1),
    )
    yield blocks.columns(
        blocks.control("textarea", "form.stop", "Stop strings, one on each line (\\n is a line break)"),
        blocks.control("textarea", "form.banned_words", "Banned words, one on each line"),
    )
