"""A curve of any length as a few hundred points that hide nothing."""

import math

import numpy as np
import pandas as pd

STRENGTHS = {"none": 0.0, "light": 0.03, "medium": 0.1, "strong": 0.25}  # the share of a curve that a point averages
USUAL = "medium"
MOST_POINTS = 400

_FEWEST_TO_SMOOTH = 20
_LEAST_NOISE = 0.015  # the mean move from one value to the next, as a share of their range


def window(values: np.ndarray, strength: str) -> int:
    """How many values enter a point. A curve with little noise is left alone: a mean would only blur its turns."""
    finite = values[np.isfinite(values)]
    if len(finite) < _FEWEST_TO_SMOOTH or np.abs(np.diff(finite)).mean() <= _LEAST_NOISE * np.ptp(finite):
        return 1
    return 4 * math.ceil(len(values) * STRENGTHS[strength] / 4) + 1


def smoothed(values: np.ndarray, size: int) -> np.ndarray:
    """A centred mean with triangular weights, so that it does not lag. It has a gap where a value is not finite."""
    is_finite = np.isfinite(values)
    line = pd.Series(np.where(is_finite, values, np.nan))
    for _ in range(2):
        line = line.rolling(size // 2 + 1, center=True, min_periods=1).mean()
    return np.where(is_finite, line.to_numpy(), np.nan)


def evenly(count: int, most: int = MOST_POINTS) -> np.ndarray:
    """Places from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def extremes(values: np.ndarray) -> np.ndarray:
    """The places of the lowest and the highest value in each stretch, so that no spike is thinned away."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    finite = np.flatnonzero(np.isfinite(values))
    stretches = pd.Series(values[finite], index=finite).groupby(finite * (MOST_POINTS // 2) // len(values))
    return np.union1d(stretches.idxmin(), stretches.idxmax()).astype(int)


def not_finite(values: np.ndarray) -> np.ndarray:
    """The place of the first NaN or infinity in each stretch that has one."""
    places = np.flatnonzero(~np.isfinite(values))
    return places[np.unique(places * (MOST_POINTS // 4) // max(len(values), 1), return_index=True)[1]]
