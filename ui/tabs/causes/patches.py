"""Where the information travels, and what a circuit does."""

from collections.abc import Iterator

import numpy as np

from tokenglass.runtime.causes.records import Circuit, Outcome, Sweep
from tokenglass.runtime.causes.requests import Cell
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import Block, Button, Pick, Text
from tokenglass.ui.framework.blocks import Child, caption, chip
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.causes import verdicts
from tokenglass.ui.tabs.causes.state import CausesState
from tokenglass.ui.tabs.causes.writers import circuit_button, in_circuit
from tokenglass.ui.tabs.model_grid import model_grid, ranked

SITES = {"head": "Heads", "residual": "The residual stream", "attention": "Attention blocks", "mlp": "MLPs"}
KINDS = {
    "denoise": "The first prompt's values (what is enough)",
    "noise": "The second prompt's values (what is needed)",
    "zero": "Zeros",
    "mean": "The mean of all prompts",
}
_HOW = {
    "denoise": "The model reads the second prompt, with one part as it was in the first. 1 closes the gap.",
    "noise": "The model reads the first prompt, with one part as it is in the second. −1 closes the gap.",
    "zero": "One part at a time is set to zero. The effect is the change of the logit difference.",
    "mean": "One part at a time is set to its mean over all prompts. The effect is the change of the logit difference.",
}
_SHOWN_HEADS = 5


def sweep_view(state: CausesState, sweep: Sweep) -> Iterator[Child]:
    cell = state.swept_cell()
    if cell is None:
        return
    yield Text(verdicts.verdict(sweep), "lead")
    yield _backwards(sweep)
    if sweep.site == "head":
        yield model_grid("Effect of each head", sweep.effect, "part", (cell.layer, cell.index), in_circuit(state))
    else:
        yield _by_position(state, sweep, cell)
    about = _HOW[sweep.kind] + verdicts.about_the_gap(sweep) + certainty.over_pairs(state.pair_count)
    if sweep.method == "gradient":
        about += " This is an estimate by gradient: good for heads, poor for the residual stream and early MLPs."
    if len(sweep.effect) < sweep.layers:
        about += f" So far {len(sweep.effect)} of {sweep.layers} layers are done."
    yield caption(about)
    yield _selected(state, sweep, cell)


def _backwards(found: verdicts.Patched) -> Child:
    sentence = verdicts.gap_warning(found)
    return blocks.warning(sentence) if sentence else None


def _by_position(state: CausesState, sweep: Sweep, cell: Cell) -> Block:
    count = len(sweep.tokens)
    trace = figures.heatmap(np.array(sweep.effect), "position %{x}<br>layer %{y}<br>effect %{z:.3f}", signed=True)
    x = figures.labelled_axis("", dict(enumerate(sweep.tokens)), tickangle=-60)
    marked = [(other, figures.GREY) for other in state.circuit if other.site == sweep.site]
    return figures.figure(
        "Effect by layer and position",
        [trace],
        x if count <= figures.LABELLED_TOKENS else figures.axis("position"),
        figures.layer_axis(range(sweep.layers)) | {"range": [-0.5, sweep.layers - 0.5]},
        340,
        shapes=[
            figures.outline((at.index,) * 2, (at.layer,) * 2, ink) for at, ink in [*marked, (cell, figures.PURPLE)]
        ],
        pick=Pick(x="spot.position", y="spot.layer"),
    )


def _selected(state: CausesState, sweep: Sweep, cell: Cell) -> Block:
    effect = sweep.effect[cell.layer][cell.index]
    sentence = (
        f"Selected: patching {verdicts.named(sweep, cell.layer, cell.index)} {verdicts.effect_in_words(sweep, effect)}"
    )
    is_checked = state.checked is not None and state.checked.cells == [cell]
    if is_checked and state.checked:
        sentence += (
            f", by the estimate. Patched exactly, it {verdicts.effect_in_words(state.checked, state.checked.effect)}"
        )
    elif sweep.method == "gradient":
        sentence += ", by the estimate"
    top = [Cell(site=sweep.site, layer=layer, index=at).model_dump() for _, layer, at in verdicts.carrying(sweep)[:3]]
    return blocks.row(
        Text(f"{sentence}."),
        Button("Check it exactly", "check_cell", style="quiet")
        if sweep.method == "gradient" and not is_checked
        else None,
        circuit_button(state, cell),
        Button(
            f"Make the top {len(top)} the circuit" if top else "Make the top ones the circuit",
            assign={"circuit": top, "circuit_kind": sweep.kind},
            style="quiet",
            disabled=not top,
        ),
    )


def circuit_view(tested: Circuit, pairs: int) -> Iterator[Child]:
    before = tested.before
    after = tested.after
    names = (
        blocks.listed([cell.name for cell in tested.cells]) if len(tested.cells) <= 4 else f"{len(tested.cells)} cells"
    )
    change = f"from {before.logit_diff:+.2f} to {after.logit_diff:+.2f}"
    yield Text(f"Patching {names} {verdicts.effect_in_words(tested, tested.effect)}: {change}.", "lead")
    yield _backwards(tested)
    prompt = "second" if tested.kind == "denoise" else "first"
    yield blocks.columns(_outcome(f"The {prompt} prompt, unpatched", before), _outcome("Patched", after))
    yield from _stepping_in(tested)
    about = (tested.note + verdicts.about_the_gap(tested) + certainty.over_pairs(pairs)).strip()
    yield caption(about) if about else None


def _outcome(title: str, outcome: Outcome) -> Block:
    chips = (chip(f"{token.label} {blocks.percent(token.value)}", token.value) for token in outcome.next)
    text = Text(f"…{outcome.text}", "message") if outcome.text else caption("The text ends here.")
    return blocks.box("bubble assistant", Text(title, "heading"), blocks.box("row tokens", *chips), text)


def _stepping_in(tested: Circuit) -> Iterator[Block]:
    before = tested.before.heads
    after = tested.after.heads
    if before is None or after is None:
        return
    patched = {(cell.layer, cell.index) for cell in tested.cells if cell.site == "head"}
    changes = [(after[layer][head] - value, layer, head) for value, layer, head in ranked(before)]
    own = sum(change for change, layer, head in changes if (layer, head) in patched)
    others = sorted((cell for cell in changes if cell[1:] not in patched), key=lambda cell: -abs(cell[0]))
    least = certainty.least(tested.error)
    rows: blocks.Rows = [
        [
            chip(f"{layer}.{head}", assign={"part": {"layer": layer, "head": head}}),
            *(f"{value:+z.2f}" for value in (before[layer][head], after[layer][head], change)),
        ]
        for change, layer, head in others[:_SHOWN_HEADS]
        if abs(change) >= least
    ]
    direct = f"What the patched heads write directly changes by {own:+z.2f}. " if patched else ""
    if not rows:
        yield caption(f"{direct}No other head changes by as much as {least:.2g} logits.")
        return
    yield caption(f"{direct}All other heads together change by {sum(cell[0] for cell in others):+z.2f}, these most:")
    yield blocks.table("Heads that step in", ["Head", "Wrote", "Now writes", "Change"], rows)
