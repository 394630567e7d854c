"""Steps whose files are not what they seem.

TRL keeps its latest replies in one buffer, and writes that under the step's number whenever it logs. So a batch that is
trained on twice is written twice, and an evaluation writes over its step's file.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tokenglass.rl.logs.record import Log

_BUFFERING = ("trl", "swift")
_LEAST_EVALUATIONS = 3  # to be told by their prompts alone


def set_apart(log: Log) -> Log:
    """It can be asked again once the trainer's metrics are joined, which say for certain when it evaluated."""
    if log.format not in _BUFFERING or not log.has_rollouts:
        return log
    if len(repeats := _repeats(log)):
        note = (
            f"The replies of {_named(repeats)} are those of the step before, as when a batch serves several steps "
            "(num_iterations, steps_per_generation). Each batch is counted once."
        )
        log = _without(log, repeats, note)
    is_known = "eval_reward" in log.metrics and log.format == "trl"
    evaluated = np.intersect1d(log.metrics["eval_reward"].steps, log.steps) if is_known else _seeming_evaluations(log)
    if len(evaluated) == len(log.steps):
        note = (
            "The trainer evaluated at every step whose replies it logged, and an evaluation writes over them. "
            "So the last replies of each step, or all of them, are the evaluation's."
        )
        return replace(log, notes=tuple(dict.fromkeys([*log.notes, note])))
    if len(evaluated):
        how = "an evaluation wrote over them" if is_known else "they end in the same prompt, as an evaluation's do"
        return _without(log, evaluated, f"The replies of {_named(evaluated)} are set apart: {how}.")
    return log


def _repeats(log: Log) -> np.ndarray:
    bounds = np.append(log.starts[np.searchsorted(log.group_step, log.steps)], log.starts[-1])
    found = []
    for step, before, start, stop in zip(log.steps[1:], bounds, bounds[1:], bounds[2:], strict=False):
        if np.array_equal(log.length[before:start], log.length[start:stop]):
            replies = log.replies.iloc[start:stop].tolist()
            # A model that has collapsed does write the same again.
            is_varied = len(set(replies)) > len(set(log.group[start:stop].tolist())) + 1
            if is_varied and replies == log.replies.iloc[before:start].tolist():
                found.append(step)
    return np.array(found, dtype=int)


def _seeming_evaluations(log: Log) -> np.ndarray:
    """Steps at a fixed interval that end in the same group, which no other step has."""
    kinds = pd.factorize(log.prompts)[0] * (int(log.sizes.max()) + 1) + log.sizes
    lasts = np.searchsorted(log.group_step, log.steps, side="right") - 1
    values, counts = np.unique(kinds[lasts], return_counts=True)
    for kind in values[np.argsort(-counts, kind="stable")][:3]:
        is_among = kinds[lasts] == kind
        steps = log.steps[is_among]
        elsewhere = ~np.isin(log.group_step, steps)
        if len(steps) < 2 or is_among.all() or (kinds[elsewhere] == kind).any():
            continue
        is_due = log.steps % steps[steps > 0][0] == 0
        # The run's start and its end are evaluated or not, whatever the interval.
        if (is_due != is_among)[log.steps > 0][:-1].any():
            continue
        has_own_size = log.sizes[lasts[is_among][0]] not in log.sizes[elsewhere]
        earlier = kinds[lasts][np.flatnonzero(is_among[1:])]  # alike too, if the training set is not shuffled
        if has_own_size or (len(steps) >= _LEAST_EVALUATIONS and len(set(earlier.tolist())) > 1):
            return steps
    return log.steps[:0]


def _named(steps: np.ndarray) -> str:
    *first, last = (str(step) for step in steps)
    if len(first) > 3:
        return f"{len(steps):,} steps ({', '.join(first[:3])} … {last})"
    return f"steps {', '.join(first)} and {last}" if first else f"step {last}"


def _without(log: Log, steps: np.ndarray, note: str) -> Log:
    groups = ~np.isin(log.group_step, steps)
    rows = groups[log.group]

    def kept(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[rows]

    def each_kept(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in columns.items()}

    return replace(
        log,
        group_step=log.group_step[groups],
        starts=np.cumsum([0, *log.sizes[groups]]),
        prompts=log.prompts[groups].reset_index(drop=True),
        answers=log.answers[groups].reset_index(drop=True),
        replies=log.replies[rows].reset_index(drop=True),
        tokens=None if log.tokens is None else log.tokens[rows].reset_index(drop=True),
        length=log.length[rows],
        parts=each_kept(log.parts),
        checks=each_kept(log.checks),
        others=each_kept(log.others),
        total=kept(log.total),
        advantage=kept(log.advantage),
        ended=kept(log.ended),
        notes=(*log.notes, note),
    )
