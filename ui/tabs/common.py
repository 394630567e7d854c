"""Parts that several tabs show."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeInt

from runtime.catalogue import catalogue
from runtime.config import limits
from runtime.errors import Refusal
from runtime.model import Model
from runtime.prompts import prepare
from runtime.requests import PrepareRequest
from runtime.schema import Schema, parse
from runtime.views import blocks
from runtime.views.blocks import Block, Child
from ui.assets import examples
from ui.tab import Bar, Form, filled, only

MODES = {"chat": "Chat", "raw": "Raw text"}


class _Choice(Schema):
    index: NonNegativeInt


def known_model(bar: Bar) -> Model | None:
    """The selected model, if its tokenizer is already here. Drawing never waits for a download."""
    try:
        return catalogue().entry(bar.model).model
    except Refusal:  # the bar shows why
        return None


def template_controls(bar: Bar) -> list[Child]:
    model = known_model(bar)
    return [
        blocks.select("form.mode", "Mode", MODES),
        blocks.check("form.thinking", "Thinking") if model and model.can_think else None,
    ]


def prompt_box(field: str, label: str, button: str, *beside: Child) -> Block:
    text = blocks.control("textarea", field, label, submit="run", bare=True, placeholder=label)
    return blocks.box("compose", text, *beside, blocks.button(button, "run", style="primary"))


def generate_control() -> Block:
    most = limits().inspect_new_tokens
    return blocks.number("form.max_new_tokens", "Generate", min=0, max=most, hint="Tokens to add greedily")


def token_count(bar: Bar, form: Form) -> Child:
    """Says, as the visitor types, whether the prompt fits."""
    model = known_model(bar)
    if model is None or not str(form.get("text") or "").strip():
        return None
    try:
        request = parse(PrepareRequest, only(filled(form), PrepareRequest))
        count = len(prepare(model, request).encoded)
    except Refusal as refusal:
        return blocks.text(refusal.message, "warning")
    size = (
        f"{count:,}"
        + (f" + {request.max_new_tokens}" if request.max_new_tokens else "")
        + f" of {model.context:,} tokens"
    )
    fits = count + request.max_new_tokens <= model.context
    return blocks.caption(f"{size}: fits") if fits else blocks.text(f"{size}: too long", "warning")


def example_buttons(tab: str) -> list[Block]:
    return [
        blocks.button(example["title"], "example", args={"index": index}, style="chip")
        for index, example in enumerate(examples(tab))
    ]


def chosen_example(tab: str, args: Form) -> dict[str, Any]:
    return examples(tab)[parse(_Choice, args).index % len(examples(tab))]


def provenance(model: str, recipe: Form, note: str, *more: str) -> Block:
    """Which model made what is shown."""
    made_by = blocks.short_name(model) + (" with an adapter" if recipe.get("adapters") else "")
    return blocks.box(
        "provenance", blocks.text(made_by, "badge"), blocks.caption(" ".join(filter(None, [note, *more])))
    )


def linked_prompt(form: Form, parameters: Mapping[str, Any], field: str = "text") -> Form:
    """The form with a link's `text` and `mode`. As in the API, text without a mode is a chat message."""
    mode = parameters.get("mode", "chat" if "text" in parameters else form["mode"])
    return form | {"mode": mode, field: parameters.get("text", form.get(field))}


def within(index: int | None, count: int) -> int:
    """A selection that may stem from a longer text or a larger model. None means the last."""
    return count - 1 if index is None else min(index, count - 1)
