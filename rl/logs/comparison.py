"""How a few runs differ, over the steps that they share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tokenglass.rl.logs.metrics import KNOWN, Metric
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.series import series
from tokenglass.rl.logs.trends import LEAST_STEPS, Estimate, finite, of_consecutive
from tokenglass.rl.logs.wording import capital, figure, interval, listed, share, span, style_for

# The curves that may be named after the reward.
_OTHERS = {
    "evaluation": "the evaluation reward",
    "length": "the mean length",
    "cut_off": "the share cut off",
    "level": "the share of groups with equal rewards",
    "entropy": "entropy",
    "kl": "KL",
    "grad_norm": "the gradient norm",
    "learning_rate": "the learning rate",
}
_LEAST_POINTS = 3  # of each run, for an interval
_LEAST_GAP = 0.2  # of the larger value, for another curve to be named
_LEAST_SHARE_GAP = 0.05


def differences(logs: Sequence[Log]) -> str:
    """Empty for a single run."""
    if len(logs) < 2:
        return ""
    names = _names(logs)
    curves = [{name: finite(curve) for name, curve in series(log, None).known.items()} for log in logs]
    if without := [
        name for name, its in zip(names, curves, strict=True) if not len(getattr(its.get("reward"), "steps", ()))
    ]:
        return f"{listed(without)} {'has' if len(without) == 1 else 'have'} no reward to compare."
    rewards = [its["reward"] for its in curves]
    first = max(curve.steps[0] for curve in rewards)
    last = min(curve.steps[-1] for curve in rewards)
    if first > last:
        return "These runs share no steps."
    # Runs start alike, so they are compared where they have had time to part.
    fewest = min(len(_within(curve, first, last)) for curve in rewards)
    start = first + (last - first) * 2 // 3 + 1 if fewest >= 2 * LEAST_STEPS else first
    shared = span(np.array([first, last]))
    where = (
        f"In {span(np.array([start, last]))}, the last third of those that they share"
        if start > first
        else f"In {shared}, which they share"
    )
    values = [_within(curve, start, last) for curve in rewards]
    if not all(map(len, values)):
        return f"Not every run has a reward in {span(np.array([start, last]))}."
    sentences = [f"{where}, {_of_rewards(names, values)}"]
    if _rewards_differ(logs):
        sentences.append("Their rewards have different parts or weights, so they may not be on one scale.")
    others = sorted(_of_others(logs, names, curves, start, last), reverse=True)[:2]
    if others:
        sentences.append(f"{capital('; '.join(clause for _, clause in others))}.")
    return " ".join(sentences)


def _names(logs: Sequence[Log]) -> list[str]:
    uses = Counter(log.name for log in logs)
    return [f"“{log.name}”" if uses[log.name] == 1 else f"run {at + 1}" for at, log in enumerate(logs)]


def _within(curve: Metric, first: int, last: int) -> np.ndarray:
    return curve.values[(curve.steps >= first) & (curve.steps <= last)]


def _each(names: Sequence[str], figures: Sequence[str]) -> str:
    return listed([f"{value} for {name}" for name, value in zip(names, figures, strict=True)])


def _rewards_differ(logs: Sequence[Log]) -> bool:
    return len({tuple(sorted(log.weights.items())) for log in logs if log.weights}) > 1


def _of_rewards(names: Sequence[str], values: Sequence[np.ndarray]) -> str:
    means = [float(each.mean()) for each in values]
    style = style_for(max(means) - min(means))
    stated = f"the mean reward is {_each(names, [f'{mean:{style}}' for mean in means])}."
    if min(map(len, values)) < _LEAST_POINTS:
        return f"{stated} That is too few steps to tell them apart."
    estimates = [of_consecutive(each) for each in values]
    best, *others = sorted(range(len(means)), key=lambda at: -means[at])
    # The one that is hardest to tell from the best decides.
    rival = min(others, key=lambda at: (estimates[best] - estimates[at]).low)
    gap = estimates[best] - estimates[rival]
    if not gap.value and not gap.margin:
        return f"{stated} {capital(names[best])} and {names[rival]} are level."
    by = f"{gap.value:{style}} ({interval(gap, style)})"
    if gap.sign > 0:
        lead = f"is ahead by {by}" if len(others) == 1 else f"is ahead of all the others, and of {names[rival]} by {by}"
        return f"{stated} {capital(names[best])} {lead}; that counts the noise between steps, not between seeds."
    return f"{stated} The gap between {names[best]} and {names[rival]}, {by}, does not show which is better."


def _of_others(
    logs: Sequence[Log], names: Sequence[str], curves: Sequence[dict[str, Metric]], first: int, last: int
) -> Iterator[tuple[float, str]]:
    """Each curve that clearly differs: by how much, and a clause."""
    for key, called in _OTHERS.items():
        values = [_within(its[key], first, last) for its in curves if key in its]
        if len(values) < len(logs) or min(map(len, values)) < _LEAST_POINTS:
            continue
        unit = ""
        if key == "length":
            unit, *other_units = {"tokens" if series(log, None).known[key].source else log.length_unit for log in logs}
            if other_units:
                continue
        estimates = [of_consecutive(each) for each in values]
        size = max(_clear_gap(one, other, KNOWN[key].is_share) for one, other in combinations(estimates, 2))
        if size >= _LEAST_GAP:
            write = share if KNOWN[key].is_share else figure
            figures = [write(each.value) for each in estimates]
            yield size, f"{called}{f' in {unit}' if unit else ''} is {_each(names, figures)}"


def _clear_gap(one: Estimate, other: Estimate, is_share: bool) -> float:
    """As a part of the larger; 0 where it could be noise."""
    gap = one - other
    if not gap.sign or (is_share and abs(gap.value) < _LEAST_SHARE_GAP):
        return 0.0
    return abs(gap.value) / max(abs(one.value), abs(other.value))
