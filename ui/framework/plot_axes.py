"""The range and the ticks of a Plotly axis, for a plot that is drawn without Plotly."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenglass.ui.framework.figures import values_of

Spec = Mapping[str, Any]


@dataclass(frozen=True)
class Axis:
    """From `low` to `high` in the data, or in its logarithm, and from `start` to `end` in the drawing."""

    spec: Spec
    low: float = 0
    high: float = 1
    start: float = 0
    end: float = 1

    @property
    def is_log(self) -> bool:
        return self.spec.get("type") == "log"

    @property
    def title(self) -> str:
        return self.spec.get("title", {}).get("text", "")

    def at(self, values: Any) -> Any:
        """Of a number or an array. What is missing becomes NaN."""
        places = np.asarray(values, dtype=float)
        if self.is_log:
            places = np.log10(np.maximum(places, 1e-300))
        return (self.start + (places - self.low) / (self.high - self.low) * (self.end - self.start))[()]

    def holds(self, place: float) -> bool:
        return min(self.start, self.end) - 1e-6 <= place <= max(self.start, self.end) + 1e-6

    def clamped(self, values: Sequence[float]) -> list[float]:
        return np.clip(self.at(values), min(self.start, self.end), max(self.start, self.end)).tolist()

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Places and labels. There are about `most`, unless the axis names its own."""
        if self.spec.get("showticklabels") is False or self.spec.get("visible") is False:
            return []
        values = self.spec["tickvals"] if "tickvals" in self.spec else self._round_values(max(most, 2))
        labels = self.spec.get("ticktext") or map(self._label, values)
        named = ((float(self.at(value)), label) for value, label in zip(values, labels, strict=True))
        return [(place, label) for place, label in named if self.holds(place)]

    def _label(self, value: float) -> str:
        return f"{100 * value:zg}%" if self.spec.get("tickformat", "").endswith("%") else f"{value:z,.7g}"

    def _round_values(self, most: int) -> list[float]:
        low, high = sorted((self.low, self.high))
        if not self.is_log:
            return _multiples(low, high, most, self.spec.get("dtick") or 0)
        if high - low < 0.7:
            return _multiples(10**low, 10**high, most, int(self.spec.get("dtick") == 1))
        step = math.ceil((high - low) / max(most, 4))
        powers = range(step * math.floor(low / step), math.ceil(high) + 1, step)
        factors = (1, 2, 5) if 2 * (high - low) <= max(most, 3) else (1,)
        return [factor * 10.0**power for power in powers for factor in factors]


def _multiples(low: float, high: float, most: int, least_step: float) -> list[float]:
    rough = (high - low) / most
    power = 10.0 ** math.floor(math.log10(rough))
    step = max(next(power * each for each in (1, 2, 5, 10, 20) if power * each >= rough), least_step)
    return [step * at for at in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def fitted(spec: Spec, traces: Sequence[Spec], along: str, start: float, end: float) -> Axis:
    """The axis that shows these traces whole, unless it has a range of its own."""
    if "range" in spec and spec["range"][0] != spec["range"][1]:
        return Axis(spec, spec["range"][0], spec["range"][1], start, end)
    values = np.concatenate([np.zeros(0), *(extent(trace, along) for trace in traces)])
    values = values[np.isfinite(values)]
    if spec.get("type") == "log":
        values = np.log10(values[values > 0])
    elif spec.get("rangemode") == "tozero":
        values = np.append(values, 0)
    low = float(values.min()) if len(values) else 0
    high = float(values.max()) if len(values) else 1
    room = 0.05 * (high - low) or 0.1 * abs(high) or 0.5
    if any(trace["type"] == "heatmap" for trace in traces):
        room = 0
    if spec.get("autorange") == "reversed":
        return Axis(spec, high + room, low - room, start, end)
    starts_at_zero = low == 0 and spec.get("rangemode") in ("tozero", "nonnegative")
    return Axis(spec, 0 if starts_at_zero else low - room, high + room, start, end)


def extent(trace: Spec, along: str) -> np.ndarray:
    """Values among which are the trace's least and greatest on the axis "x" or "y"."""
    if trace["type"] == "heatmap":
        size = trace.get(f"d{along}", 1)
        first = trace.get(f"{along}0", 0) - size / 2
        return np.array([first, first + size * values_of(trace).shape["yx".index(along)]])
    if trace["type"] == "bar":
        return np.ravel(bar_edges(trace, along))
    values = np.array(trace[along], dtype=float)
    errors = np.array(trace.get(f"error_{along}", {}).get("array", 0), dtype=float)
    return np.concatenate([values, values - errors, values + errors])


def bar_edges(trace: Spec, along: str) -> np.ndarray:
    """[bars, 2]: where each bar begins and ends on the axis "x" or "y"."""
    values = np.array(trace[along], dtype=float)
    if (along == "x") == (trace.get("orientation") == "h"):
        base = np.zeros_like(values) + trace.get("base", 0)
        return np.stack([base, base + values], axis=1)
    gaps = np.diff(np.unique(values))
    width = trace.get("width") or 0.8 * (gaps.min() if len(gaps) else 1)
    place, count = trace.get("among", (0, 1))
    first = values - width / 2 + width * place / count
    return np.stack([first, first + width / count], axis=1)
