"""The Layers tab."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field, NonNegativeInt

from runtime import embeddings
from runtime import trace as tracing
from runtime.card import architecture_card
from runtime.catalogue import catalogue
from runtime.config import limits
from runtime.requests import EmbedRequest, TraceRequest
from runtime.schema import parse
from runtime.store import store
from runtime.tasks import Task, with_partials
from runtime.views import blocks, layers
from runtime.views.blocks import Child, card, fold
from ui.assets import examples
from ui.tab import Form, State, Tab, filled, guarded
from ui.tabs import common


class LayersState(State):
    form: Form = Field(
        default_factory=lambda: {"mode": "raw", "text": "", "thinking": False, "backward": True, "max_new_tokens": 0}
    )
    shown: Form | None = None
    trace_id: str | None = None
    layer: NonNegativeInt | None = None
    position: NonNegativeInt | None = None
    texts: str = Field(default_factory=lambda: examples("layers")[0]["texts"])
    embedded: Form | None = None
    embeddings_id: str | None = None


def draw(state: LayersState) -> Iterator[Child]:
    yield blocks.box(
        "inputs",
        common.prompt_box("form.text", "Text to trace", "Trace"),
        blocks.row(
            *common.template_controls(state.bar),
            blocks.check("form.backward", "Backward too"),
            blocks.number(
                "form.max_new_tokens", "Generate", min=0, max=limits().inspect_new_tokens, hint="Tokens to add greedily"
            ),
            common.token_count(state.bar, state.form),
        ),
    )
    if state.trace_id:
        yield from guarded(lambda: _result(state, tracing.get_trace(state.trace_id or "")))
    if model := common.known_model(state.bar):
        rows = architecture_card(model).items()
        title = f"Architecture of {blocks.short_name(model.id)}"
        yield blocks.box(
            "card more",
            blocks.text(title, "title"),
            blocks.box(
                "facts", *(blocks.box("fact", blocks.caption(name), blocks.text(value)) for name, value in rows)
            ),
        )
    yield fold("embeddings", "Embeddings", state.open, lambda: _embeddings(state))


def _result(state: LayersState, trace: tracing.Trace) -> Iterator[Child]:
    layer, position = common.within(state.layer, len(trace.layers)), common.within(state.position, len(trace.tokens))
    marks = ["predicted" * (token.source == "predicted") for token in trace.tokens]
    shades = blocks.scaled(trace.layers[layer].by_token)
    yield common.provenance(trace.model, state.shown or {}, state.note, *trace.notes)
    yield blocks.strip(trace.tokens, "Tokens", shades, field="position", selected=position, marks=marks)
    yield blocks.box(
        "columns wide-left",
        card("Forward: each token in each layer", *layers.token_map(trace, layer, position)),
        card("Forward: each layer as a whole", *layers.forward_sizes(trace, layer)),
    )
    if trace.backward:
        yield card("Backward", *layers.backward(trace, trace.backward, layer, position))
    if trace.routing:
        yield card("Experts", *layers.routing(trace, layer, position))
    if trace.states:
        states = {f"layer {index}": stats for index, stats in trace.states.items()}
        sentence = "All that a linear layer remembers of the prompt. Its shape does not grow with the text."
        yield card("Recurrent state", *layers.named_stats("Recurrent state", states, sentence))
    if trace.vision:
        yield card(
            "Vision",
            *layers.named_stats("Vision", trace.vision, "From the normalised pixels through the vision encoder."),
        )
    if trace.mtp:
        yield card("Multi-token prediction", *layers.further_tokens(trace))
    facts = catalogue().model(trace.model).anatomy.layers
    yield fold("table", "Every layer's numbers", state.open, lambda: [layers.layer_table(trace, facts, layer)])


def _embeddings(state: LayersState) -> Iterator[Child]:
    texts = blocks.control("textarea", "texts", "Texts, one on each line", rows=4)
    yield blocks.box("compose", texts, blocks.button("Embed", "embed"))
    if state.embeddings_id:
        yield from guarded(lambda: _similarities(state))


def _similarities(state: LayersState) -> Iterator[Child]:
    found = embeddings.get_embeddings(state.embeddings_id or "")
    yield common.provenance(found.model, state.embedded or {}, "")
    yield from layers.similarities(found.texts, found.vectors)


def _trace(state: LayersState, recipe: Form) -> Task[None]:
    live = None

    def show_so_far(trace: tracing.Trace) -> bool:
        nonlocal live
        live = state.trace_id = store().put(trace, live)
        state.shown = recipe
        return True

    kept = yield from with_partials(tracing.trace(parse(TraceRequest, recipe)), show_so_far)
    state.trace_id, state.shown = kept.id, recipe | {"model": kept.record.model}


def _embed(state: LayersState, recipe: Form) -> Task[None]:
    kept = yield from embeddings.embed(parse(EmbedRequest, recipe))
    state.embeddings_id, state.embedded = kept.id, recipe | {"model": kept.record.model}


def run(state: LayersState, _: Form) -> Task[None]:
    yield from _trace(state, filled(state.form) | state.bar.policy())
    state.position, state.note = None, ""


def embed(state: LayersState, _: Form) -> Task[None]:
    yield from _embed(
        state, state.bar.policy() | {"texts": [line for line in state.texts.splitlines() if line.strip()]}
    )


def restore(state: LayersState, _: Form) -> Task[None]:
    if state.shown:
        yield from _trace(state, state.shown)
    if state.embedded:
        yield from _embed(state, state.embedded)


def first_view(model: str) -> LayersState:
    state = LayersState(note="Example.")
    state.form |= {"text": examples("layers")[0]["text"], "backward": not catalogue().entry(model).spec.quantization}
    state.shown = state.form | {"model": model}
    return state


def from_link(state: LayersState, parameters: Mapping[str, Any]) -> None:
    if parameters.keys() & {"text", "mode", "model"}:
        state.form = common.linked_prompt(state.form, parameters)
        state.shown, state.note = state.form | state.bar.policy(), ""
    state.layer, state.position = parameters.get("layer", state.layer), parameters.get("query", state.position)


TAB = Tab(
    "layers", "Layers", LayersState, draw, {"run": run, "restore": restore, "embed": embed}, first_view, from_link
)
