"""A curve of any length as a few hundred points that hide nothing."""

import math

import numpy as np
import pandas as pd

STRENGTHS = {"none": 0.0, "light": 0.03, "medium": 0.1, "strong": 0.25}  # the share of a curve that a point averages
USUAL = "medium"
MOST_POINTS = 400

_FEWEST_TO_SMOOTH = 20


def window(count: int, strength: str) -> int:
    """How many values enter a point: its own, and as many on each side."""
    return 1 if count < _FEWEST_TO_SMOOTH else 4 * math.ceil(count * STRENGTHS[strength] / 4) + 1


def smoothed(values: np.ndarray, strength: str) -> np.ndarray:
    """A centred mean with triangular weights, so that it does not lag. It has a gap where a value is not finite."""
    is_finite = np.isfinite(values)
    line = pd.Series(np.where(is_finite, values, np.nan))
    half = window(len(values), strength) // 2 + 1
    for _ in range(2):
        line = line.rolling(half, center=True, min_periods=1).mean()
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
