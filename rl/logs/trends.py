"""Means of noisy curves with their errors, where one step is much like the next."""

from dataclasses import dataclass

import numpy as np

from tokenglass.rl.logs.metrics import Metric

LEAST_STEPS = 6  # to speak of a trend
_BATCHES = 5
_MOST_CORRELATION = 0.9
# Student's t for a 95% interval, by its degrees of freedom. Between them it is nearly straight in their inverse.
_T = {np.inf: 1.960, 30: 2.042, 15: 2.131, 10: 2.228, 7: 2.365, 5: 2.571, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}


@dataclass(frozen=True)
class Estimate:
    value: float
    variance: float
    freedom: float

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        quantile = np.interp(1 / self.freedom, [1 / freedom for freedom in _T], list(_T.values()))
        return float(quantile * np.sqrt(self.variance))

    @property
    def low(self) -> float:
        return self.value - self.margin

    @property
    def high(self) -> float:
        return self.value + self.margin

    @property
    def sign(self) -> int:
        """0 where the interval does not decide."""
        return (self.low > 0) - (self.high < 0)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Welch's."""
        variance = self.variance + other.variance
        shares = sum((each.variance / variance) ** 2 / each.freedom for each in (self, other)) if variance else 1.0
        gap = 0.0 if np.isclose(self.value, other.value, rtol=1e-6, atol=0) else self.value - other.value
        return Estimate(gap, variance, 1 / shares)


def of_independent(values: np.ndarray) -> Estimate:
    """The mean of two or more."""
    return Estimate(float(values.mean()), float(values.var(ddof=1) / len(values)), len(values) - 1)


def of_consecutive(values: np.ndarray) -> Estimate:
    """The mean of two or more steps, with the larger of two errors: by batch means, and by lag-1 autocorrelation."""
    batches = of_independent(batch_means(values, _BATCHES))
    variance = batches.variance
    if len(values) > _BATCHES:
        place = np.arange(len(values)) - (len(values) - 1) / 2
        centred = values - values.mean()
        rest = centred - place * (place @ centred) / (place @ place)
        squares = float(rest @ rest)
        measured = float(rest[1:] @ rest[:-1]) / squares if squares else 0.0
        # A short stretch with its line taken out looks less correlated than it is.
        correlation = min(max(measured + (2 + 4 * measured) / len(values), 0.0), _MOST_CORRELATION)
        variance = max(variance, squares / (len(values) - 2) / len(values) * (1 + correlation) / (1 - correlation))
    return Estimate(float(values.mean()), variance, batches.freedom)


def batch_means(values: np.ndarray, most: int) -> np.ndarray:
    return np.array([batch.mean() for batch in np.array_split(values, min(most, len(values)))])


def third_of(count: int) -> int:
    return max(1, count // 3)


@dataclass(frozen=True)
class Change:
    before: Estimate
    after: Estimate

    @property
    def gap(self) -> Estimate:
        return self.after - self.before


def by_thirds(values: np.ndarray) -> Change:
    """From the first third of at least `LEAST_STEPS` values to the last."""
    size = third_of(len(values))
    return Change(of_consecutive(values[:size]), of_consecutive(values[-size:]))


def finite(curve: Metric) -> Metric:
    kept = np.isfinite(curve.values)
    return Metric(curve.steps[kept], curve.values[kept])


def ends(values: np.ndarray) -> tuple[float, float]:
    """Where a curve began and where it ended, as medians. The start is short, since much can happen in ten steps."""
    return float(np.median(values[:3])), float(np.median(values[-max(3, len(values) // 10) :]))


def settles_below(values: np.ndarray, level: float) -> int:
    """The place from which the values are under `level` on the whole."""
    return min(int(np.argmax(np.append(0, np.cumsum(np.sign(values - level))))), len(values) - 1)
