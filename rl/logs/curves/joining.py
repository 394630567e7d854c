"""The curves of several files as those of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tokenglass.rl.logs.curves.history import History, before
from tokenglass.rl.logs.metrics import Metric, known_among, with_derived

_ROUNDING = 1e-3  # a console has four digits, or three decimals


def joined(histories: Sequence[History], notes: list[str]) -> History:
    """Files that agree add to each other, and one that starts later has resumed the run. Any other is another run."""
    ordered = sorted(histories, key=lambda its: (not its.has_steps, _start(its), its.is_rounded, -its.last))
    taken = [ordered[0]]
    metrics = dict(ordered[0].metrics)
    for history in ordered[1:]:
        differing, shared = _differences(metrics, history.metrics)
        if taken[0].has_steps and not history.has_steps:
            notes.append(f"{history.name} is left out: it names no steps, and {taken[0].name} does.")
            continue
        if len(differing) and _start(history) > _start(taken[0]):
            notes.append(f"{history.name} resumes the run at step {history.first:,}; its values are shown from there.")
            metrics = before(metrics, history.first)
        elif len(differing) and differing[0] <= np.median(shared):
            notes.append(f"{history.name} is left out: it is of another run than {taken[0].name}.")
            continue
        taken.append(history)
        metrics |= {name: _both(metrics.get(name), metric) for name, metric in history.metrics.items()}
    notes += [note for history in taken for note in history.notes]
    trainers = [history.trainer for history in taken if history.trainer != "table"]
    trainer = "swift" if "swift" in trainers else next(iter(trainers), "table")
    return replace(taken[0], trainer=trainer, metrics=with_derived(metrics), notes=[])


def at_steps(history: History, steps: np.ndarray) -> dict[str, Metric] | None:
    """Counted lines at the steps of the run's replies, if there is one for each: TRL writes both at once."""
    if history.last != len(steps):
        return None
    places = np.concatenate([[0], steps])
    return {name: Metric(places[metric.steps], metric.values) for name, metric in history.metrics.items()}


def _start(history: History) -> int:
    """Of its training, since an evaluation may come before that."""
    known = known_among(history.metrics)
    starts = [int(history.metrics[name].steps[0]) for ours, name in known.items() if ours != "evaluation"]
    return min(starts, default=history.first)


def _differences(ours: Mapping[str, Metric], theirs: Mapping[str, Metric]) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which a metric of both differs, and all the steps that they share."""
    differing = [np.zeros(0, dtype=int)]
    shared = [np.zeros(0, dtype=int)]
    for name in known_among(name for name in ours if name in theirs).values():
        steps, here, there = np.intersect1d(ours[name].steps, theirs[name].steps, return_indices=True)
        is_close = np.isclose(ours[name].values[here], theirs[name].values[there], _ROUNDING, _ROUNDING, equal_nan=True)
        differing.append(steps[~is_close])
        shared.append(steps)
    return np.unique(np.concatenate(differing)), np.unique(np.concatenate(shared))


def _both(kept: Metric | None, added: Metric) -> Metric:
    if kept is None:
        return added
    steps, firsts = np.unique(np.concatenate([kept.steps, added.steps]), return_index=True)
    return Metric(steps, np.concatenate([kept.values, added.values])[firsts])
