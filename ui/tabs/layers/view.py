"""Draws the Layers tab."""

from collections.abc import Iterator

from runtime import embeddings, tracing
from runtime.card import architecture_card
from runtime.catalogue import catalogue
from runtime.trace import Trace
from runtime.views import blocks, layers
from runtime.views.blocks import Child, card, fold
from ui.tab import guarded
from ui.tabs import common
from ui.tabs.layers.state import LayersState


def draw(state: LayersState) -> Iterator[Child]:
    yield blocks.box(
        "inputs",
        common.prompt_box("form.text", "Text to trace", "Trace"),
        blocks.row(
            *common.template_controls(state.bar),
            blocks.check("form.backward", "Backward too"),
            common.generate_control(),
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


def _result(state: LayersState, trace: Trace) -> Iterator[Child]:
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
