"""Metrics as records or as a table: the Trainer's state, wandb's and trackio's histories, and file loggers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow
import pyarrow.csv

from tokenglass.rl.budget import CELL_BYTES, Budget
from tokenglass.rl.logs.curves.history import STEPS, Column, History, Rows, check_count, column_of, number, of_columns
from tokenglass.rl.logs.formats import NAMES
from tokenglass.rl.logs.metrics import known_among, plain, trainer_of
from tokenglass.rl.tables import Table
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Pace, Progress, Task

SAMPLE_ROWS = 20

_RUNS = ("run", "run_name", "run_id")
_TAGS = ("tag", "metric", "key", "name")
_LABELS = {*_RUNS, *_TAGS, "timestamp", "time", "date", "project", "producer", "phase", "mode", "split", "log_id"}
_WRAPPERS = ("data", "metrics", "logs")
_MISSING = ("", "-", "n/a", "#n/a", "none", "null")
_OF_REPLIES = {*NAMES["prompt"], *NAMES["reply"], "traces", "traj", "input_1"}
_DEPTH = 3
_NEARLY_A_NUMBER = re.compile(r"[-(]?\d[\d.,\s]{0,30}[-)%]?")
_CHART = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?")


def are_curves(sample: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the first rows are a trainer's metrics rather than its replies."""
    if not sample or any(_has_replies(row) for row in sample):
        return False
    rows = [flat(row) for row in sample]
    names = {plain(name) for row in rows for name in row}
    texts = {plain(name) for row in rows for name, cell in row.items() if _is_text(cell)}
    known = known_among(names - texts)
    if names & {"_step", "train/global_step", "global_step/max_steps"} or "grad_norm" in known:
        return True
    if {"loss", "learning_rate"} <= known.keys():
        return True
    if texts - _LABELS:
        return any("/" in name for name in known.values()) and trainer_of(names) != "table"
    has_steps = bool(names & set(STEPS)) and (len(rows) > 1 or "reward" in known)
    return len(names) > 1 and (has_steps or bool(known.keys() - {"reward", "learning_rate"}))


def _has_replies(names: Iterable[str]) -> bool:
    return any(plain(name) in _OF_REPLIES for name in names)


def _is_text(cell: Any) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, list | dict)
    return not (cell.strip().lower() in _MISSING or _NEARLY_A_NUMBER.fullmatch(cell) or number(cell) is not None)


def flat(row: Mapping[str, Any], prefix: str = "", depth: int = _DEPTH) -> Json:
    """verl's file logger has its metrics under `data`. wandb's pictures and tables have a `_type`."""
    cells = {}
    for name, cell in row.items():
        if not isinstance(cell, dict) or not depth or len(name) > 200:
            cells[prefix + name] = cell
        elif "_type" not in cell:
            cells |= flat(cell, prefix if name in _WRAPPERS and not prefix else f"{prefix}{name}/", depth - 1)
    return cells


def of_records(name: str, records: Iterable[Any], budget: Budget) -> Task[History]:
    rows = Rows(budget)
    labels: dict[str, dict[int, str]] = {key: {} for key in (*_RUNS, *_TAGS)}
    pace = Pace()
    for record in records:
        if pace.due():
            yield Progress(f"Reading {name}")
        if not isinstance(record, dict) or "log_history" in record:  # ms-swift ends with all of it once more
            continue
        row = flat(record) if dict in set(map(type, record.values())) else record
        for key in labels.keys() & row.keys():
            labels[key][rows.count] = str(row[key])
        rows.add(tuple(row), tuple(row.values()))
    texts = {key: [cells.get(at, "") for at in range(rows.count)] for key, cells in labels.items() if cells}
    return _of_sheet(name, rows.columns(), texts, rows.count)


def read_lines(name: str, lines: Iterable[str], budget: Budget) -> Task[History]:
    """A trainer that is killed leaves half a line, and goes on after it when it is resumed."""
    broken = []

    def records() -> Iterator[Any]:
        for at, line in enumerate(lines, 1):
            try:
                yield None if line.isspace() else json_value(line)
            except ValueError:
                broken.append(at)
                if len(broken) > budget.most_rows:
                    raise Refusal(f"more than {budget.most_rows:,} of its lines are not JSON.") from None

    history = yield from of_records(name, records(), budget)
    if len(broken) == 1:
        history.notes.append(f"{name}: line {broken[0]:,} is not whole JSON, and is left out.")
    elif broken:
        history.notes.append(
            f"{name}: {len(broken):,} lines are not whole JSON, and are left out. The first is line {broken[0]:,}."
        )
    return history


def separator_of_curves(head: str) -> str | None:
    """None unless this is the start of a CSV of metrics."""
    first = re.split(r"[\r\n]", head, maxsplit=1)[0]
    separator = max(",;\t", key=first.count)
    header, *rows = list(islice(csv.reader(io.StringIO(head, None), delimiter=separator), SAMPLE_ROWS)) or [[]]
    return separator if are_curves([dict(zip(header, row, strict=False)) for row in rows]) else None


def read_separated(name: str, text: str, separator: str, budget: Budget) -> History:
    first = re.split(r"[\r\n]", text, maxsplit=1)[0]
    width = first.count(separator) + 1
    check_count(width)
    budget.check(size=width * max(text.count("\n"), text.count("\r")) * CELL_BYTES)
    as_text = {key: pyarrow.string() for key in next(csv.reader([first], delimiter=separator)) if plain(key) in STEPS}
    uneven: list[Any] = []

    def skip(row: Any) -> str:
        uneven.append(row.number)
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text.encode()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=2**23),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip),
            pyarrow.csv.ConvertOptions(column_types=as_text, null_values=[""], strings_can_be_null=True),
        )
    except pyarrow.ArrowException as error:
        raise Refusal(f"it cannot be read as CSV: {summary(error)}.") from None
    history = _of_arrow(name, table, separator)
    if uneven:
        rows = f"row {uneven[0]:,} is" if len(uneven) == 1 else f"{len(uneven):,} rows, from row {uneven[0]:,} on, are"
        history.notes.append(f"{name}: {rows} left out, for not having a cell in each column.")
    return history


def of_table(table: Table) -> History | None:
    """For what only the reader of tables can open, such as parquet, or a CSV under a title."""
    frame = table.frame
    if _has_replies(frame.columns.tolist()) or not are_curves(frame.head(SAMPLE_ROWS).to_dict("records")):
        return None
    filled = {name: np.flatnonzero(frame[name].notna()) for name in frame.columns}
    columns = {name: column_of(rows, frame[name].iloc[rows].tolist()) for name, rows in filled.items()}
    texts = {name: table.texts(name).tolist() for name in (*_RUNS, *_TAGS) if name in frame.columns}
    history = _of_sheet(table.name, columns, texts, len(frame))
    if table.cut_off:
        history.notes.append(f"{table.name}: {table.cut_off.note}")
    return history


def _of_arrow(name: str, table: pyarrow.Table, separator: str) -> History:
    odd: list[tuple[str, str]] = []
    columns = {}
    texts = {}
    for key, cells in zip(table.column_names, table.columns, strict=True):
        rows = np.flatnonzero(cells.is_valid().to_numpy())
        if key in (*_RUNS, *_TAGS):
            texts[key] = [str(cell or "") for cell in cells.to_pylist()]
        elif pyarrow.types.is_floating(cells.type) or pyarrow.types.is_integer(cells.type):
            columns[key] = Column(rows, cells.drop_null().to_numpy().astype(float))
        elif pyarrow.types.is_string(cells.type):
            written = _ungrouped(cells.drop_null().to_pylist(), plain(key) in STEPS, separator)
            columns[key] = column_of(rows, written)
            if len(columns[key].rows) < len(rows):
                odd += [(key, cell) for cell in written if _NEARLY_A_NUMBER.fullmatch(cell) and number(cell) is None][
                    :1
                ]
    history = _of_sheet(name, columns, texts, table.num_rows)
    history.notes += [
        f"{name}: cells such as {cell!r} in {key[:80]!r} are not plain numbers, and are left out." for key, cell in odd
    ]
    return history


def _ungrouped(cells: list[str], are_steps: bool, separator: str) -> list[str]:
    """A step of `1,000` is a thousand. Any other number is, where a comma cannot be the file's decimal mark."""
    marks = r"[,\s]" if separator == "," else r"[,.\s]" if are_steps else r"\s"
    marked = [cell.strip() for cell in cells if re.search(rf"\d{marks}\d", cell)]
    if marked and all(re.fullmatch(rf"-?[1-9]\d{{0,2}}({marks}\d{{3}})+([.,]\d+)?", cell) for cell in marked):
        return [re.sub(marks, "", cell) for cell in cells]
    return cells


def _of_sheet(name: str, columns: dict[str, Column], texts: Mapping[str, list[str]], count: int) -> History:
    columns = {key: column for key, column in columns.items() if len(column.rows) and key not in texts}
    if "_step" in columns:
        columns = {key: _without_gaps(column) for key, column in columns.items()}
    columns, runs = _of_one_chart(columns)
    if (run := next((key for key in _RUNS if key in texts), None)) and not runs:
        runs = [label for label, _ in Counter(texts[run]).most_common()]
        is_taken = np.array([label == runs[0] for label in texts[run]], dtype=bool)
        columns = {key: _only(column, is_taken[column.rows]) for key, column in columns.items()}
    if value := next((key for key in ("value", "Value") if key in columns), None):
        columns = _by_tag(name, columns, value, next((texts[key] for key in _TAGS if key in texts), None))
    history = of_columns(name, columns, count)
    if len(runs) > 1:
        history.notes.append(f"{name} holds {len(runs):,} runs; the longest, {runs[0][:80]}, is shown.")
    return history


def _only(column: Column, is_kept: np.ndarray) -> Column:
    return Column(column.rows[is_kept], column.values[is_kept])


def _without_gaps(column: Column) -> Column:
    """wandb's `history()` has NaN in every row that did not log a metric. A run that diverges stays NaN."""
    is_nan = np.isnan(column.values)
    is_sparse = 2 * is_nan.sum() >= len(is_nan) and (is_nan[:-1] & ~is_nan[1:]).any()
    return _only(column, ~is_nan) if is_sparse else column


def _of_one_chart(columns: dict[str, Column]) -> tuple[dict[str, Column], list[str]]:
    """wandb's export of a chart has `run - metric`, and that one's least and greatest, after the x axis."""
    charted = {key: found for key in columns if (found := _CHART.fullmatch(key))}
    if not charted or len(columns) - len(charted) > 1:
        return columns, []
    points: Counter[str] = Counter()
    for key, found in charted.items():
        points[found[1]] += len(columns[key].rows)
    runs = [run for run, _ in points.most_common()]
    taken = {found[2]: columns[key] for key, found in charted.items() if found[1] == runs[0] and not found[3]}
    return {key: column for key, column in columns.items() if key not in charted} | taken, runs


def _by_tag(name: str, columns: dict[str, Column], value: str, tags: list[str] | None) -> dict[str, Column]:
    """A row for each number. TensorBoard's download has one metric, which only the file's name tells."""
    values = columns[value]
    others = {key: column for key, column in columns.items() if plain(key) in STEPS}
    if tags is None and "Wall time" not in columns:
        return columns
    if tags is None:
        tag = PurePosixPath(name).stem.rpartition("-tag-")[2]
        return others | {re.sub(r"^train_", "", tag): values}
    codes: dict[str, int] = {}
    coded = np.array([codes.setdefault(tags[row], len(codes)) for row in values.rows])
    check_count(len(codes))
    return others | {tag: _only(values, coded == code) for tag, code in codes.items()}
