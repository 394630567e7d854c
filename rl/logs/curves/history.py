"""One file's curves, and how its rows become them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tokenglass.rl.budget import Budget
from tokenglass.rl.logs.metrics import Metric, bare, known_among, plain, trainer_of
from tokenglass.runtime.base.errors import Refusal

MOST_METRICS = 5000
POINT_BYTES = 16
LAST_STEP = 2**31 - 1
# wandb's `_step` counts the calls of `log`, so a trainer's own count comes before it.
STEPS = (
    "train/global_step",
    "training/global_step",
    "trainer/global_step",
    "global_step",
    "global_step/max_steps",
    "current_steps",
    "step",
    "train/step",
    "train_step",
    "steps",
    "iteration",
    "progress/batch",
    "_step",
)

_LONGEST_NAME = 200
_CHUNK_ROWS = 1000
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
_OUT_OF = re.compile(r"(\d+)/\d+")


class Column(NamedTuple):
    rows: np.ndarray  # those that have a number in it, ascending
    values: np.ndarray


@dataclass
class History:
    name: str
    trainer: str  # a key of `FORMATS`
    metrics: dict[str, Metric]
    notes: list[str] = field(default_factory=list)
    has_steps: bool = True  # or its rows are only counted
    is_rounded: bool = False  # as on a console, or in an event file
    size: int = 0  # what it took of its budget's bytes

    @property
    def first(self) -> int:
        return int(min(metric.steps[0] for metric in self.metrics.values()))

    @property
    def last(self) -> int:
        return int(max(metric.steps[-1] for metric in self.metrics.values()))


class Rows:
    """Gathers rows into columns. Nearly all rows have the same names, so they are converted in blocks."""

    def __init__(self, budget: Budget) -> None:
        self.count = 0
        self._budget = budget
        self._points = 0
        self._waiting: dict[tuple[str, ...], tuple[list[int], list[Sequence[Any]]]] = defaultdict(lambda: ([], []))
        self._pieces: dict[str, list[Column]] = defaultdict(list)

    def add(self, names: tuple[str, ...], cells: Sequence[Any]) -> None:
        rows, block = self._waiting[names]
        rows.append(self.count)
        block.append(cells)
        self.count += 1
        if self.count % _CHUNK_ROWS == 0:
            self._convert()

    def columns(self) -> dict[str, Column]:
        self._convert()
        columns = {}
        for name, pieces in self._pieces.items():
            rows = np.concatenate([piece.rows for piece in pieces])
            order = np.argsort(rows, kind="stable")
            columns[name] = Column(rows[order], np.concatenate([piece.values for piece in pieces])[order])
        return columns

    def _convert(self) -> None:
        for names, (numbers, block) in self._waiting.items():
            check_count(len(names))
            rows = np.array(numbers)
            for name, cells in zip(names, zip(*block, strict=True), strict=True):
                column = column_of(rows, cells)
                if len(column.rows):
                    self._pieces[name].append(column)
                    self._points += len(column.rows)
            check_count(len(self._pieces))
        self._waiting.clear()
        self._budget.check(size=self._points * POINT_BYTES)
        if self.count > self._budget.most_rows:
            raise Refusal(f"it has at least {self.count:,} rows; the limit is {self._budget.most_rows:,}.")


def check_count(metrics: int) -> None:
    if metrics > MOST_METRICS:
        raise Refusal(f"it has at least {metrics:,} metrics; the limit is {MOST_METRICS:,}.")


def number(cell: Any) -> float | None:
    """Also of `0,5`, and of ms-swift's step, `5/100`."""
    try:
        return float(cell)
    except (TypeError, OverflowError):
        return None
    except ValueError:
        text = str(cell).strip().replace("−", "-")
    if counted := _OUT_OF.fullmatch(text):
        return float(counted[1])
    if _DECIMAL_COMMA.fullmatch(text):
        return float(text.replace(",", "."))
    return number(text) if text != cell and isinstance(cell, str) else None


def column_of(rows: np.ndarray, cells: Sequence[Any]) -> Column:
    """A cell that holds no number is missing, which is not the same as a logged NaN."""
    try:
        return Column(rows, np.fromiter(map(float, cells), float, len(cells)))
    except (TypeError, ValueError, OverflowError):
        numbers = [None if cell is None else number(cell) for cell in cells]
        is_number = np.array([value is not None for value in numbers], dtype=bool)
        return Column(rows[is_number], np.array([value for value in numbers if value is not None], dtype=float))


def of_columns(name: str, columns: Mapping[str, Column], count: int) -> History:
    """Each row's step is in one of the columns, or else the rows are counted."""
    lowered = {plain(key): key for key in columns}
    step_names = [lowered[key] for key in STEPS if key in lowered]
    steps = np.arange(1.0, count + 1)
    if step_names:
        given = reduce(_fuller, (columns[key] for key in step_names))
        steps = np.full(count, np.nan)
        steps[given.rows] = given.values
        # A row without one, such as wandb's of a profiler, was logged during the step before it.
        steps = steps[np.maximum.accumulate(np.where(np.isnan(steps), 0, np.arange(count)))]
    logged = {
        key: Metric(steps[column.rows], column.values)
        for key, column in columns.items()
        if key not in step_names and not key.startswith(("_", "Unnamed: ")) and key.strip()
    }
    history = of_points(name, logged, trainer_of(columns))
    if not step_names:
        history.has_steps = False
        history.notes.append(f"{name} names no steps, so its lines are counted from 1.")
    return history


def _fuller(preferred: Column, other: Column) -> Column:
    """verl's own step is missing from a row that has only an evaluation, or that was cut short."""
    _, here, there = np.intersect1d(preferred.rows, other.rows, assume_unique=True, return_indices=True)
    agrees = len(here) == len(preferred.rows) and np.array_equal(preferred.values[here], other.values[there])
    return other if agrees else preferred


def of_points(name: str, logged: Mapping[str, Metric], trainer: str) -> History:
    """The points are in the order in which they were written, so steps may repeat."""
    has_prefixes = trainer in ("trl", "swift") and any(key.startswith("train/") for key in logged)
    written = {}
    for key, metric in logged.items():
        has_step = (metric.steps >= 0) & (metric.steps <= LAST_STEP)
        if has_step.any() and len(key) <= _LONGEST_NAME:
            own = bare(key.strip()) if has_prefixes else key.strip()
            written[own] = Metric(metric.steps[has_step].astype(int), metric.values[has_step])
    if not written:
        raise Refusal("it has no metrics yet.")
    metrics = {key: _once_a_step(metric) for key, metric in written.items()}
    leading = max(known_among(metrics).values() or metrics, key=lambda key: len(metrics[key].steps))
    steps = written[leading].steps
    notes = []
    if len(metrics[leading].steps) < len(steps) and _is_many_a_step(steps):
        notes.append(f"{name} has several rows for a step; their mean is shown.")
    elif len(metrics[leading].steps) < len(steps) and len(resumed := _returns(steps)):
        notes.append(f"{name} goes back to step {resumed[-1]:,}, as a resumed run does; the later values are shown.")
        if (end := metrics[leading].steps[-1]) < steps.max():
            metrics = before(metrics, end + 1)
    return History(name, trainer, metrics, notes)


def before(metrics: Mapping[str, Metric], step: int) -> dict[str, Metric]:
    counts = {name: np.searchsorted(metric.steps, step) for name, metric in metrics.items()}
    return {name: Metric(metrics[name].steps[:n], metrics[name].values[:n]) for name, n in counts.items() if n}


def _returns(steps: np.ndarray) -> np.ndarray:
    return steps[1:][np.diff(steps) < 0]


def _is_many_a_step(steps: np.ndarray) -> bool:
    return bool(2 * np.count_nonzero(np.diff(steps) == 0) >= len(steps))


def _once_a_step(metric: Metric) -> Metric:
    """What a resumed run logs replaces all that was logged from that step on."""
    steps = metric.steps
    values = metric.values
    if (np.diff(steps) > 0).all():
        return metric
    is_shuffled = len(_returns(steps)) > max(2, len(steps) // 4) or len(np.unique(steps)) == len(steps)
    if is_shuffled:
        kept = np.argsort(steps, kind="stable")
    else:
        starts = np.flatnonzero(np.diff(steps) < 0) + 1
        replaced_from = np.full(len(steps), LAST_STEP + 1)
        replaced_from[starts - 1] = steps[starts]
        kept = np.flatnonzero(steps < np.minimum.accumulate(replaced_from[::-1])[::-1])
    steps = steps[kept]
    values = values[kept]
    distinct, firsts, counts = np.unique(steps, return_index=True, return_counts=True)
    if not _is_many_a_step(steps):
        return Metric(distinct, values[firsts + counts - 1])
    with np.errstate(invalid="ignore", over="ignore"):
        return Metric(distinct, np.add.reduceat(values, firsts) / counts)
