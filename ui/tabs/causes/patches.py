"""Where the information travels, and what patching several parts at once does."""

from collections.abc import Iterator

import numpy as np

from tokenglass.runtime.causes.records import Circuit, Outcome, Sweep
from tokenglass.runtime.causes.requests import HEAD_SITES, Cell
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Button, Pick, Text
from tokenglass.ui.framework.blocks import Child, caption, chip
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.causes import verdicts
from tokenglass.ui.tabs.causes.metrics import METRICS
from tokenglass.ui.tabs.causes.state import CausesState
from tokenglass.ui.tabs.causes.writers import by_position_button, circuit_button, in_circuit, next_tokens
from tokenglass.ui.tabs.model_grid import model_grid, ranked

SITES = {
    "head": "Heads",
    "query": "Queries",
    "key": "Keys",
    "value": "Values",
    "one head": "One head, by position",
    "residual": "The residual stream",
    "attention": "Attention blocks",
    "mlp": "MLPs",
}
KINDS = {
    "denoise": "The first prompt's values (what is enough)",
    "noise": "The second prompt's values (what is needed)",
    "zero": "Zeros",
    "mean": "The mean of all prompts",
}
_HOW = {
    "denoise": "The model reads the second prompt, with one part as it was in the first. An effect of 1 means that "
    "this part alone brings back the first prompt's answer.",
    "noise": "The model reads the first prompt, with one part as it is in the second. An effect of −1 means that "
    "this part alone brings on the second prompt's answer.",
    "zero": "One part at a time is set to zero. The effect is how far the {metric} changes.",
    "mean": "One part at a time is set to its mean over all prompts. The effect is how far the {metric} changes.",
}
_SHOWN_HEADS = 5


def sweep_view(state: CausesState, sweep: Sweep) -> Iterator[Child]:
    place = state.swept_place()
    if place is None:
        return
    yield Text(verdicts.verdict(sweep), "lead")
    yield _backwards(sweep)
    method = _HOW[sweep.kind].format(metric=METRICS[sweep.metric].name)
    method += verdicts.about_the_gap(sweep) + certainty.over_pairs(state.pair_count)
    if sweep.method == "gradient":
        method += " This is an estimate by gradient: good for heads, poor for the residual stream and early MLPs."
    patched = f"head {sweep.head[0]}.{sweep.head[1]}, by position" if sweep.head else SITES[sweep.site]
    about = About("sweep", f"The effect of patching: {patched}", method, "Blue is above zero, and orange below.")
    if sweep.site in HEAD_SITES and not sweep.head:
        yield model_grid("Effect of each head", sweep.effect, "part", place, in_circuit(state, sweep.site), about=about)
    else:
        yield _by_position(state, sweep, place, about)
    yield caption(method)
    yield _selected(state, sweep, place)


def _backwards(found: verdicts.Patched) -> Child:
    sentence = verdicts.gap_warning(found)
    return blocks.warning(sentence) if sentence else None


def _by_position(state: CausesState, sweep: Sweep, place: tuple[int, int], about: About) -> Block:
    row = "%{y}" if sweep.head else "layer %{y}"
    token = figures.token_at("x", len(sweep.tokens))
    trace = figures.heatmap(np.array(sweep.effect), f"{token}<br>{row}<br>effect %{{z:.3f}}", signed=True)
    x = figures.labelled_axis("", dict(enumerate(sweep.tokens)), tickangle=-60)
    rows = figures.labelled_axis("", dict(enumerate(verdicts.HEAD_ROWS[: sweep.layers])))
    marked = [(cell.layer, cell.index) for cell in state.circuit if cell.site == sweep.site and not sweep.head]
    frames = dict.fromkeys(marked, figures.GREY)
    return figures.figure(
        "Effect by position" if sweep.head else "Effect by layer and position",
        [trace],
        x if len(sweep.tokens) <= figures.LABELLED_TOKENS else figures.axis("position"),
        (rows if sweep.head else figures.layer_axis(range(sweep.layers))) | {"range": [-0.5, sweep.layers - 0.5]},
        220 if sweep.head else 340,
        shapes=[figures.outline((x, x), (y, y), ink) for (y, x), ink in [*frames.items(), (place, figures.PURPLE)]],
        pick=Pick(x="spot.position", y="spot.layer"),
        about=about,
    )


def _selected(state: CausesState, sweep: Sweep, place: tuple[int, int]) -> Block:
    row, column = place
    cell = state.swept_cell()
    effect = verdicts.effect_in_words(sweep, sweep.effect[row][column])
    sentence = f"Selected: patching {verdicts.named(sweep, row, column)} {effect}"
    is_estimate = sweep.method == "gradient"
    checked = state.checked if state.checked and state.checked.cells == [cell] else None
    if is_estimate:
        sentence += ", by the estimate"
    if checked:
        sentence += f". Patched exactly, it {verdicts.effect_in_words(checked, checked.effect)}"
    if cell is None:
        return Text(f"{sentence}.")
    top = [Cell(site=sweep.site, layer=layer, index=at).model_dump() for _, layer, at in verdicts.carrying(sweep)[:3]]
    return blocks.row(
        Text(f"{sentence}."),
        Button("Check it exactly", "check_cell", style="quiet") if is_estimate and not checked else None,
        by_position_button(row, column) if sweep.site in HEAD_SITES else None,
        circuit_button(state, cell),
        Button(
            f"Take the top {len(top) or 'ones'} as the parts to patch",
            assign={"circuit": top, "circuit_kind": sweep.kind, "open.circuit": True},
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
    text = Text(f"…{outcome.text}", "message") if outcome.text else caption("The text ends here.")
    return blocks.box("bubble assistant", Text(title, "heading"), next_tokens(outcome.next), text)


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
