"""Whether a trainer's logged advantages are what its logged rewards give."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tokenglass.rl.logs.digest import ESTIMATORS, Weights, advantages, digest, means, weighted
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.serving.derived import derived

_MOST_ODD_SHARE = 0.02
_MOST_REVERSED_SHARE = 0.1
_PART_BY_PART = "each part ÷ its spread in the group, then summed"  # TRL's normalize_then_sum


@dataclass(frozen=True)
class Agreement:
    estimator: str  # the one of `ESTIMATORS` that comes closest
    formula: str  # in words: that one, or another that agrees
    odd_groups: np.ndarray
    compared: int  # groups that have both a reward and a logged advantage
    agrees: bool
    is_flipped: bool  # it would agree with the opposite sign
    reversed_groups: np.ndarray  # in which a rollout that is better in every part has the lower advantage

    @property
    def is_unknown_formula(self) -> bool:
        """No formula here gives them, but they favour the better rollouts, so the trainer is not to blame."""
        is_in_order = len(self.reversed_groups) <= _MOST_REVERSED_SHARE * self.compared
        return not self.agrees and not self.is_flipped and is_in_order


@derived
def agreement(log: Log, weights: Weights = None) -> Agreement | None:
    if log.advantage is None or log.is_thinned:
        return None
    is_compared = ~np.isnan(log.advantage) & ~np.isnan(digest(log, weights).group_reward)[log.group]
    compared = len(np.unique(log.group[is_compared]))
    if not compared:
        return None
    logged = np.where(is_compared, log.advantage, np.nan)
    most = _MOST_ODD_SHARE * compared

    def odd_groups(expected: np.ndarray) -> np.ndarray:
        return np.unique(log.group[np.abs(expected - logged) > 0.01 + 0.01 * np.abs(logged)])

    expected = {estimator: advantages(log, weights, estimator) for estimator in ESTIMATORS}
    odd = {estimator: odd_groups(values) for estimator, values in expected.items()}
    closest = min(odd, key=lambda estimator: len(odd[estimator]))
    none = np.zeros(0, dtype=int)
    if len(odd[closest]) <= most:
        return Agreement(closest, ESTIMATORS[closest], odd[closest], compared, True, False, none)
    if log.parts and len(apart := odd_groups(_part_by_part(log, weights or tuple(log.weights.values())))) <= most:
        return Agreement(closest, _PART_BY_PART, apart, compared, True, False, none)
    few = min(most, len(odd[closest]) / 10)  # groups without any advantage agree with either sign
    is_flipped = any(len(odd_groups(-values)) <= few for values in expected.values())
    reversed_groups = _reversed_groups(log, weights, logged)
    return Agreement(closest, ESTIMATORS[closest], odd[closest], compared, False, is_flipped, reversed_groups)


def _standardised(values: np.ndarray, owner: np.ndarray) -> np.ndarray:
    count = np.bincount(owner, ~np.isnan(values))
    centred = values - means(values, owner, len(count))[owner]
    spread = np.sqrt(np.bincount(owner, np.nan_to_num(centred) ** 2) / np.maximum(count - 1, 1))
    return centred / (spread[owner] + 1e-4)


def _standard_parts(log: Log) -> dict[str, np.ndarray]:
    return {name: _standardised(values, log.group) for name, values in log.parts.items()}


def _part_by_part(log: Log, weights: tuple[float, ...]) -> np.ndarray:
    return np.nan_to_num(_standardised(weighted(_standard_parts(log), weights), log.step_place[log.group]))


def _reversed_groups(log: Log, weights: Weights, logged: np.ndarray) -> np.ndarray:
    """Each rollout is compared with the one that has the next higher advantage."""
    if weights is None and log.total is not None:
        scores = log.total[:, None]
    else:
        scores = np.stack(list(log.parts.values()), axis=1) * (weights or tuple(log.weights.values()))
    order = np.lexsort((logged, log.group))
    gains = np.nan_to_num(np.diff(scores[order], axis=0))
    is_worse = (gains <= 0).all(axis=1) & (gains < -1e-6).any(axis=1)
    is_favoured = (np.diff(logged[order]) > 0.01) & (np.diff(log.group) == 0)
    return np.unique(log.group[1:][is_worse & is_favoured])


@derived
def fitting_weights(log: Log) -> Weights:
    """Weights with which the advantages agree, if any do. Dividing by a spread leaves their common scale open."""
    if log.advantage is None or not log.parts or log.is_thinned:
        return None
    advantage = np.nan_to_num(log.advantage)
    for parts, owner in ((log.parts, log.group), (_standard_parts(log), log.step_place[log.group])):
        for weights in _candidates(log, np.stack(list(parts.values()), axis=1), advantage, owner):
            found = agreement(log, weights)
            is_scale_open = found and found.formula in (ESTIMATORS["grpo"], _PART_BY_PART)
            if found and found.agrees and (not is_scale_open or max(map(abs, weights)) == 1):
                return weights
    return None


def _candidates(log: Log, scores: np.ndarray, advantage: np.ndarray, owner: np.ndarray) -> Iterator[tuple[float, ...]]:
    """`owner` numbers the sets of rollouts that are divided by one spread."""
    scores = np.nan_to_num(scores)
    centred = scores - np.stack([means(column, log.group, len(log.sizes)) for column in scores.T], axis=1)[log.group]
    # In each set the weighted parts must lie along the advantages. What is left beside them is made smallest.
    along = np.stack([np.bincount(owner, column * advantage) for column in centred.T], axis=1)
    slopes = along / np.maximum(np.bincount(owner, advantage**2), 1e-12)[:, None]
    beside = centred - slopes[owner] * advantage[:, None]
    whole = centred.T @ centred
    values, vectors = np.linalg.eig(np.linalg.pinv(whole) @ (whole - beside.T @ beside))
    direction = vectors[:, values.real.argmax()].real
    summed = centred @ direction
    if summed @ advantage:
        for scale in (summed @ advantage / (summed @ summed), np.sign(summed @ advantage) / np.abs(direction).max()):
            yield tuple((np.round(direction * scale, 3) + 0.0).tolist())
