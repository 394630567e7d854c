"""Draws the Layers tab."""

from collections.abc import Iterator

from runtime.generation import embeddings
from runtime.layers import tracing
from runtime.layers.record import Trace
from runtime.models.description import architecture_card
from runtime.services import services
from ui.framework import blocks, controls, prices
from ui.framework.block_types import Button, Slot, Text
from ui.framework.blocks import Child, card, fold
from ui.framework.state import Bar
from ui.framework.tab import Hints
from ui.tabs import inputs, results
from ui.tabs.layers import trace_figures
from ui.tabs.layers.state import LayersState
from ui.tabs.results import guarded, within


def draw(state: LayersState) -> Iterator[Child]:
    yield blocks.box(
        "inputs",
        inputs.prompt_box(state, "form.text", "Trace"),
        blocks.row(
            *inputs.template_controls(state),
            inputs.first_token_control(state, state.form.mode),
            controls.check(state, "form.backward"),
            controls.number(state, "form.max_new_tokens"),
            Slot("size"),
        ),
    )
    if state.trace_id:
        yield from guarded(lambda: _result(state, tracing.get_trace(state.trace_id or "")))
    elif state.shown:
        yield results.pending()
    if model := inputs.known_model(state.bar):
        rows = architecture_card(model).items()
        facts = (blocks.box("fact", blocks.caption(name), Text(value)) for name, value in rows)
        yield card(f"Architecture of {blocks.short_name(model.id)}", blocks.box("facts", *facts), style="card more")
    yield fold("embeddings", "Embeddings", state.open, lambda: _embeddings(state))


def hints(state: LayersState) -> Hints:
    return {
        "size": [inputs.token_count(state.bar, state.form)],
        "outdated": results.outdated(results.changed_since(state, state.origin, state.shown), "Trace"),
        "embeddings": results.outdated(_changed_since_embedding(state), "Embed"),
    }


def _changed_since_embedding(state: LayersState) -> list[str]:
    if state.embedded is None:
        return []
    then = Bar.model_validate(state.embedded.model_dump(include={"model", "adapters"}))
    texts = [] if state.lines() == state.embedded.texts else ["Texts"]
    return texts + results.changed_policy(state.bar, then, then.model)


def _result(state: LayersState, trace: Trace) -> Iterator[Child]:
    layer, position = within(state.layer, len(trace.layers)), within(state.position, len(trace.tokens))
    marks = ["predicted" if token.source == "predicted" else "" for token in trace.tokens]
    shades = blocks.scaled(trace.layers[layer].by_token)
    yield results.provenance(results.made_by(state, trace.model, state.shown), state.note, *trace.notes)
    yield blocks.strip(trace.tokens, "Tokens", shades, field="position", selected=position, marks=marks)
    yield blocks.box(
        "columns wide-left",
        card("Forward: each token in each layer", *trace_figures.token_map(trace, layer, position)),
        card("Forward: each layer as a whole", *trace_figures.forward_sizes(trace, layer)),
    )
    if trace.backward:
        yield card("Backward", *trace_figures.backward(trace, trace.backward, layer, position))
    if trace.routing:
        yield card("Experts", *trace_figures.routing(trace, layer, position))
    if trace.states:
        states = {f"layer {index}": stats for index, stats in trace.states.items()}
        sentence = "All that a linear layer remembers of the prompt. Its shape does not grow with the text."
        yield card("Recurrent state", *trace_figures.named_stats("Recurrent state", states, sentence))
    if trace.vision:
        yield card(
            "Vision",
            *trace_figures.named_stats(
                "Vision", trace.vision, "From the normalised pixels through the vision encoder."
            ),
        )
    if trace.mtp:
        yield card("Multi-token prediction", *trace_figures.further_tokens(trace))
    facts = services.catalogue.model(trace.model).anatomy.layers
    yield fold("table", "Every layer's numbers", state.open, lambda: [trace_figures.layer_table(trace, facts, layer)])


def _embeddings(state: LayersState) -> Iterator[Child]:
    yield blocks.box(
        "compose", controls.textarea(state, "texts", rows=4), Button("Embed", "embed"), prices.slot("embed")
    )
    if state.embeddings_id:
        yield from guarded(lambda: _similarities(state))


def _similarities(state: LayersState) -> Iterator[Child]:
    found = embeddings.get_embeddings(state.embeddings_id or "")
    yield results.provenance(results.made_by(state, found.model, state.embedded), slot="embeddings")
    yield from trace_figures.similarities(found.texts, found.vectors)
