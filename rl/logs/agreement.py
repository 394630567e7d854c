"""Whether a trainer's logged advantages are what its logged rewards give."""

from dataclasses import dataclass

import numpy as np

from tokenglass.rl.logs.digest import ESTIMATORS, Weights, advantages, digest, means
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.serving.derived import derived

_MOST_ODD_SHARE = 0.02


@dataclass(frozen=True)
class Agreement:
    estimator: str  # the one that comes closest
    odd_groups: np.ndarray
    compared: int  # groups that have both a reward and a logged advantage
    agrees: bool
    is_flipped: bool  # it would agree with the opposite sign


@derived
def agreement(log: Log, weights: Weights = None) -> Agreement | None:
    if log.advantage is None:
        return None
    is_compared = ~np.isnan(log.advantage) & ~np.isnan(digest(log, weights).group_reward)[log.group]
    compared = len(np.unique(log.group[is_compared]))
    if not compared:
        return None
    logged = np.where(is_compared, log.advantage, np.nan)
    most = _MOST_ODD_SHARE * compared

    def odd_groups(estimator: str, sign: int = 1) -> np.ndarray:
        gaps = np.abs(sign * advantages(log, weights, estimator) - logged)
        return np.unique(log.group[gaps > 0.01 + 0.01 * np.abs(logged)])

    odd = {estimator: odd_groups(estimator) for estimator in ESTIMATORS}
    closest = min(odd, key=lambda estimator: len(odd[estimator]))
    agrees = len(odd[closest]) <= most
    few = min(most, len(odd[closest]) / 10)  # groups without any advantage agree with either sign
    is_flipped = not agrees and any(len(odd_groups(estimator, -1)) <= few for estimator in ESTIMATORS)
    return Agreement(closest, odd[closest], compared, agrees, is_flipped)


@derived
def fitting_weights(log: Log) -> Weights:
    """Weights with which the advantages agree, if any do. Dividing by a spread leaves their common scale open."""
    if log.advantage is None or not log.parts:
        return None
    count = len(log.sizes)
    advantage = np.nan_to_num(log.advantage)
    scores = np.stack([np.nan_to_num(part) for part in log.parts.values()], axis=1)
    centred = scores - np.stack([means(column, log.group, count) for column in scores.T], axis=1)[log.group]
    # In each group the weighted parts must lie along the advantages. What is left beside them is made smallest.
    along = np.stack([np.bincount(log.group, column * advantage, count) for column in centred.T], axis=1)
    slopes = along / np.maximum(np.bincount(log.group, advantage**2, count), 1e-12)[:, None]
    beside = centred - slopes[log.group] * advantage[:, None]
    whole = centred.T @ centred
    values, vectors = np.linalg.eig(np.linalg.pinv(whole) @ (whole - beside.T @ beside))
    direction = vectors[:, values.real.argmax()].real
    summed = centred @ direction
    if not summed @ advantage:
        return None
    for scale in (summed @ advantage / (summed @ summed), np.sign(summed @ advantage) / np.abs(direction).max()):
        weights = tuple((np.round(direction * scale, 3) + 0.0).tolist())
        found = agreement(log, weights)
        if found and found.agrees and (found.estimator != "grpo" or max(map(abs, weights)) == 1):
            return weights
    return None
