"""Draws the Layers tab."""

from collections.abc import Iterator

from tokenglass.runtime.attention.record import NO_LENS
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.layers.lens import Fit
from tokenglass.runtime.layers.reading import Reading
from tokenglass.runtime.layers.record import Trace
from tokenglass.runtime.models.description import architecture_card
from tokenglass.runtime.models.model import Model
from tokenglass.service import lens, lenses, stored
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import About, Block, Button, Slot, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.cards import result_card, result_fold
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, lens_choice, results
from tokenglass.ui.tabs.layers import knowing, trace_figures
from tokenglass.ui.tabs.layers.recording import recording
from tokenglass.ui.tabs.layers.state import LayersState
from tokenglass.ui.tabs.results import guarded, within
from tokenglass.ui.viewer.recordings import not_in_the_bar

_BUTTON = "Read the layers"
_RECORDED = "A recorded example, from a real run."


def draw(state: LayersState) -> Iterator[Child]:
    model = inputs.known_model(state.bar)
    yield _inputs(state, model)
    if state.trace_id or state.shows_the_recording:
        yield from guarded(lambda: _result(state, state.trace()))
    else:
        yield results.pending()
    if model:
        title = f"Architecture: how is {blocks.short_name(model.id)} built?"
        yield result_fold("architecture", title, state.open, lambda: [_architecture(model)])
    yield result_fold(
        "embeddings", "Embeddings: which texts does the model find alike?", state.open, lambda: _embeddings(state)
    )


def hints(state: LayersState) -> Hints:
    return {
        "size": [inputs.token_count(state.bar, state.form)],
        "outdated": results.outdated(results.changed_since(state, state.origin, state.shown), _BUTTON),
        "embeddings": results.outdated(_changed_since_embedding(state), "Embed"),
    }


def _changed_since_embedding(state: LayersState) -> list[str]:
    if state.embedded is None:
        return []
    then = Bar.model_validate(state.embedded.model_dump(include={"model", "adapters"}))
    texts = [] if state.lines() == state.embedded.texts else ["Texts"]
    return texts + results.changed_policy(state.bar, then, then.model)


def subject(state: LayersState) -> Subject | None:
    if state.shows_the_recording:
        return Subject(recording().text, _maker(state, recording().trace))
    if state.shown is None or state.origin is None:
        return None
    return Subject(state.origin.form.text, results.made_by(state, state.shown.model or "", state.shown))


def embeddings_subject(state: LayersState) -> Subject | None:
    recipe = state.embedded
    return Subject("", results.made_by(state, recipe.model or "", recipe)) if recipe else None


def _maker(state: LayersState, trace: Trace) -> str:
    name = services.catalogue.quota_free_id(trace.model) if state.shows_the_recording else None
    return results.made_by(state, name or trace.model, state.shown)


def drivers(state: LayersState, card: str) -> Iterator[Child]:
    if card in ("tokens", "experts"):
        yield _sized_tokens(state, state.trace())


def _inputs(state: LayersState, model: Model | None) -> Block:
    """Where the model has no fitted lens yet, the main button goes on to fit one."""
    fits = model is None or not (lenses.has_one(model.id) or lens_choice.why_not(model.id))
    action = "run_and_fit" if fits else "run"
    text = controls.textarea(state, "form.text", submit=action, bare=True)
    without_fitting = [
        caption("The first time, this also fits a lens for the model, which can take a few minutes on a CPU."),
        Button("Read without fitting", "run", style="quiet"),
        prices.slot("run"),
    ]
    changed = results.off_default(state, "form", ignored=("text",))
    return blocks.box(
        "inputs",
        blocks.box("compose", text, Button(_BUTTON, action, style="primary"), prices.slot(action)),
        blocks.row(Slot("size"), *(without_fitting if fits else ())),
        blocks.fold(
            "options", f"Options: {', '.join(changed)}" if changed else "Options", state.open, lambda: _options(state)
        ),
    )


def _options(state: LayersState) -> Iterator[Child]:
    yield blocks.row(
        *inputs.template_controls(state),
        inputs.first_token_control(state, state.form.mode),
        controls.check(state, "form.backward"),
        controls.number(state, "form.max_new_tokens"),
    )


def _result(state: LayersState, trace: Trace) -> Iterator[Child]:
    origin = [_RECORDED, not_in_the_bar(trace.model, state.bar.model)] if state.shows_the_recording else []
    yield results.provenance(_maker(state, trace), *origin, state.note, *trace.notes)
    yield result_card("lens", "Each layer's guess at the next token", *guarded(lambda: _lens(state, trace)))
    title = "Traces: how large are the values in each layer, and their gradients?"
    yield blocks.fold("traces", title, state.open, lambda: _traces(state, trace))


def _readings(state: LayersState, trace: Trace, position: int) -> tuple[Reading, Reading | None, Fit | None]:
    """Through the plain lens, and through the fitted one if the model has one."""
    if state.shows_the_recording:
        return recording().plain[position], recording().fitted[position], recording().fit
    if trace.outputs is None:
        raise Refusal(f"The lens is unavailable. {NO_LENS.reason}")
    kept = len(trace.outputs.normed[-1])
    row = position - (len(trace.tokens) - kept)
    if row < 0:
        raise Refusal(f"Here the lens reads a text's last {kept:,} tokens. In Attention it reads all of them.")
    plain = lens.reading(trace.outputs, row, None)
    fitted = lenses.of_model(trace.model)
    return (plain, lens.reading(trace.outputs, row, fitted.id), fitted.record.fit) if fitted else (plain, None, None)


def _lens(state: LayersState, trace: Trace) -> Iterator[Child]:
    position = within(state.position, len(trace.tokens))
    yield blocks.strip(trace.tokens, "Tokens", field="position", selected=position, marks=_marks(trace))
    yield from guarded(lambda: _reading(state, trace, position))


def _reading(state: LayersState, trace: Trace, position: int) -> Iterator[Child]:
    plain, fitted, fit = _readings(state, trace, position)
    reading = plain if fitted is None or state.plain_lens else fitted
    rise = knowing.largest_rise(reading)
    layer = rise[1] if rise and state.layer is None else within(state.layer, len(trace.layers))
    yield blocks.takeaway(knowing.finding(reading))
    is_changed = trace.outputs is not None and not trace.outputs.adapter.is_base
    yield blocks.row(
        lens_choice.switch(state.plain_lens) if fitted else lens_choice.offer(trace.model),
        lens_choice.explanation(is_fitted=reading is fitted, is_changed=is_changed, is_first=position == 0),
    )
    yield from knowing.picture(reading, trace.tokens[position], layer, fit if reading is fitted else None)
    yield knowing.guesses(f"Layer {layer}, fitted lens", fitted.guesses[layer]) if fitted else None
    yield knowing.guesses(f"Layer {layer}, plain lens", plain.guesses[layer])
    yield caption(knowing.quality(fit, layer)) if fit else None


def _marks(trace: Trace) -> list[str]:
    return ["predicted" if token.source == "predicted" else "" for token in trace.tokens]


def _sized_tokens(state: LayersState, trace: Trace) -> Child:
    layer = within(state.layer, len(trace.layers))
    sizes = trace.layers[layer].by_token
    subject = f"How large each token's state is after layer {layer}"
    return blocks.strip(
        trace.tokens,
        "Tokens",
        blocks.scaled(sizes),
        field="position",
        selected=within(state.position, len(trace.tokens)),
        marks=_marks(trace),
        numbers={"rms": sizes},
        about=About("sizes", subject, trace_figures.SIZE, "Stronger blue is larger.", float(sizes.max())),
    )


def _traces(state: LayersState, trace: Trace) -> Iterator[Child]:
    layer = within(state.layer, len(trace.layers))
    position = within(state.position, len(trace.tokens))
    yield caption(f"Each layer passes on a list of numbers for each token, called its state. {trace_figures.SIZE}")
    yield result_card("text", f"Each token's size after layer {layer}", _sized_tokens(state, trace))
    yield blocks.box(
        "columns wide-left",
        result_card("tokens", "Forward: each token in each layer", *trace_figures.token_map(trace, layer, position)),
        result_card("sizes", "Forward: each layer as a whole", *trace_figures.forward_sizes(trace, layer)),
    )
    if trace.backward:
        title = "Backward: what would change the loss?"
        yield result_card("backward", title, *trace_figures.backward(trace, trace.backward, layer, position))
    elif state.origin and state.origin.form.backward and trace.loss is None:
        yield caption("There is no backward pass: a text of one token has no next token to take a loss on.")
    elif state.origin and state.origin.form.backward and services.catalogue.model(trace.model).quantization:
        yield caption("There is no backward pass: a quantised model gives no gradients.")
    if trace.routing:
        yield result_card("experts", "Experts", *trace_figures.routing(trace, layer, position))
    if trace.states:
        states = {f"layer {index}": stats for index, stats in trace.states.items()}
        sentence = "This is all that a linear layer remembers of the prompt. Its shape does not grow with the text."
        yield result_card("state", "Recurrent state", *trace_figures.named_stats("Recurrent state", states, sentence))
    if trace.vision:
        sentence = "These are the sizes on an image's way from its normalised pixels through the vision encoder."
        yield result_card("vision", "Vision", *trace_figures.named_stats("Vision", trace.vision, sentence))
    if trace.mtp:
        yield result_card("further", "Multi-token prediction", *trace_figures.further_tokens(trace))
    yield result_fold("table", "Every layer's numbers", state.open, lambda: [_table(state, trace, layer)])


def _table(state: LayersState, trace: Trace, layer: int) -> Block:
    if state.shows_the_recording:
        return trace_figures.layer_table(trace, recording().kinds, layer)
    kinds = [facts.kind for facts in services.catalogue.model(trace.model).anatomy.layers]
    return trace_figures.layer_table(trace, kinds, layer)


def _architecture(model: Model) -> Block:
    rows = architecture_card(model, services.catalogue.entry(model.id).network).items()
    return blocks.box("facts", *(blocks.box("fact", caption(name), Text(value)) for name, value in rows))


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
