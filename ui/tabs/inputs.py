"""The prompt form that several tabs have, and what they do with it."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import Field

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import AnalyzeRequest, Bos, InspectTokens, Mode, PrepareRequest, Prompt
from tokenglass.runtime.serving.derived import derive
from tokenglass.runtime.serving.result_cache import fingerprint
from tokenglass.runtime.tools import offered
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Block, Button
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.framework.state import Bar, Index, State
from tokenglass.ui.server.assets import examples

P = TypeVar("P", bound=Prompt)

_MODES = {"chat": "Chat", "raw": "Raw text"}


class TextForm(Schema):
    text: str = ""
    mode: Mode = Field("raw", title="Mode")
    thinking: bool = Field(False, title="Thinking")
    bos: Bos = None
    max_new_tokens: InspectTokens = Field(0, title="Generate", description="Tokens to add greedily")


class Point(Schema):
    """Where a figure was clicked, on its axes."""

    x: float
    y: float


class ExampleChoice(Schema):
    index: Index

    def of(self, tab: str) -> dict[str, Any]:
        return examples(tab)[self.index % len(examples(tab))]


def known_model(bar: Bar) -> Model | None:
    """The selected model, if its tokenizer is already here. Drawing never waits for a download."""
    try:
        return services.catalogue.entry(bar.model).model
    except Refusal:  # the bar shows why
        return None


def mode_for(model: Model, mode: Mode) -> Mode:
    """A base model can only continue text. The visitor's choice is left alone, for the next model."""
    return mode if model.template else "raw"


def on_its_model(request: P) -> Task[P]:
    """The request with its model named, in a mode that this model has."""
    model = yield from services.catalogue.choose(request.model)
    mode = request.mode if request.messages else mode_for(model, request.mode)
    return request.model_copy(update={"model": model.id, "mode": mode})


def template_controls(state: State) -> list[Child]:
    model = known_model(state.bar)
    if model and not model.template:
        hint = "This is a base model with no chat template, so it continues your text"
        return [controls.select(state, "form.mode", _MODES, disabled=True, fallback="raw", hint=hint)]
    return [
        controls.select(state, "form.mode", _MODES),
        controls.check(state, "form.thinking") if model and model.can_think else None,
    ]


def tool_controls(state: State, chosen: Sequence[str]) -> list[Child]:
    """For `form.tools`. One that a link names and this app lacks is listed too, so that it can be turned off."""
    buttons = [
        Button(
            name,
            assign={"form.tools": [other for other in chosen if other != name] if name in chosen else [*chosen, name]},
            style="quiet",
            pressed=name in chosen,
            hint="Let the model call this tool",
        )
        for name in dict.fromkeys([*offered.tools(), *chosen])
    ]
    return [blocks.row(blocks.caption("Tools"), *buttons), controls.number(state, "form.max_turns") if chosen else None]


def first_token_control(state: State, mode: Mode) -> Block:
    model = known_model(state.bar)
    is_raw = mode == "raw" or (model is not None and not model.template)
    hint = "Whether raw text starts with the model's BOS token. A chat template decides for itself."
    return controls.select(
        state, "form.bos", {None: "As usual", True: "BOS", False: "None"}, hint=hint, disabled=not is_raw
    )


def prompt_box(state: State, field: str, button: str, *beside: Child) -> Block:
    text = controls.textarea(state, field, submit="run", bare=True)
    return blocks.box("compose", text, *beside, Button(button, "run", style="primary"), prices.slot("run"))


def token_count(bar: Bar, form: TextForm) -> Child:
    """Says, as the visitor types, whether the prompt fits."""
    model = known_model(bar)
    if model is None or not form.text.strip():
        return None
    fields = form.model_dump(include=set(TextForm.model_fields)) | {"mode": mode_for(model, form.mode)}
    try:
        key = token_count, model.id, fingerprint(fields)  # every click asks again
        count = derive(key, lambda: len(prepare(model, parse(PrepareRequest, fields)).encoded))
    except Refusal as refusal:
        return blocks.warning(refusal.sentence)
    more = f" + {form.max_new_tokens}" if form.max_new_tokens else ""
    size = f"{count:,}{more} of {model.context:,} tokens"
    fits = count + form.max_new_tokens <= model.context
    return blocks.caption(f"In the box, {size}: fits") if fits else blocks.warning(f"{size}: too long")


def example_buttons(tab: str, reveals: Mapping[str, str] | None = None) -> Block:
    """`reveals` has the card to scroll to, for the examples whose result is not the first."""
    titles = [example["title"] for example in examples(tab)]
    buttons = (
        Button(title, "example", {"index": at}, style="chip", reveals=(reveals or {}).get(title))
        for at, title in enumerate(titles)
    )
    return blocks.box("examples", *buttons)


def with_zeroed(maker: str, heads: Sequence[Sequence[int]]) -> str:
    names = [f"{layer}.{head}" for layer, head in heads]
    return f"{maker}, with {blocks.listed(names)} zeroed" if names else maker


def arrival_in_attention(shown: AnalyzeRequest, form: Json, note: str) -> Json:
    """The fields with which Attention opens on another tab's tokens."""
    form = TextForm(**form).model_dump()
    bar = parse(Bar, shown.model_dump(include={"model", "adapters"})).model_dump()
    cleared = dict.fromkeys(("run_id", "query", "key", "window", "followed", "find"))
    recipe = {"shown": shown.model_dump(exclude_unset=True), "origin": {"form": form, "bar": bar}}
    return cleared | recipe | {"form": form, "sought": "", "note": note, "note_basis": ""}


def take_linked_prompt(form: Any, parameters: Mapping[str, Any], field: str = "text") -> None:
    """As in the API, text without a mode is a chat message."""
    if "text" in parameters:
        setattr(form, field, parameters["text"])
        form.mode = "chat"
    form.mode = parameters.get("mode", form.mode)
