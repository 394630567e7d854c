"""The sentences about a sweep or a circuit."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenglass.runtime.causes.patching import uses_corrupt
from tokenglass.runtime.causes.records import Circuit, Sweep
from tokenglass.runtime.causes.requests import HEAD_SITES
from tokenglass.ui.framework import blocks
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.causes.metrics import METRICS
from tokenglass.ui.tabs.model_grid import ranked

Patched = Sweep | Circuit
HEAD_ROWS = ("output", "query", "key", "value")  # of a sweep of one head
_BLOCKS = {"residual": "the residual stream before", "attention": "the attention of", "mlp": "the MLP of"}


def _gap(found: Patched) -> float | None:
    """What the effects are shares of. None where they are in logits."""
    return found.clean - found.corrupt if uses_corrupt(found.kind) and found.corrupt is not None else None


def _error(found: Patched) -> float:
    """In the unit of the effects."""
    return found.error / abs(_gap(found) or 1)


def _least(found: Patched) -> str:
    least = certainty.least(_error(found))
    return (
        f"{blocks.percent(least)} of the gap"
        if uses_corrupt(found.kind)
        else f"{least:.2g} {METRICS[found.metric].unit}"
    )


def _is_backwards(found: Patched) -> bool:
    return (_gap(found) or 0) < 0


def _sign(sweep: Sweep) -> int:
    """Of the effects that close the gap, or that lower the logit difference."""
    return 1 if sweep.kind == "denoise" else -1


def effect_in_words(found: Patched, effect: float) -> str:
    """What a patch does, as a predicate."""
    metric = METRICS[found.metric].name
    if abs(effect) < certainty.least(_error(found)):
        return f"moves the {metric} by less than {_least(found)}, which is too small to tell"
    if not uses_corrupt(found.kind):
        return f"{'lowers' if effect < 0 else 'raises'} the {metric} by {abs(effect):.2f}"
    share = blocks.percent(abs(effect))
    if (effect > 0) != (found.kind == "denoise"):
        return f"widens the gap by {share}"
    return f"{'restores' if found.kind == 'denoise' else 'takes away'} {share} of the gap"


def gap_warning(found: Patched) -> str:
    if not _is_backwards(found):
        return ""
    return (
        f"The gap runs backwards: the second prompt favours the right token more than the first does, at "
        f"{found.corrupt:+.2f} against {found.clean:+.2f} {METRICS[found.metric].unit}. So what carries this gap works "
        "for the wrong token. You may have meant the two tokens the other way round."
    )


def about_the_gap(found: Patched) -> str:
    metric = METRICS[found.metric]
    if found.corrupt is None or not uses_corrupt(found.kind):
        return certainty.rounding(found.error, metric.unit)
    sentence = (
        f" The gap lies between the second prompt's {metric.name}, {found.corrupt:+.2f}, and the first's, "
        f"{found.clean:+.2f}."
    )
    if min(found.clean, found.corrupt) > found.error:
        sentence += " The right token leads in both prompts."
    elif max(found.clean, found.corrupt) < -found.error:
        sentence += " The wrong token leads in both prompts."
    if rounding := certainty.rounding(found.error, metric.unit):
        sentence += f"{rounding} That is {blocks.percent(_error(found))} of the gap."
    return sentence


def named(sweep: Sweep, layer: int, index: int) -> str:
    if sweep.head:
        return f"the {HEAD_ROWS[layer]} of head {sweep.head[0]}.{sweep.head[1]} at {token_at(sweep.tokens, index)}"
    if sweep.site in HEAD_SITES:
        return f"head {layer}.{index}" if sweep.site == "head" else f"the {sweep.site} of head {layer}.{index}"
    return f"{_BLOCKS[sweep.site]} layer {layer} at {token_at(sweep.tokens, index)}"


def token_at(tokens: Sequence[str], position: int) -> str:
    place = "the last token" if position == len(tokens) - 1 else f"position {position}"
    return f"“{tokens[position]}” ({place})"


def carrying(sweep: Sweep) -> list[tuple[float, int, int]]:
    """The cells that carry the gap, or work for the right token, by more than rounding. The strongest is first."""
    least = certainty.least(_error(sweep))
    cells = [cell for cell in ranked(sweep.effect) if _sign(sweep) * cell[0] >= least]
    return sorted(cells, key=lambda cell: (-abs(cell[0]), *cell[1:]))


def verdict(sweep: Sweep) -> str:
    sentence = _finding(sweep)
    if len(sweep.effect) < sweep.layers:
        return f"In the first {len(sweep.effect)} of {sweep.layers} {'rows' if sweep.head else 'layers'}, {sentence}"
    return f"Estimated: {sentence}" if sweep.method == "gradient" else sentence[0].upper() + sentence[1:]


def _finding(sweep: Sweep) -> str:
    cells = carrying(sweep)
    if not cells:
        return _nothing_carries(sweep)
    if sweep.site == "residual" and uses_corrupt(sweep.kind):
        return _way(sweep)
    (effect, layer, index), *others = cells
    sentence = f"patching {named(sweep, layer, index)} {effect_in_words(sweep, effect)}."
    if tie := certainty.tie([(value, named(sweep, *place)) for value, *place in cells], _error(sweep)):
        return sentence + tie
    if others and sweep.site in HEAD_SITES and not sweep.head:
        size = blocks.percent if uses_corrupt(sweep.kind) else "{:.2f}".format
        following = [f"{layer}.{head} ({size(abs(value))})" for value, layer, head in others[:3]]
        sentence += f" Next: {blocks.listed(following)}."
    return sentence


def _nothing_carries(sweep: Sweep) -> str:
    effect, layer, index = max(ranked(sweep.effect), key=lambda cell: abs(cell[0]))
    metric = METRICS[sweep.metric].name
    if abs(effect) < certainty.least(_error(sweep)):
        return f"no single patch moves the {metric} by {_least(sweep)}, so the effect is too small to locate."
    does = "narrows the gap" if uses_corrupt(sweep.kind) else f"lowers the {metric}"
    patching = f"Patching {named(sweep, layer, index)} {effect_in_words(sweep, effect)}."
    return f"no single patch {does} by {_least(sweep)}. {patching}"


@dataclass
class _Stretch:
    """Layers in a row, and the positions that are strongest in every one of them. None are, where all are too small."""

    first: int
    last: int
    positions: set[int]


def _stretches(sweep: Sweep) -> list[_Stretch]:
    """A position keeps its lead until another passes it by more than rounding, so that noise makes no moves."""
    error = _error(sweep)
    found: list[_Stretch] = []
    for layer, row in enumerate(sweep.effect):
        sizes = [_sign(sweep) * effect for effect in row]
        bar = max(max(sizes) - error, certainty.least(error))
        leading = {at for at, size in enumerate(sizes) if size >= bar}
        if found and (leading & found[-1].positions or leading == found[-1].positions):
            found[-1].last = layer
            found[-1].positions &= leading
        else:
            found.append(_Stretch(layer, layer, leading))
    return found


def _way(sweep: Sweep) -> str:
    steps = []
    for stretch in _stretches(sweep):
        layers = (
            f"layer {stretch.first}" if stretch.first == stretch.last else f"layers {stretch.first} to {stretch.last}"
        )
        tokens = [token_at(sweep.tokens, position) for position in sorted(stretch.positions)]
        place = (
            certainty.some(tokens) + (" alike" if len(tokens) > 1 else "") if tokens else "no token that can be told"
        )
        steps.append(f"at {place} before {layers}")
    does = "restores" if sweep.kind == "denoise" else "takes away"
    return f"patching {does} the most {', then '.join(steps)}."
