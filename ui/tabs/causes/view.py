"""Draws the Causes tab."""

from collections.abc import Iterator

from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Block, Button, Slot, Text
from tokenglass.ui.framework.blocks import Child, caption, fold
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.causes import asking, patches, steering_view, writers
from tokenglass.ui.tabs.causes.state import CausesState
from tokenglass.ui.tabs.results import guarded

_METHODS = {"auto": "Exact where that is quick", "exact": "Exact", "gradient": "Estimated by gradient"}
_NARROW_LAYERS = 16
_LISTED_CHIPS = 32


def draw(state: CausesState) -> Iterator[Child]:
    yield _inputs(state)
    if state.attribution or state.unavailable:
        yield results.provenance(_maker(state), state.current_note())
        yield result_card("attribution", "Who writes the answer?", *guarded(lambda: _writers(state)))
        yield result_card("patching", "Where does the information travel?", *_sweep(state))
        yield result_card("circuit", "Test a circuit", *_circuit(state))
    elif state.shown:
        yield results.pending()
    yield steering_view.draw(state)


def hints(state: CausesState) -> Hints:
    model = inputs.known_model(state.bar)
    changed = results.changed_since(state, state.origin, state.shown)
    return {
        "aligned": guarded(lambda: asking.preview(model, state.form)) if model else [],
        "pairs": _unasked_pairs(state),
        "outdated": results.outdated(changed, "Ask"),
        "earlier": _earlier_question(state) if changed else [],
        **steering_view.hints(state),
    }


def _unasked_pairs(state: CausesState) -> list[Child]:
    """The fold's title counts the pairs of the result. This tells of those that the next Ask treats otherwise."""
    lines = asking.more_lines(state.form)
    count = blocks.counted(len(lines), "more pair")
    if asking.has_leftover_pairs(state.form):
        return [caption(f"The prompt is new, so Ask will clear the example's {count}.")]
    if not lines or (state.origin and lines == asking.more_lines(state.origin.form)):
        return []
    return [caption(f"Ask will average over the first pair and {count}.")]


def _earlier_question(state: CausesState) -> list[Child]:
    """For the buttons that stand far below the question, and work on it as it was asked."""
    prompt = blocks.excerpt(state.origin.form.clean if state.origin else "")
    return [Text(f"This is still about {prompt}, on {state.maker}. Ask takes up what you have changed.", "outdated")]


def subject(state: CausesState) -> Subject | None:
    if state.origin is None:
        return None
    form = state.origin.form
    maker = _maker(state) + (f", over {state.pair_count} pairs" if state.pair_count > 1 else "")
    return Subject("” against “".join(filter(None, [form.clean, form.corrupt])), maker)


def _maker(state: CausesState) -> str:
    return inputs.with_zeroed(state.maker, state.shown.ablate if state.shown else [])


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
            inputs.example_buttons(
                "causes", reveals={"A mood steered": "steer", "Steered to the sea": "steer", "Backup heads": "circuit"}
            ),
        ),
        _ablated_heads(state.form.ablate),
        Slot("aligned"),
        fold("pairs", _pairs_title(state), state.open, lambda: [controls.textarea(state, "form.more", rows=4)]),
        Slot("pairs"),
    )


def _pairs_title(state: CausesState) -> str:
    more = state.pair_count - 1
    return f"More pairs: {more} {'is' if more == 1 else 'are'} averaged in" if more else "More pairs"


def _ablated_heads(heads: list[list[int]]) -> Child:
    if not heads:
        return None
    chips = (
        Button(
            f"Ablated {layer}.{head} ✕",
            assign={"form.ablate": [other for other in heads if other != [layer, head]]},
            style="chip",
            hint="Ask again without this ablation",
        )
        for layer, head in heads[:_LISTED_CHIPS]
    )
    return blocks.row(*chips, caption(f"Every run here has {blocks.counted(len(heads), 'head')} set to zero."))


def _writers(state: CausesState) -> Iterator[Child]:
    found = state.attribution
    part = state.chosen_part()
    if found is None or part is None:
        yield blocks.warning(state.unavailable)
        return
    yield Text(writers.verdict(found, state.pair_count), "lead")
    if not found.tokens[-1].strip("·") and state.shown and state.shown.pairs[0].clean.endswith(" "):
        yield blocks.warning(asking.TRAILING_SPACE)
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
        yield from patches.circuit_view(state.tested, state.pair_count)
        if (state.tested.cells, state.tested.kind) != (state.circuit, state.circuit_kind):
            yield Text("The circuit has changed since. Apply renews it.", "outdated")
    chips = (
        Button(f"{cell.name} ✕", assign=writers.circuit_button(state, cell).assign, style="chip", hint="Take it out")
        for cell in state.circuit[:_LISTED_CHIPS]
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
