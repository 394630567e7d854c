"""A log summed up by group and by step, under a choice of weights and of advantages."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tokenglass.rl.logs.record import Log
from tokenglass.runtime.serving.derived import derived

KINDS = ("mixed", "all_high", "all_low")
MIXED, ALL_HIGH, ALL_LOW = range(3)
ESTIMATORS = {
    "grpo": "GRPO: ÷ the group's spread",
    "dr_grpo": "Dr. GRPO: no division",
    "rloo": "RLOO: against the others' mean",
    "batch": "÷ the whole step's spread",
}

Weights = tuple[float, ...] | None  # for each part; None takes the log's total, or its own weights


@dataclass(frozen=True)
class Digest:
    weights: Weights
    reward: np.ndarray  # of each rollout; NaN where it has none
    group_reward: np.ndarray
    group_spread: np.ndarray  # highest less lowest
    kind: np.ndarray  # of each group, as its place in `KINDS`
    # For each step:
    step_reward: np.ndarray
    counts: np.ndarray  # [steps, kinds]
    length: np.ndarray
    parts: Mapping[str, np.ndarray]
    checks: Mapping[str, np.ndarray]


def means(values: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """The mean of each owner's values, leaving out NaN."""
    known = ~np.isnan(values)
    sums = np.bincount(owner[known], values[known], count)
    counts = np.bincount(owner[known], minlength=count)
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def by_step(log: Log, values: np.ndarray) -> np.ndarray:
    return means(values, log.step_place[log.group], len(log.steps))


def mean_of(values: np.ndarray) -> float:
    """NaN if none is known."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return float(np.nanmean(values))


def weighted(columns: Mapping[str, np.ndarray], weights: tuple[float, ...]) -> np.ndarray:
    """As `rewards.parts.total`, for whole columns."""
    scores = np.stack(list(columns.values()), axis=1)
    return np.where(np.isnan(scores).all(axis=1), np.nan, np.nan_to_num(scores) @ np.array(weights))


@derived
def digest(log: Log, weights: Weights = None) -> Digest:
    if weights is None and log.total is not None:
        reward = log.total
    else:
        reward = weighted(log.parts, weights or tuple(log.weights.values()))
    group_reward = means(reward, log.group, len(log.sizes))
    spread = np.zeros(len(log.sizes))
    kind = np.full(len(log.sizes), ALL_LOW)
    if not np.isnan(reward).all():
        spread = np.nan_to_num(np.fmax.reduceat(reward, log.starts[:-1]) - np.fmin.reduceat(reward, log.starts[:-1]))
        lowest = np.nanmin(reward)
        highest = np.nanmax(reward)
        middle = (lowest + highest) / 2 if highest > lowest else 0.5  # with no range, rewards are taken to be 0 to 1
        kind = np.where(spread > 1e-9, MIXED, np.where(group_reward > middle, ALL_HIGH, ALL_LOW))
    counts = np.bincount(log.step_place * len(KINDS) + kind, minlength=len(log.steps) * len(KINDS))
    return Digest(
        weights=weights,
        reward=reward,
        group_reward=group_reward,
        group_spread=spread,
        kind=kind,
        step_reward=by_step(log, reward),
        counts=counts.reshape(-1, len(KINDS)),
        length=by_step(log, log.length),
        parts={name: by_step(log, values) for name, values in log.parts.items()},
        checks={name: by_step(log, values) for name, values in log.checks.items()},
    )


def _spread(centred: np.ndarray, scored: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """For each rollout, its owner's standard deviation with TRL's epsilon."""
    variance = np.bincount(owner, centred**2) / np.maximum(np.bincount(owner, scored) - 1, 1)
    return np.sqrt(variance)[owner] + 1e-4


@derived
def advantages(log: Log, weights: Weights = None, estimator: str = "grpo") -> np.ndarray:
    """As `advantages.group_advantages`, for groups of any sizes and without torch."""
    summed = digest(log, weights)
    scored = ~np.isnan(summed.reward)
    differs = scored & (summed.group_spread[log.group] > 0)  # equal rewards give exact zeros, however their mean rounds
    centred = np.where(differs, summed.reward - summed.group_reward[log.group], 0.0)
    if estimator == "grpo":
        return centred / _spread(centred, scored, log.group)
    if estimator == "rloo":
        count = np.bincount(log.group, scored)[log.group]
        return centred * count / np.maximum(count - 1, 1)
    if estimator == "batch":
        step = log.step_place[log.group]
        return centred / _spread(np.nan_to_num(summed.reward - summed.step_reward[step]), scored, step)
    return centred


def usual_estimator(log: Log) -> str:
    return (
        "dr_grpo"
        if log.run and log.run.recipe.get("normalize") is False and log.run.recipe.get("algorithm") == "grpo"
        else "grpo"
    )
