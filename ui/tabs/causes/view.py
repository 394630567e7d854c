"""Draws the Causes tab."""

from collections.abc import Iterator

from runtime.causes.records import Steering
from ui.framework import blocks, controls, prices
from ui.framework.block_types import Block, Button, Slot, Text
from ui.framework.blocks import Child, caption, fold
from ui.framework.cards import result_card, result_fold
from ui.framework.expiry import adapter_is_there
from ui.framework.tab import Hints, Subject
from ui.tabs import inputs, results
from ui.tabs.causes import asking, patches, writers
from ui.tabs.causes.state import CausesState
from ui.tabs.results import guarded

_METHODS = {"auto": "Exact where that is quick", "exact": "Exact", "gradient": "Estimated by gradient"}
_NARROW_LAYERS = 16


def draw(state: CausesState) -> Iterator[Child]:
    yield _inputs(state)
    if state.attribution or state.unavailable:
        yield results.provenance(state.maker, state.current_note())
        yield result_card("attribution", "Who writes the answer?", *guarded(lambda: _writers(state)))
        yield result_card("patching", "Where does the information travel?", *_sweep(state))
        yield result_card("circuit", "Test a circuit", *_circuit(state))
    elif state.shown:
        yield results.pending()
    yield result_fold("steer", "Steer the model with a vector", state.open, lambda: _steer(state))


def hints(state: CausesState) -> Hints:
    model, changed = inputs.known_model(state.bar), results.changed_since(state, state.origin, state.shown)
    return {
        "aligned": guarded(lambda: asking.preview(model, state.form)) if model else [],
        "outdated": results.outdated(changed, "Ask"),
        "earlier": _earlier_question(state) if changed else [],
    }


def _earlier_question(state: CausesState) -> list[Child]:
    """For the buttons that stand far below the question, and work on it as it was asked."""
    prompt = blocks.excerpt(state.origin.form.clean if state.origin else "")
    return [Text(f"This is still about {prompt}, on {state.maker}. Ask takes up what you have changed.", "outdated")]


def subject(state: CausesState) -> Subject | None:
    if state.origin is None:
        return None
    form = state.origin.form
    return Subject("” against “".join(filter(None, [form.clean, form.corrupt])), state.maker)


def _inputs(state: CausesState) -> Block:
    second = "Second prompt, if you like: the same but for a word, so that the answer changes"
    proposed = {
        "placeholder": "the model's choice",
        "submit": "run",
        "hint": 'A space comes before a word. "In quotes" it does not.',
    }
    return blocks.box(
        "inputs",
        inputs.prompt_box(state, "form.clean", "Ask"),
        controls.textarea(state, "form.corrupt", bare=True, placeholder=second, submit="run"),
        blocks.row(
            controls.text(state, "form.right", **proposed),
            controls.text(state, "form.wrong", **proposed | {"placeholder": "its next best"}),
            *inputs.template_controls(state),
            inputs.first_token_control(state, state.form.mode),
            inputs.example_buttons("causes", reveals={"A mood steered": "steer", "Backup heads": "circuit"}),
        ),
        Slot("aligned"),
        fold("pairs", "More pairs", state.open, lambda: [controls.textarea(state, "form.more", rows=4)]),
    )


def _writers(state: CausesState) -> Iterator[Child]:
    found, part = state.attribution, state.chosen_part()
    if found is None or part is None:
        yield blocks.warning(state.unavailable)
        return
    yield Text(writers.verdict(found, len(state.shown.pairs) if state.shown else 1), "lead")
    halves = (
        blocks.box("stack", *writers.picture(state, found, part)),
        blocks.box("stack", *guarded(lambda: writers.close_up(state, found, part))),
    )
    yield blocks.box("columns wide-left" if len(found.heads) <= _NARROW_LAYERS else "stack", *halves)


def _sweep(state: CausesState) -> Iterator[Child]:
    if state.swept:
        yield from patches.sweep_view(state, state.swept)
        chosen = state.patching
        if (chosen.site, chosen.kind) != (state.swept.site, state.swept.kind) or chosen.method not in (
            "auto",
            state.swept.method,
        ):
            yield Text("This sweep was made with other choices. Sweep renews it.", "outdated")
    else:
        yield caption("Writing the answer is the last step. Patching finds the parts that matter on the way there too.")
    yield blocks.box(
        "row actions",
        controls.select(state, "patching.site", patches.SITES),
        controls.select(state, "patching.kind", patches.KINDS),
        controls.select(state, "patching.method", _METHODS),
        Button("Sweep", "sweep"),
        prices.slot("sweep"),
        Slot("earlier"),
    )


def _circuit(state: CausesState) -> Iterator[Child]:
    if state.tested:
        yield from patches.circuit_view(state.tested)
        if (state.tested.cells, state.tested.kind) != (state.circuit, state.circuit_kind):
            yield Text("The circuit has changed since. Apply renews it.", "outdated")
    chips = (
        Button(f"{cell.name} ✕", assign=writers.circuit_button(state, cell).assign, style="chip", hint="Take it out")
        for cell in state.circuit[:32]
    )
    yield blocks.box(
        "row actions",
        *chips,
        None if state.circuit else caption("Click a head or a cell above, and add it. Then patch them all at once."),
        controls.select(state, "circuit_kind", patches.KINDS),
        Button("Apply", "apply_circuit", disabled=not state.circuit),
        prices.slot("apply_circuit"),
        Button("Clear", assign={"circuit": []}, style="quiet", disabled=not state.circuit),
        Slot("earlier"),
    )


def _steer(state: CausesState) -> Iterator[Child]:
    if state.steering:
        yield from _vector(state, state.steering)
    model = inputs.known_model(state.bar)
    layers = len(model.anatomy.layers) if model else 0
    yield blocks.box(
        "inputs",
        blocks.columns(*(controls.textarea(state, f"steer.{name}", rows=4) for name in ("positive", "negative"))),
        controls.textarea(state, "steer.trial", submit="make_vector"),
        blocks.row(
            controls.select(state, "steer.layer", {None: "the middle one"} | {at: str(at) for at in range(layers)}),
            controls.slider(state, "steer.scale", 0.1),
            Button("Make the vector", "make_vector"),
            prices.slot("make_vector"),
        ),
    )


def _vector(state: CausesState, made: Steering) -> Iterator[Child]:
    size = blocks.percent(made.norm / made.usual_norm if made.usual_norm else 0)
    course = "stays the same" if made.steered == made.plain else "goes on differently"
    effect = f" At strength {made.scale:g} the text {course}." if made.prompt else ""
    yield Text(f"The vector is {size} as long as the usual output of layer {made.layer}.{effect}", "lead")
    if made.prompt:
        sides = {"Unsteered": made.plain, f"Steered × {made.scale:g}": made.steered}
        yield blocks.columns(
            *(
                blocks.box("bubble assistant", Text(title, "heading"), Text(made.prompt + text, "message"))
                for title, text in sides.items()
            )
        )
    if made.toward:
        yield writers.token_list("Nearest tokens", made.toward)
        yield writers.token_list("Furthest", made.away)
    is_there = bool(state.vector_id) and adapter_is_there(state.vector_id or "")
    yield blocks.row(
        Text(blocks.short_name(state.steered_model), "badge"),
        caption("It is on the shelf, and works in every tab." if is_there else "Make the vector again to use it."),
        Button("Chat with it", "chat_with_vector", style="quiet", disabled=not is_there),
    )
