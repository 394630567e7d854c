"""Who writes the answer: direct attribution on a picture of the model, and one part up close."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenglass.runtime.attention import maps
from tokenglass.runtime.causes.attribution import Attributed
from tokenglass.runtime.causes.records import Attribution, Scored
from tokenglass.runtime.causes.requests import Cell, Site
from tokenglass.service.explaining import promoted
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Button, Text
from tokenglass.ui.framework.blocks import Child, caption, chip, percent, quoted
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.causes.state import MLP, CausesState, Part
from tokenglass.ui.tabs.model_grid import model_grid, ranked


def in_circuit(state: CausesState, site: Site = "head") -> list[tuple[int, int]]:
    return [(cell.layer, cell.index) for cell in state.circuit if cell.site == site]


def circuit_button(state: CausesState, cell: Cell) -> Button:
    others = [other.model_dump() for other in state.circuit if other != cell]
    if cell in state.circuit:
        return Button("Take it out of the parts to patch", assign={"circuit": others}, style="quiet")
    added = {"circuit": [*others, cell.model_dump()], "open.circuit": True}
    return Button("Add it to the parts to patch", assign=added, style="quiet")


def by_position_button(layer: int, head: int) -> Block:
    """It only sets the sweep up, whose own button says what that costs."""
    assign = {"patching.site": "one head", "patching.layer": layer, "patching.head": head, "open.patching": True}
    return Button("Sweep it by position", assign=assign, style="quiet", reveals="patching")


def verdict(found: Attribution, pairs: int) -> str:
    sentence = _lead(found, pairs)
    if (top := found.likeliest) and pairs == 1 and top.label not in (found.right, found.wrong):
        sentence += f" The model would write neither, but “{top.label}” ({percent(top.value)})."
    parts = [(value, f"head {layer}.{head}") for value, layer, head in ranked(found.heads)]
    parts += [(value, f"the MLP of layer {layer}") for layer, value in enumerate(found.mlp)]
    least = certainty.least(found.error)
    by_size = sorted(parts, key=lambda part: -abs(part[0]))
    toward = [part for part in by_size if part[0] >= least]
    against = [part for part in by_size if part[0] <= -least]
    favoured = "the right token" if pairs > 1 else f"“{found.right}”"
    if toward:
        sentence += f" Most for {favoured}: {_foremost(toward, 2, found.error)}."
    if against:
        sentence += f" Most against {'it' if toward else favoured}: {_foremost(against, 1, found.error)}."
    if not (toward or against):
        sentence += f" No head or MLP writes as much as {least:.2g} logits, which is too small to locate."
    for name, value in (("The embedding gives", found.embedding), ("Biases and the rest give", found.rest)):
        if abs(value) > max(abs(by_size[0][0]) + found.error, least):
            sentence += f" {name} more than any one head or MLP: {value:+.2f}."
    return sentence


def _lead(found: Attribution, pairs: int) -> str:
    right = f"“{found.right}”"
    wrong = f"“{found.wrong}”"
    if pairs > 1:
        right = f"Over {pairs} pairs, on average, the right token"
        wrong = "the wrong one"
    if abs(found.logit_diff) < (least := certainty.least(found.error)):
        return f"{right} and {wrong} are within {least:.2g} logits, which is too close to tell which leads."
    return f"{right} {'leads' if found.logit_diff > 0 else 'trails'} {wrong} by {abs(found.logit_diff):.2f} logits."


def _foremost(parts: Sequence[tuple[float, str]], count: int, error: float) -> str:
    """The first few, and any others that might as well stand in the last place."""
    named = blocks.listed([f"{name} ({value:+.2f})" for value, name in parts[:count]])
    level = certainty.level_with_first(parts[count - 1 :], error)
    return f"{named}, with about as much from {certainty.some(level)}" if level else named


def picture(state: CausesState, found: Attribution, part: Part) -> list[Block]:
    about = About(
        "heads",
        "What each head and MLP writes into the answer",
        "Direct attribution: each part's output, sent straight to the logits, and measured in logits. "
        f"It is over {blocks.counted(state.pair_count, 'prompt')}.",
        "Blue, above zero, writes the right token. Orange, below zero, writes the wrong one.",
    )
    selected = part.layer, part.head
    grid = model_grid("Direct attribution", found.heads, "part", selected, in_circuit(state), found.mlp, about=about)
    heads = sum(map(sum, found.heads))
    total = (
        f"Blue writes the right token and orange the wrong one. Heads {heads:+.2f}, MLPs {sum(found.mlp):+.2f}, "
        f"embedding {found.embedding:+z.2f} and biases and the rest {found.rest:+z.2f} add up to the logit difference, "
        f"{found.logit_diff:+.2f}."
    )
    total += certainty.over_pairs(state.pair_count) + certainty.rounding(found.error)
    return [grid, caption(" ".join([total, *found.notes]))]


def close_up(state: CausesState, found: Attribution, part: Part) -> Iterator[Child]:
    is_mlp = part.head == MLP
    value = found.mlp[part.layer] if is_mlp else found.heads[part.layer][part.head]
    name = f"The MLP of layer {part.layer}" if is_mlp else f"Head {part.layer}.{part.head}"
    yield Text(f"{name} writes {value:+z.2f}", "subtitle")
    if certainty.LEAST_SHOWN <= abs(value) < found.error:
        yield caption("That is too small to tell from rounding.")
    detail = state.detail()
    if detail is None or part.layer >= len(detail.vectors) or part.head >= len(detail.vectors[part.layer]):
        yield blocks.row(
            caption("Its tokens and its attention are not computed yet."), Button("Compute them", "look_closer")
        )
    else:
        raised, suppressed = promoted(detail, part.layer, part.head)
        yield token_list("Promotes", raised)
        yield token_list("Suppresses", suppressed)
        if not is_mlp:
            yield from _attention(detail, part)
    cell = Cell(
        site="mlp" if is_mlp else "head", layer=part.layer, index=len(found.tokens) - 1 if is_mlp else part.head
    )
    yield blocks.row(
        circuit_button(state, cell),
        None if is_mlp else Button("Open in Attention", "open_attention", part.model_dump(), style="quiet"),
    )


def token_list(title: str, tokens: Sequence[Scored]) -> Block:
    shades = blocks.scaled(np.array([token.value for token in tokens]))
    chips = (
        chip(token.label, 0.7 * shade, hint=f"{token.value:+.2f} logits")
        for token, shade in zip(tokens, shades, strict=True)
    )
    return blocks.box("row tokens", Text(title, "heading"), *chips)


def next_tokens(tokens: Sequence[Scored], title: str = "") -> Block:
    chips = (chip(f"{token.label} {percent(token.value)}", token.value) for token in tokens)
    return blocks.box("row tokens", Text(title, "heading") if title else None, *chips)


def _attention(detail: Attributed, part: Part) -> Iterator[Block]:
    run = detail.run
    layer = detail.run.layers[part.layer]
    if layer not in run.mapped_layers:
        return
    weights = maps.row(layer, part.head, len(run.tokens) - 1)
    key = int(np.abs(weights).argmax())
    share = (
        f"a weight of {weights[key]:+.3g}" if layer.kind == "linear" else f"{percent(weights[key])} of its attention"
    )
    about = About(
        "attention",
        f"Where head {part.layer}.{part.head} looks from the last token",
        "Its attention in the first prompt.",
        "Darker is more weight.",
        float(np.abs(weights).max()),
    )
    name = "Its attention from the last token"
    yield blocks.strip(run.tokens, name, blocks.scaled(weights), numbers={"weight": weights}, about=about)
    yield caption(f"In the first prompt, it gives {share} to {quoted(run.tokens[key])} at position {key}.")
