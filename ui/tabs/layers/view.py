"""Draws the Layers tab."""

from collections.abc import Iterator

from tokenglass.runtime.layers.record import Trace
from tokenglass.runtime.models.description import architecture_card
from tokenglass.service import stored
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Button, Slot, Text
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.framework.cards import result_card, result_fold
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.layers import trace_figures
from tokenglass.ui.tabs.layers.state import LayersState
from tokenglass.ui.tabs.results import guarded, within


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
        yield from guarded(lambda: _result(state, stored.get_trace(state.trace_id or "")))
    elif state.shown:
        yield results.pending()
    if model := inputs.known_model(state.bar):
        rows = architecture_card(model, services.catalogue.entry(model.id).network).items()
        facts = (blocks.box("fact", blocks.caption(name), Text(value)) for name, value in rows)
        yield result_card(
            "architecture",
            f"Architecture of {blocks.short_name(model.id)}",
            blocks.box("facts", *facts),
            style="card more",
        )
    yield result_fold("embeddings", "Embeddings", state.open, lambda: _embeddings(state))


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


def subject(state: LayersState) -> Subject | None:
    if state.shown is None or state.origin is None:
        return None
    return Subject(state.origin.form.text, results.made_by(state, state.shown.model or "", state.shown))


def drivers(state: LayersState, card: str) -> Iterator[Child]:
    if card in ("tokens", "experts"):
        yield _text(state, stored.get_trace(state.trace_id or ""))


def _text(state: LayersState, trace: Trace) -> Child:
    sizes = trace.layers[within(state.layer, len(trace.layers))].by_token
    position = within(state.position, len(trace.tokens))
    marks = ["predicted" if token.source == "predicted" else "" for token in trace.tokens]
    return blocks.strip(
        trace.tokens,
        "Tokens",
        blocks.scaled(sizes),
        field="position",
        selected=position,
        marks=marks,
        numbers={"rms": sizes},
    )


def _result(state: LayersState, trace: Trace) -> Iterator[Child]:
    layer = within(state.layer, len(trace.layers))
    position = within(state.position, len(trace.tokens))
    yield results.provenance(results.made_by(state, trace.model, state.shown), state.note, *trace.notes)
    yield result_card("text", f"Each token's size after layer {layer}", _text(state, trace))
    yield blocks.box(
        "columns wide-left",
        result_card("tokens", "Forward: each token in each layer", *trace_figures.token_map(trace, layer, position)),
        result_card("sizes", "Forward: each layer as a whole", *trace_figures.forward_sizes(trace, layer)),
    )
    if trace.backward:
        yield result_card("backward", "Backward", *trace_figures.backward(trace, trace.backward, layer, position))
    elif trace.loss is None and state.origin and state.origin.form.backward:
        yield blocks.caption("There is no backward pass: a text of one token has no next token to take a loss on.")
    if trace.routing:
        yield result_card("experts", "Experts", *trace_figures.routing(trace, layer, position))
    if trace.states:
        states = {f"layer {index}": stats for index, stats in trace.states.items()}
        sentence = "All that a linear layer remembers of the prompt. Its shape does not grow with the text."
        yield result_card("state", "Recurrent state", *trace_figures.named_stats("Recurrent state", states, sentence))
    if trace.vision:
        yield result_card(
            "vision",
            "Vision",
            *trace_figures.named_stats(
                "Vision", trace.vision, "From the normalised pixels through the vision encoder."
            ),
        )
    if trace.mtp:
        yield result_card("further", "Multi-token prediction", *trace_figures.further_tokens(trace))
    facts = services.catalogue.model(trace.model).anatomy.layers
    yield result_fold(
        "table", "Every layer's numbers", state.open, lambda: [trace_figures.layer_table(trace, facts, layer)]
    )


def _embeddings(state: LayersState) -> Iterator[Child]:
    yield blocks.box(
        "compose", controls.textarea(state, "texts", rows=4), Button("Embed", "embed"), prices.slot("embed")
    )
    if state.embeddings_id:
        yield from guarded(lambda: _similarities(state))


def _similarities(state: LayersState) -> Iterator[Child]:
    found = stored.get_embeddings(state.embeddings_id or "")
    yield results.provenance(results.made_by(state, found.model, state.embedded), slot="embeddings")
    yield from trace_figures.similarities(found.texts, found.vectors)
