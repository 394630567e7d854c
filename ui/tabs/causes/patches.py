"""Where the information travels, and what a circuit does."""

from collections.abc import Iterator

import numpy as np

from runtime.causes.patching import uses_corrupt
from runtime.causes.records import Circuit, Outcome, Sweep
from runtime.causes.requests import Cell, Kind
from ui.framework import blocks, figures
from ui.framework.block_types import Block, Button, Pick, Text
from ui.framework.blocks import Child, caption, chip
from ui.tabs.causes.state import CausesState
from ui.tabs.causes.writers import circuit_button, in_circuit
from ui.tabs.model_grid import model_grid, ranked

SITES = {"head": "Heads", "residual": "The residual stream", "attention": "Attention blocks", "mlp": "MLPs"}
KINDS = {
    "denoise": "The first prompt's values (what is enough)",
    "noise": "The second prompt's values (what is needed)",
    "zero": "Zeros",
    "mean": "The mean of all prompts",
}
_HOW = {
    "denoise": "The model reads the second prompt, with one part as it was in the first. 1 brings the answer back.",
    "noise": "The model reads the first prompt, with one part as it is in the second. −1 turns the answer round.",
    "zero": "One part at a time is set to zero. The effect is the change of the logit difference.",
    "mean": "One part at a time is set to its mean over all prompts. The effect is the change of the logit difference.",
}
_SHOWN_HEADS = 5
_LEAST_CHANGE = 0.005


def told(kind: Kind, effect: float) -> str:
    """What a patch does, as a predicate."""
    if kind == "denoise":
        return f"restores {effect:.0%} of the gap" if effect >= 0 else f"widens the gap by {-effect:.0%}"
    if kind == "noise":
        return f"takes away {-effect:.0%} of the gap" if effect <= 0 else f"widens the gap by {effect:.0%}"
    return f"{'lowers' if effect < 0 else 'raises'} the logit difference by {abs(effect):.2f}"


def _named(sweep: Sweep, layer: int, index: int) -> str:
    if sweep.site == "head":
        return f"head {layer}.{index}"
    what = {"residual": "the residual stream before", "attention": "the attention of", "mlp": "the MLP of"}[sweep.site]
    return f"{what} layer {layer} at “{sweep.tokens[index]}” (position {index})"


def _helping(sweep: Sweep) -> list[tuple[float, int, int]]:
    """The cells that work for the right token, the strongest first."""
    sign = 1 if sweep.kind == "denoise" else -1
    return sorted((cell for cell in ranked(sweep.effect) if sign * cell[0] > 0), key=lambda cell: -abs(cell[0]))


def _verdict(sweep: Sweep) -> str:
    helping, start = _helping(sweep), "Estimated: p" if sweep.method == "gradient" else "P"
    if not helping:
        return "No part that was patched works for the right token."
    if sweep.site == "residual" and sweep.kind == "denoise":
        strongest = [int(np.argmax(row)) for row in sweep.effect]
        if (moves := next((layer for layer, at in enumerate(strongest) if at != strongest[0]), None)) is not None:
            return (
                f"{start}atching helps most at “{sweep.tokens[strongest[0]]}” (position {strongest[0]}) up to layer "
                f"{moves - 1}, and before layer {moves} at “{sweep.tokens[strongest[moves]]}” "
                f"(position {strongest[moves]})."
            )
    (effect, layer, index), *others = helping
    sentence = f"{start}atching {_named(sweep, layer, index)} {told(sweep.kind, effect)}."
    if others and sweep.site == "head":
        form = ".0%" if uses_corrupt(sweep.kind) else ".2f"
        following = [f"{layer}.{head} ({abs(value):{form}})" for value, layer, head in others[:3]]
        sentence += f" Next: {blocks.listed(following)}."
    return sentence


def sweep_view(state: CausesState, sweep: Sweep) -> Iterator[Child]:
    cell = state.swept_cell()
    if cell is None:
        return
    yield Text(_verdict(sweep), "lead")
    if sweep.site == "head":
        yield model_grid("Effect of each head", sweep.effect, "part", (cell.layer, cell.index), in_circuit(state))
    else:
        yield _by_position(state, sweep, cell)
    about = _HOW[sweep.kind]
    if uses_corrupt(sweep.kind):
        about += f" The gap is from {sweep.corrupt or 0:+.2f} to {sweep.clean:+.2f} logits."
    if sweep.method == "gradient":
        about += " This is an estimate by gradient: good for heads, poor for the residual stream and early MLPs."
    if len(sweep.effect) < sweep.layers:
        about += f" So far {len(sweep.effect)} of {sweep.layers} layers are done."
    yield caption(about)
    yield _selected(state, sweep, cell)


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
    sentence = (
        f"Selected: {_named(sweep, cell.layer, cell.index)} {told(sweep.kind, sweep.effect[cell.layer][cell.index])}"
    )
    is_checked = state.checked is not None and state.checked.cells == [cell]
    if is_checked and state.checked:
        sentence += f" by the estimate. Patched exactly, it {told(sweep.kind, state.checked.effect)}"
    top = [Cell(site=sweep.site, layer=layer, index=at).model_dump() for _, layer, at in _helping(sweep)[:3]]
    return blocks.row(
        Text(f"{sentence}."),
        Button("Check it exactly", "check_cell", style="quiet")
        if sweep.method == "gradient" and not is_checked
        else None,
        circuit_button(state, cell),
        Button(
            f"Make the top {len(top)} the circuit",
            assign={"circuit": top, "circuit_kind": sweep.kind},
            style="quiet",
            disabled=not top,
        ),
    )


def circuit_view(tested: Circuit) -> Iterator[Child]:
    before, after = tested.before, tested.after
    names = (
        blocks.listed([cell.name for cell in tested.cells]) if len(tested.cells) <= 4 else f"{len(tested.cells)} cells"
    )
    change = f"from {before.logit_diff:+.2f} to {after.logit_diff:+.2f}"
    yield Text(f"Patching {names} {told(tested.kind, tested.effect)}: {change}.", "lead")
    prompt = "second" if tested.kind == "denoise" else "first"
    yield blocks.columns(_outcome(f"The {prompt} prompt, unpatched", before), _outcome("Patched", after))
    yield from _stepping_in(tested)
    yield caption(tested.note) if tested.note else None


def _outcome(title: str, outcome: Outcome) -> Block:
    chips = (chip(f"{token.label} {blocks.percent(token.value)}", token.value) for token in outcome.next)
    text = Text(f"…{outcome.text}", "message") if outcome.text else caption("The text ends here.")
    return blocks.box("bubble assistant", Text(title, "heading"), blocks.box("row tokens", *chips), text)


def _stepping_in(tested: Circuit) -> Iterator[Block]:
    before, after = tested.before.heads, tested.after.heads
    if before is None or after is None:
        return
    patched = {(cell.layer, cell.index) for cell in tested.cells if cell.site == "head"}
    changes = [(after[layer][head] - value, layer, head) for value, layer, head in ranked(before)]
    own = sum(change for change, layer, head in changes if (layer, head) in patched)
    others = sorted((cell for cell in changes if cell[1:] not in patched), key=lambda cell: -abs(cell[0]))
    rows: blocks.Rows = [
        [
            chip(f"{layer}.{head}", assign={"part": {"layer": layer, "head": head}}),
            *(f"{value:+z.2f}" for value in (before[layer][head], after[layer][head], change)),
        ]
        for change, layer, head in others[:_SHOWN_HEADS]
        if abs(change) >= _LEAST_CHANGE
    ]
    direct = f"What the patched heads write directly changes by {own:+z.2f}. " if patched else ""
    if not rows:
        yield caption(f"{direct}No other head writes differently.")
        return
    yield caption(f"{direct}All other heads together change by {sum(cell[0] for cell in others):+z.2f}, these most:")
    yield blocks.table("Heads that step in", ["Head", "Wrote", "Now writes", "Change"], rows)
