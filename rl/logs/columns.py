"""Which of a table's further columns of numbers are parts of the reward, as far as their names tell."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from tokenglass.rl.tables import Table
from tokenglass.runtime.base.tasks import Pace, Progress, Task


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(^|[._/ ])({words})($|[._/ ])")


_A_NAME = _any_word(r"u?id|idx|index|column \d+|unnamed: \d+|gts?|pred|prediction|label|extracted|timestamp|at")
_NO_REWARD = _any_word(
    "step|epoch|seed|rank|ms|s|secs?|seconds|time|timing|latency|duration|temperature|top_[pk]|lr|level|difficulty|"
    "completed|usage|trial|attempt|repeat|round|cost|num|turns|calls|ok|timeout|version"
)
_NEVER_A_REWARD = re.compile(
    r"(presence|frequency|repetition)_penalty$|^(info|extra_info|response|responses_create_params|sampling\w*)\.|^ref_"
)
_SELDOM_A_REWARD = _any_word("tokens?|len|length|chars|words|entropy|kl|logprobs?|count|n")
_SURELY_A_REWARD = re.compile(r"reward|penalty|score|bonus")
_LEAST_NUMBERS = 0.9  # as a share of its cells, in a column that has some text too


@dataclass
class Numbers:
    parts: dict[str, np.ndarray] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    checks: dict[str, np.ndarray] = field(default_factory=dict)
    others: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Hints:
    has_total: bool  # if not, a column that may be a part is offered as one, with the weight 0
    no_parts: Collection[str] = ()
    needs_telling_names: bool = False  # in a record of a whole request, most numbers are something else
    weights: dict[str, float] = field(default_factory=dict)  # of all the parts, by column, if the log states them


def sorted_numbers(table: Table, columns: list[str], hints: Hints) -> Task[Numbers]:
    found = Numbers()
    pace = Pace()
    for column in columns:
        if pace.due():
            yield Progress("Finding the groups")
        plain = column.lower().strip()
        if _A_NAME.search(plain) and not _SURELY_A_REWARD.search(plain) and column not in hints.weights:
            continue
        if (values := _values(table, column, found.notes)) is None:
            continue
        name = re.sub(r"^(metrics|rewards?)[./]", "", column)
        name = column if name in found.parts or name in found.others else name
        if re.match(r"check[._/ ]", name.lower()):
            found.checks[name[len("check_") :]] = values
        elif (weight := _weight(column, hints)) is not None:
            found.parts[name] = values
            found.weights[name] = weight
        else:
            found.others[name] = values
    return found


def _weight(column: str, hints: Hints) -> float | None:
    """None for what is no part."""
    name = column.lower().strip()
    if hints.weights:
        return hints.weights.get(column)
    if column in hints.no_parts or _NEVER_A_REWARD.search(name):
        return None
    if _SURELY_A_REWARD.search(name) or name == "length":
        return 1.0
    if hints.needs_telling_names or _NO_REWARD.search(name):
        return None
    if _SELDOM_A_REWARD.search(name):
        return None if hints.has_total else 0.0
    return 1.0


def _values(table: Table, column: str, notes: list[str]) -> np.ndarray | None:
    if not table.starts_with_numbers(column):
        return None
    values, is_odd = table.numbers_and_odd_cells(column)
    if values.isna().all() or is_odd.sum() > max(1, (1 - _LEAST_NUMBERS) * len(values)):
        return None
    if is_odd.any():
        first = table.texts(column)[is_odd]
        notes.append(
            f"In the column {column[:60]!r}, cells that are not numbers count as missing: {is_odd.sum():,} of "
            f"{len(values):,}. Row {first.index[0]:,} has {first.iloc[0][:40]!r}."
        )
    return values.to_numpy()
