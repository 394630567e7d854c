"""Finds a stretch in which a noisy curve is well under what it had reached."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tokenglass.rl.logs.trends import LEAST_STEPS

_NARROWEST = 3
_FEW = 10  # steps
_MOST_CORRELATION = 0.8
_LEAST_LASTING = 0.15  # of the curve's size
_LEAST_PASSING = 0.4


@dataclass(frozen=True)
class Fall:
    """Its stretches are places in the curve."""

    before: slice
    during: slice
    lasts: bool


class _Candidate(NamedTuple):
    clearness: float  # the drop, over what noise could give
    high: slice
    low: slice


def clearest_fall(values: np.ndarray) -> Fall | None:
    """One that lasts comes before any that passed."""
    if len(values) < LEAST_STEPS:
        return None
    falls = []
    for candidate in sorted(_candidates(values), key=lambda each: -each.clearness):
        fall = _extent(values, candidate)
        before = values[fall.before].mean()
        during = values[fall.during].mean()
        size = max(abs(before), abs(during), before - values[: fall.before.stop][:10].mean())
        if before - during >= (_LEAST_LASTING if fall.lasts else _LEAST_PASSING) * size > 0:
            falls.append(fall)
    return max(falls, key=lambda fall: fall.lasts, default=None)


def _candidates(values: np.ndarray) -> Iterator[_Candidate]:
    """Windows of growing width against the best before them: the clearest anywhere, and the one at the end."""
    widths = [_NARROWEST]
    while 1.6 * widths[-1] <= len(values) / 2:
        widths.append(round(1.6 * widths[-1]))
    noise = _noise(values)
    windows = {width: _windows(values, width, *noise) for width in widths}
    for at, width in enumerate(widths):
        means, reach = windows[width]
        for earlier in widths[max(0, at - 2) : at + 3 : 2] if at else widths[:3]:
            if earlier + width > len(values):
                continue
            highs, high_reach = (each[: len(means) - earlier] for each in windows[earlier])
            surely = highs - high_reach
            room = np.maximum.accumulate(surely) - (means + reach)[earlier:]
            for place in sorted({int(room.argmax()), len(room) - 1}):
                best = int(surely[: place + 1].argmax())
                start = place + earlier
                if room[place] > 0:
                    clearness = room[place] / (high_reach[best] + reach[start] + 1e-12)
                    yield _Candidate(clearness, slice(best, best + earlier), slice(start, start + width))


def _noise(values: np.ndarray) -> tuple[float, float]:
    """Its variance and its lag-1 correlation, from how far the curve moves in one step and in two."""
    one, two = (_usual_move(values, lag) for lag in (1, 2))
    correlation = float(np.clip(two / one - 1, 0, _MOST_CORRELATION)) if one else 0.0
    return one / 2 / (1 - correlation), correlation


def _usual_move(values: np.ndarray, lag: int) -> float:
    """The mean square. The way down and the way up are no noise, so the largest are left out if they stand apart."""
    squares = np.sort((values[lag:] - values[:-lag]) ** 2)
    others = squares[: -min(2, len(values) // 6) * lag]
    return float(squares[squares <= max(others[-1], 12 * others.mean())].mean())


def _windows(values: np.ndarray, width: int, variance: float, correlation: float) -> tuple[np.ndarray, np.ndarray]:
    """Each window's mean, and how far noise could take the most extreme of so many."""
    rolling = pd.Series(values).rolling(width)
    means = rolling.mean().to_numpy()[width - 1 :]
    lags = np.arange(1, min(width, 100))
    error = np.sqrt(variance / width * (1 + 2 * ((1 - lags / width) * correlation**lags).sum()))
    if len(values) >= 8 * width:  # noise that lasts for several steps shows between whole windows
        error = max(error, np.median(np.abs(means[width:] - means[:-width])) / 0.954)
    errors = np.maximum(error, rolling.std().to_numpy()[width - 1 :] / np.sqrt(width))
    reach = np.sqrt(2 * np.log(len(values) / width)) + 0.75
    # The noise is itself only an estimate, and a poor one from few steps or correlated ones.
    return means, errors * reach * (1 + _FEW / len(values) + correlation / 2)


def _extent(values: np.ndarray, candidate: _Candidate) -> Fall:
    """The low window, stretched as far as the curve stays nearer to it than to the high one."""
    _, high, low = candidate
    middle = (values[high].mean() + values[low].mean()) / 2
    above = np.append(0, np.cumsum(values - middle))
    start = high.stop + int(above[high.stop : low.stop].argmax())
    stop = start + 1 + int(above[start + 1 :].argmin())
    lasts = len(values) - stop < 2
    return Fall(high, slice(start, len(values) if lasts else stop), lasts)
