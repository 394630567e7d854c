"""From tables of replies to a log with its groups."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tokenglass.rl.budget import Budget
from tokenglass.rl.conversations import written
from tokenglass.rl.logs.formats import FORMATS, NAMES, recognise
from tokenglass.rl.logs.record import Log
from tokenglass.rl.tables import Table
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Pace, Progress, Task

Fields = Mapping[str, str]  # our name for a column, and the file's

KNOWN_COLUMNS = tuple(name for names in NAMES.values() for name in names)
_CUT_OFF = ("is_truncated", "truncated", "finish_reason", "stop_reason")
_NO_REWARD = re.compile(
    r"(^|[._/ ])(u?id|idx|index|step|epoch|seed|rank|ms|s|secs?|seconds|time|timing|timestamp|latency|duration|at|"
    r"temperature|top_[pk]|lr|level|difficulty|completed|usage|column \d+|unnamed: \d+)($|[._/ "
    r"])|^(info|extra_info|response|sampling)"
)
_SELDOM_A_REWARD = re.compile(
    r"(^|[._/ ])(tokens?|len|length|chars|words|entropy|kl|logprobs?|turns|calls|count|num|n)($|[._/ ])"
)
_SURELY_A_REWARD = re.compile(r"reward|penalty|score|bonus")
_MOST_NOTES = 10


class NeedsColumns(Refusal):
    """The table opens once its columns are chosen."""

    def __init__(self, table: Table, missing: Sequence[str]) -> None:
        super().__init__(
            f"say which column of {table.name} holds the {' and the '.join(missing)}. {table.listing}", field="fields"
        )
        self.table = table


def as_one(tables: list[Table], budget: Budget, notes: list[str]) -> tuple[Table, str]:
    """The tables of the commonest format, with each one's step taken from its name where it has no such column."""

    def kind_of(table: Table) -> str:
        kind = recognise(table)
        return kind if kind != "table" or table.column(*NAMES["reply"]) else ""

    # A trainer's files nearly all have the same columns, and only those tell the format.
    headers = [tuple(table.frame.columns.tolist()) for table in tables]
    examples = dict(zip(headers, tables, strict=True))
    kind_by_header = {header: kind_of(table) for header, table in examples.items()}
    has_step = {header: bool(table.column(*NAMES["step"])) for header, table in examples.items()}
    kinds = [kind_by_header[header] for header in headers]
    kind = Counter([kind for kind in kinds if kind] or kinds).most_common(1)[0][0]
    frames = []
    for number, (table, its_kind) in enumerate(zip(tables, kinds, strict=True)):
        if its_kind != kind:
            notes.append(f"{table.name} is left out: it is not a log like the others.")
            continue
        if table.cut_off:
            notes.append(f"{table.name}: {table.cut_off.note}")
        named = re.search(r"step[_-]?(\d{1,9})|(?:^|/)(\d{1,9})\.\w+$", table.name)
        step = int(named[1] or named[2]) if named else number
        has_no_need = has_step[headers[number]] or (len(tables) == 1 and not named)
        frames.append(table.frame if has_no_need else table.frame.assign(step=step))
    columns = {name for header, its_kind in kind_by_header.items() if its_kind == kind for name in header}
    budget.check_joined(sum(map(len, frames)), len(columns))
    return Table("", pd.concat(frames) if len(frames) > 1 else frames[0]), kind or "table"


def from_table(table: Table, fields: Fields, kind: str = "table") -> Task[Log]:
    trainer = FORMATS[kind]
    columns = {ours: table.column(*names) for ours, names in NAMES.items()}
    if trainer.groups == "id":
        columns["group"] = table.column("example_id", "id")
    if not trainer.has_total:
        columns["reward"] = None
    columns |= {ours: table.require(theirs, f"fields.{ours}") for ours, theirs in fields.items() if theirs}
    second_totals = map(table.column, NAMES["reward"] if trainer.has_total else ())
    numeric, others = yield from _other_numbers(
        table, [*columns.values(), *second_totals, *map(table.column, _CUT_OFF)]
    )
    checks = {name: numeric.pop(name) for name in list(numeric) if re.match(r"check[._/ ]", name.lower())}
    needed = ("prompt", "reply") if numeric and not trainer.has_total else ("prompt", "reply", "reward")
    if missing := [ours for ours in needed if columns[ours] is None]:
        raise NeedsColumns(table, missing)

    def texts(ours: str) -> pd.Series:
        column = columns[ours]
        return table.texts(column) if column else pd.Series([""] * len(table.frame), dtype="str")

    def numbers(ours: str) -> np.ndarray | None:
        column = columns[ours]
        return _required_numbers(table, column) if column else None

    prompts = texts("prompt")
    steps = numbers("step")
    steps = np.zeros(len(prompts), dtype=int) if steps is None else np.nan_to_num(steps).clip(0, 2**31 - 1).astype(int)
    keys = pd.factorize(texts("group") if columns["group"] else prompts)[0]
    order, starts = _groups(steps, keys, trainer.groups == "consecutive" and not columns["group"])
    firsts = order[starts[:-1]]
    replies = texts("reply")

    def ordered(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[order]

    is_in_order = bool((np.diff(order) == 1).all())
    notes = table.notes[:_MOST_NOTES] + (
        [f"{more:,} more files are left out."] if (more := len(table.notes) - _MOST_NOTES) > 0 else []
    )
    return Log(
        name=table.name,
        format=kind,
        group_step=steps[firsts],
        starts=starts,
        prompts=prompts.iloc[firsts].reset_index(drop=True),
        answers=texts("answer").iloc[firsts].reset_index(drop=True),
        replies=(replies if is_in_order else replies.iloc[order]).reset_index(drop=True),
        length=_lengths(replies)[order],
        parts={name: values[order] for name, values in numeric.items()},
        total=ordered(numbers("reward")),
        advantage=ordered(numbers("advantage")),
        ended=ordered(_endings(table)),
        checks={name[len("check_") :]: values[order] for name, values in checks.items()},
        others={name: values[order] for name, values in others.items()},
        columns={ours: theirs for ours, theirs in columns.items() if theirs},
        all_columns=tuple(table.frame.columns),
        weights={name: float(_is_likely_a_reward(name.lower())) for name in numeric},
        notes=tuple(notes),
    )


def _is_likely_a_reward(name: str) -> bool:
    return bool(_SURELY_A_REWARD.search(name)) or not _SELDOM_A_REWARD.search(name) or name == "length"


def _other_numbers(
    table: Table, taken: Sequence[str | None]
) -> Task[tuple[dict[str, np.ndarray], dict[str, np.ndarray]]]:
    found = {}
    others = {}
    pace = Pace()
    for column in table.frame.columns:
        if pace.due():
            yield Progress("Finding the groups")
        name = column.lower().strip()
        if column in taken or (values := table.numbers(column)) is None or values.isna().all():
            continue
        if _SURELY_A_REWARD.search(name) or not _NO_REWARD.search(name):
            found[re.sub(r"^(metrics|rewards?)[./]", "", column)] = values.to_numpy()
        else:
            others[column] = values.to_numpy()
    return found, others


def _required_numbers(table: Table, column: str) -> np.ndarray:
    values = table.numbers(column)
    if values is None:
        cells = table.texts(column)
        odd = cells[pd.to_numeric(cells.str.replace(",", "."), errors="coerce").isna() & (cells != "")]
        where = f": row {odd.index[0]:,} has {odd.iloc[0][:40]!r}" if len(odd) else ""
        raise Refusal(f"The column {column!r} of {table.name} must hold numbers{where}.")
    return values.to_numpy()


def _groups(steps: np.ndarray, keys: np.ndarray, consecutive: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rollouts' order, and where each group starts in it."""
    if not consecutive:
        keys = pd.factorize(steps * (int(keys.max()) + 1) + keys)[0]  # numbered as they first appear
    order = np.argsort(steps, kind="stable") if consecutive else np.lexsort((keys, steps))
    is_new = np.diff(steps[order], prepend=-1).astype(bool) | np.diff(keys[order], prepend=-1).astype(bool)
    starts = np.append(np.flatnonzero(is_new), len(order))
    size = int(np.gcd.reduce(np.diff(starts)))
    # Such trainers have one group size, so a longer run is the same prompt drawn twice.
    return order, np.arange(0, len(order) + 1, size) if consecutive and size > 1 else starts


def _lengths(replies: pd.Series) -> np.ndarray:
    lengths = np.array(replies.str.len(), dtype=float)
    lengths[replies.str.isspace().to_numpy()] = 0
    listed = np.flatnonzero(replies.str.startswith(("[", "{")))
    for chunk in np.array_split(listed, len(listed) // 1000 + 1):
        lengths[chunk] = [len(written(cell).strip()) for cell in replies.iloc[chunk].tolist()]
    return lengths


def _endings(table: Table) -> np.ndarray | None:
    if (column := table.column(*_CUT_OFF)) is None:
        return None
    cells = table.texts(column).str.lower()
    return np.where(cells == "", np.nan, ~cells.isin(["true", "1", "length", "max_tokens"]))
