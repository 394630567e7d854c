"""Draws the Causes tab."""

from collections.abc import Iterator
from functools import partial

from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Block, Button, Slot, Text
from tokenglass.ui.framework.blocks import Child, caption, fold
from tokenglass.ui.framework.cards import result_card, result_fold
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.causes import asking, patches, steering_view, writers
from tokenglass.ui.tabs.causes.graph import card
from tokenglass.ui.tabs.causes.metrics import METRICS
from tokenglass.ui.tabs.causes.recordings import recorded
from tokenglass.ui.tabs.causes.state import CausesState
from tokenglass.ui.tabs.results import guarded
from tokenglass.ui.viewer.recordings import not_in_the_bar

_METHODS = {"auto": "Exact where that is quick", "exact": "Exact", "gradient": "Estimated by gradient"}
_EXAMPLES_CARDS = {"A mood steered": "steer", "Steered to the sea": "steer", "Backup heads": "circuit"}
_NARROW_LAYERS = 16
_LISTED_CHIPS = 32


def draw(state: CausesState) -> Iterator[Child]:
    """A circuit is the tab's picture, and the other results are then folded. Without one, they take its place."""
    yield _inputs(state)
    found = state.drawn_circuit()
    if found or state.attribution or state.unavailable:
        yield results.provenance(_maker(state), *_recorded(state), state.current_note())
        yield result_card("graph", "The circuit", *card.draw(state, found)) if found else None
        sections = (
            ("attribution", "Who writes the answer?", _writers, True),
            ("patching", "Where does the information travel?", _sweep, True),
            ("circuit", "Patch several parts at once", _circuit, state.circuit or state.tested),
        )
        for name, title, content, stands_open in sections:
            drawn = partial(guarded, partial(content, state))
            is_card = stands_open and not found
            yield result_card(name, title, *drawn()) if is_card else result_fold(name, title, state.open, drawn)
    elif state.shown:
        yield caption(state.current_note()) if state.current_note() else None
        yield results.pending()
    yield steering_view.draw(state)


def hints(state: CausesState) -> Hints:
    model = inputs.known_model(state.bar)
    changed = results.changed_since(state, state.origin, state.shown)
    return {
        "aligned": guarded(lambda: asking.preview(model, state.form)) if model else [],
        "pairs": _unasked_pairs(state),
        "outdated": results.outdated(changed, "Find the circuit" if state.drawn_circuit() else "Quick look"),
        "earlier": _earlier_question(state) if changed else [],
        **steering_view.hints(state),
    }


def _unasked_pairs(state: CausesState) -> list[Child]:
    """The fold's title counts the pairs of the result. This tells of those that the next run treats otherwise."""
    lines = asking.more_lines(state.form)
    count = blocks.counted(len(lines), "more pair")
    if asking.has_leftover_pairs(state.form):
        return [caption(f"The prompt is new, so the next run will clear the example's {count}.")]
    if not lines or (state.origin and lines == asking.more_lines(state.origin.form)):
        return []
    return [caption(f"The next run will average over the first pair and {count}.")]


def _earlier_question(state: CausesState) -> list[Child]:
    """For the buttons that stand far below the question, and work on it as it was asked."""
    prompt = blocks.excerpt(state.origin.form.clean if state.origin else "")
    return [Text(f"This is still about {prompt}, on {state.maker}, and not about what you changed since.", "outdated")]


def subject(state: CausesState) -> Subject | None:
    if state.origin is None:
        return None
    form = state.origin.form
    maker = _maker(state) + (f", over {state.pair_count} pairs" if state.pair_count > 1 else "")
    maker += ", recorded" if state.recording else ""
    return Subject("” against “".join(filter(None, [form.clean, form.corrupt])), maker)


def _recorded(state: CausesState) -> list[str]:
    if not state.recording:
        return []
    model = recorded(state.recording).shown.model or ""
    return ["This circuit is a real run that was recorded earlier.", not_in_the_bar(model, state.bar.model)]


def _maker(state: CausesState) -> str:
    return inputs.with_zeroed(state.maker, state.shown.ablate if state.shown else [])


def _inputs(state: CausesState) -> Block:
    second = "The same, but for a word that changes the answer"
    answer = {
        "placeholder": "the model's choice",
        "submit": "run",
        "hint": "One token, a list such as he, him, or a range such as 33-99. A word gets a space before it, unless it "
        'is "in quotes".',
    }
    quick = "Shows only which parts write the answer. It takes a moment, and needs no second prompt."
    reveals = None if state.drawn_circuit() else "graph"  # the old circuit would pass for the answer
    return blocks.box(
        "inputs",
        inputs.example_buttons("causes", reveals=_EXAMPLES_CARDS),
        blocks.columns(
            controls.textarea(state, "form.clean", submit="run"),
            controls.textarea(state, "form.corrupt", placeholder=second, submit="run"),
        ),
        blocks.row(
            controls.text(state, "form.right", **answer),
            controls.text(state, "form.wrong", **answer | {"placeholder": "its next best"}),
            Button("Find the circuit", "find_circuit", style="primary", reveals=reveals),
            prices.slot("find_circuit"),
            Button("Quick look", "run", hint=quick),
            prices.slot("run"),
            Slot("aligned"),
        ),
        _ablated_heads(state.form.ablate),
        fold("pairs", _options_title(state), state.open, lambda: _options(state)),
        Slot("pairs"),
    )


def _options_title(state: CausesState) -> str:
    more = state.pair_count - 1
    pairs = f"More pairs: {more} {'is' if more == 1 else 'are'} averaged in" if more else "More pairs"
    return f"{pairs}. Answers are compared by their {METRICS[state.form.metric].name}."


def _options(state: CausesState) -> Iterator[Child]:
    yield controls.textarea(state, "form.more", rows=4)
    yield caption(
        "An answer may be several tokens. Type a list with commas, such as “he, him, his”, or a range of numbers, such "
        "as “33-99”. The logit difference then takes the mean of each list, and the probability difference its sum."
    )
    yield blocks.row(
        controls.select(state, "form.metric", {name: each.name.capitalize() for name, each in METRICS.items()}),
        *inputs.template_controls(state),
        inputs.first_token_control(state, state.form.mode),
    )


def _ablated_heads(heads: list[list[int]]) -> Child:
    if not heads:
        return None
    chips = (
        Button(
            f"Ablated {layer}.{head} ✕",
            assign={"form.ablate": [other for other in heads if other != [layer, head]]},
            style="chip",
            hint="Switch this head on again, for the next run",
        )
        for layer, head in heads[:_LISTED_CHIPS]
    )
    return blocks.row(*chips, caption(f"Every run here has {blocks.counted(len(heads), 'head')} set to zero."))


def _writers(state: CausesState) -> Iterator[Child]:
    found = state.attribution
    part = state.chosen_part()
    if found is None or part is None:
        missing = blocks.row(Button("Split the answer into its parts", "attribute"), prices.slot("attribute"))
        yield blocks.warning(state.unavailable) if state.unavailable else missing
        return
    verdict = writers.verdict(found, state.pair_count)
    yield Text(verdict, "lead") if state.drawn_circuit() else blocks.takeaway(verdict)
    if not found.tokens[-1].strip("·") and state.shown and state.shown.pairs[0].clean.endswith(" "):
        yield blocks.warning(asking.TRAILING_SPACE)
    halves = (
        blocks.box("stack", *writers.picture(state, found, part)),
        blocks.box("stack", *guarded(lambda: writers.close_up(state, found, part))),
    )
    yield blocks.box("columns wide-left" if len(found.heads) <= _NARROW_LAYERS else "stack", *halves)


def _sweep(state: CausesState) -> Iterator[Child]:
    chosen = state.patching
    if sweep := state.swept:
        yield from patches.sweep_view(state, sweep)
        made = {"site": sweep.site, "kind": sweep.kind, "method": sweep.method, "head": sweep.head}
        wanted = {"head": None} | chosen.as_request() | ({"method": sweep.method} if chosen.method == "auto" else {})
        if wanted != made:
            yield Text("This sweep was made with other choices. Press Sweep to use those below.", "outdated")
    else:
        yield caption(
            "A sweep patches one part at a time: it gives that part other values, and measures how the answer "
            "changes. So it also finds the parts that work through later ones."
        )
    is_one_head = chosen.site == "one head"
    yield blocks.box(
        "row actions",
        controls.select(state, "patching.site", patches.SITES),
        *(controls.number(state, f"patching.{name}") for name in ("layer", "head") if is_one_head),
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
            yield Text("You have chosen other parts or values since. Press Apply to patch those.", "outdated")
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
