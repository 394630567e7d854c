"""From tables of replies to a log with its groups."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tokenglass.rl.budget import Budget
from tokenglass.rl.conversations import MARK_OF_RESULT, written
from tokenglass.rl.logs import grouping
from tokenglass.rl.logs.apart import set_apart
from tokenglass.rl.logs.columns import Hints, Numbers, sorted_numbers
from tokenglass.rl.logs.formats import FORMATS, NAMES, Format, holds_replies, recognise
from tokenglass.rl.logs.record import OUT_OF_TURNS, Log
from tokenglass.rl.logs.shapes import shaped
from tokenglass.rl.logs.traces import TOKENS
from tokenglass.rl.tables import Table, plain_name
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task

Fields = Mapping[str, str]  # our name for a column, and the file's; an empty one means that there is none
_Columns = dict[str, str | None]

KNOWN_COLUMNS = tuple(name for names in NAMES.values() for name in names)
_CUT_OFF = ("is_truncated", "truncated", "finish_reason", "stop_reason", "response.status")
_WHY_IT_ENDED = ("stop_condition", "termination_reason", "terminal_state", "stop_reason", "finish_reason")
_SURELY_GIVEN = ("gts", "ground_truth", "solution", "target")  # whereas an "answer" may be the model's
_MOST_NOTES = 10
_THINNED = (
    "This table has one reply for each prompt, and their advantages show that the groups were larger. TRL thins its "
    "table so under log_unique_prompts; the files in its completions folder are whole."
)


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
        return recognise(table) if holds_replies(table) else ""

    # A trainer's files nearly all have the same columns, and only those tell the format.
    headers = [tuple(table.frame.columns.tolist()) for table in tables]
    examples = dict(zip(headers, tables, strict=True))
    kind_by_header = {header: kind_of(table) for header, table in examples.items()}
    has_step = {header: bool(table.column(*NAMES["step"])) for header, table in examples.items()}
    kinds = [kind_by_header[header] for header in headers]
    kind = Counter([kind for kind in kinds if kind] or kinds).most_common(1)[0][0]
    spellings = _spellings([header for header, its_kind in kind_by_header.items() if its_kind == kind])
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
        names = spellings[headers[number]]
        frame = table.frame if names == headers[number] else table.frame.set_axis(names, axis=1)
        frames.append(frame if has_no_need else frame.assign(step=step))
    columns = {name for names in spellings.values() for name in names}
    budget.check_joined(sum(map(len, frames)), len(columns))
    return Table("", pd.concat(frames) if len(frames) > 1 else frames[0]), kind or "table"


def _spellings(headers: list[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Each header with its names as the first file to have them spells them, so that Reward is joined to reward."""
    first: dict[str, str] = {}
    found = {}
    for header in headers:
        names = tuple(first.setdefault(plain_name(name), name) for name in header)
        found[header] = names if len(set(names)) == len(names) else header
    return found


def from_table(table: Table, fields: Fields, kind: str = "table") -> Task[Log]:
    trainer = FORMATS[kind]
    shape = yield from shaped(table, fields)
    table = shape.table
    columns = _chosen_columns(table, trainer, fields)
    hints = Hints(
        has_total=columns["reward"] is not None,
        no_parts=_no_parts(table, columns),
        needs_telling_names="." in (columns["reply"] or ""),
        weights=dict(shape.weights),
    )
    taken = {*columns.values(), *map(table.column, _CUT_OFF), TOKENS}
    numeric = yield from sorted_numbers(table, [name for name in table.frame if name not in taken], hints)
    can_be_summed = numeric.parts and (not trainer.has_total or "reward" in fields)
    needed = ("prompt", "reply") if can_be_summed else ("prompt", "reply", "reward")
    if missing := [ours for ours in needed if columns[ours] is None]:
        raise NeedsColumns(table, missing)

    def texts(ours: str) -> pd.Series:
        column = columns[ours]
        return table.texts(column) if column else pd.Series("", table.frame.index, dtype="str")

    def numbers(ours: str) -> np.ndarray | None:
        column = columns[ours]
        return _required_numbers(table, column) if column else None

    prompts = texts("prompt")
    answers = texts("answer")
    replies = texts("reply")
    total = numbers("reward")
    advantage = numbers("advantage")
    steps = _steps(table, columns["step"])
    if columns["group"]:
        names = texts("group")
        order, starts = grouping.by_key(steps, _keys(names, prompts.where(names == "", "")))
    else:
        is_given = plain_name(columns["answer"] or "") in _SURELY_GIVEN
        keys = _keys(prompts, answers) if is_given else _keys(prompts)
        if trainer.groups == "consecutive":
            order, starts = grouping.consecutive(steps, keys, _summed(numeric) if total is None else total, advantage)
        else:
            order, starts = grouping.by_key(steps, keys)
    firsts = order[starts[:-1]]
    is_in_order = bool((np.diff(order) == 1).all())

    def ordered(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[order]

    def each_ordered(named: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values[order] for name, values in named.items()}

    def ordered_texts(cells: pd.Series) -> pd.Series:
        return (cells if is_in_order else cells.iloc[order]).reset_index(drop=True)

    log = Log(
        name=table.name,
        format=kind,
        group_step=steps[firsts],
        starts=starts,
        prompts=prompts.iloc[firsts].reset_index(drop=True),
        answers=answers.iloc[firsts].reset_index(drop=True),
        replies=ordered_texts(replies),
        length=_lengths(replies)[order],
        parts=each_ordered(numeric.parts),
        total=ordered(total),
        advantage=ordered(advantage),
        ended=ordered(_endings(table)),
        checks=each_ordered(numeric.checks),
        others=each_ordered(numeric.others | _out_of_turns(table)),
        tokens=ordered_texts(table.texts(TOKENS)) if kind == "prime-rl" and TOKENS in table.frame else None,
        metrics=shape.metrics,
        columns={ours: theirs for ours, theirs in columns.items() if theirs},
        all_columns=tuple(name for name in table.frame if name != TOKENS),
        weights=numeric.weights,
        notes=(*_first_of(table.notes, "files are left out"), *_first_of(numeric.notes, "columns have such cells")),
    )
    return replace(log, notes=(*log.notes, _THINNED)) if log.is_thinned else set_apart(log)


def _first_of(notes: list[str], what: str) -> list[str]:
    more = len(notes) - _MOST_NOTES
    return [*notes[:_MOST_NOTES], f"{more:,} more {what}."] if more > 1 else notes


def _chosen_columns(table: Table, trainer: Format, fields: Fields) -> _Columns:
    chosen = {ours: table.require(theirs, f"fields.{ours}") if theirs else None for ours, theirs in fields.items()}
    names = NAMES | ({"group": ("example_id", "id")} if trainer.groups == "id" else {})
    names |= {} if trainer.has_total else {"reward": ()}
    guessed: _Columns = {}
    for ours, usual in names.items():
        found = (column for name in usual if (column := table.column(name)) not in (None, *chosen.values()))
        guessed[ours] = next(found, None)
    group = guessed["group"]
    if group and plain_name(group) == "uid" and table.frame[group].is_unique:  # then it names the rollout
        guessed["group"] = None
    return guessed | chosen


def _no_parts(table: Table, columns: _Columns) -> set[str]:
    """Second totals, steps and so on. The totals are parts, though, where none of them is taken as the reward."""
    names = (name for ours, usual in NAMES.items() if ours != "reward" or columns["reward"] for name in usual)
    return {column for name in names if (column := table.column(name))}


def _required_numbers(table: Table, column: str) -> np.ndarray:
    values, is_odd = table.numbers_and_odd_cells(column)
    if is_odd.any():
        odd = table.texts(column)[is_odd]
        raise Refusal(
            f"The column {column!r} of {table.name} must hold numbers: row {odd.index[0]:,} has {odd.iloc[0][:40]!r}."
        )
    return values.to_numpy()


def _steps(table: Table, column: str | None) -> np.ndarray:
    if column is None:
        return np.zeros(len(table.frame), dtype=int)
    if not pd.api.types.is_numeric_dtype(table.frame[column]):
        # A step is whole, so what stands before three digits parts the thousands. Only 1.000 alone may be 1.
        cells = table.texts(column).str.strip()
        marks = ",' \u00a0\u202f" + ("" if cells.str.endswith(".000").all() else ".")
        is_parted = cells.str.fullmatch(rf"\d{{1,3}}([{marks}]\d{{3}})+")
        if is_parted.any():
            cells = cells.mask(is_parted.to_numpy(), cells.str.replace(r"\D", "", regex=True).array)
        table = Table(table.name, cells.to_frame(column))
    return np.nan_to_num(_required_numbers(table, column)).clip(0, 2**31 - 1).astype(int)


def _keys(*columns: pd.Series) -> np.ndarray:
    """A number for each distinct row of these columns."""
    keys = pd.factorize(columns[0])[0]
    for cells in columns[1:]:
        keys = pd.factorize(keys * len(cells) + pd.factorize(cells)[0])[0]
    return keys


def _summed(numeric: Numbers) -> np.ndarray:
    scores = np.stack(list(numeric.parts.values()), axis=1)
    return np.where(np.isnan(scores).all(axis=1), np.nan, np.nan_to_num(scores) @ list(numeric.weights.values()))


def _lengths(replies: pd.Series) -> np.ndarray:
    lengths = np.array(replies.str.len(), dtype=float)
    lengths[replies.str.isspace().to_numpy()] = 0
    has_turns = replies.str.startswith(("[", "{")).to_numpy() | replies.str.contains(MARK_OF_RESULT).to_numpy()
    for start in range(0, len(replies), 1000):
        if len(rows := np.flatnonzero(has_turns[start : start + 1000])):
            cells = replies.iloc[start : start + 1000].tolist()
            lengths[start + rows] = [len(written(cells[row]).strip()) for row in rows.tolist()]
    return lengths


def _endings(table: Table) -> np.ndarray | None:
    if (column := table.column(*_CUT_OFF)) is None or ((cells := table.texts(column).str.lower()) == "").all():
        return None
    return np.where(cells == "", np.nan, ~cells.isin(["true", "1", "length", "max_tokens", "incomplete"]))


def _out_of_turns(table: Table) -> dict[str, np.ndarray]:
    for column in filter(None, map(table.column, _WHY_IT_ENDED)):
        cells = table.texts(column).str.lower()
        is_out = cells.str.contains(r"max\w*[ _](?:turns|steps)|(?:turn|step)[ _]limit")
        if is_out.any() or (plain_name(column) == "stop_condition" and (cells != "").any()):
            return {OUT_OF_TURNS: np.where(cells == "", np.nan, is_out)}
    return {}
