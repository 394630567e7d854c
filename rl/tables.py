"""Any table file as a flat frame, for problem sets and trainers' logs.

A nested object becomes columns with dotted names, and a list becomes its JSON text. The index is the row's number as
its file counts them, from 1.
"""

import codecs
import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pydantic_core

from tokenglass.rl import parquet, regular_csv, tabbed
from tokenglass.rl.budget import MOST_COLUMNS, Budget, OverBudget, check_width
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.files import check_parsed_size, check_size, json_value
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Pace, Progress, Task

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".bin", ".ckpt")

_CHUNK_ROWS = 1000
_CHUNK_CELLS = 25_000
_SHORT_LINE = 4000  # characters, too few to hold too many cells
_HEAD_CHARACTERS = 100_000
_HEADER_WITHIN = 20  # rows
_MOST_EMPTY_LINES = 2_000_000
_LONGEST_PREFIX = 200  # of a dotted name, which each of its columns repeats
_MISSING = (
    "",
    "-",
    "–",
    "—",
    "nan",
    "-nan",
    "none",
    "null",
    "na",
    "<na>",
    "n/a",
    "#n/a",
    "#value!",
    "#div/0!",
    "#num!",
    "#ref!",
)
_NESTED = frozenset((dict, list))
_CUT_CHARACTER = "tokenglass-cut-character"

csv.field_size_limit(2**31 - 1)  # the budget bounds a cell


def _cut_character(error: UnicodeError) -> tuple[str, int]:
    """A file that is still being written may end inside a character."""
    if isinstance(error, UnicodeDecodeError) and error.reason == "unexpected end of data":
        return "\N{REPLACEMENT CHARACTER}", error.end
    raise error


codecs.register_error(_CUT_CHARACTER, _cut_character)


@dataclass(frozen=True)
class CutOff:
    """The end of a file that is not whole, and so is not in its table."""

    row: int
    is_in_quotes: bool = False

    @property
    def fault(self) -> str:
        if self.is_in_quotes:
            return f"row {self.row:,} opens a quote that is never closed"
        return f"its last line, {self.row:,}, is only half written"

    @property
    def note(self) -> str:
        return f"{self.fault}, and is left out{' with all that follows' if self.is_in_quotes else ''}."


@dataclass
class Table:
    name: str
    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)  # on the files that it was joined from
    cut_off: CutOff | None = None
    size: int = 0  # what it took of its budget's bytes
    separator: str = ""  # of a file of separated text

    @property
    def nbytes(self) -> int:
        return int(self.frame.memory_usage(deep=True).sum())

    def column(self, *names: str) -> str | None:
        """The first of these that the table has, in any letter case."""
        given = self.frame.columns.tolist()
        columns = {plain_name(column): column for column in reversed(given)}
        return next(
            (found for name in names if (found := name if name in given else columns.get(plain_name(name)))), None
        )

    def require(self, name: str, field: str) -> str:
        if found := self.column(name):
            return found
        raise Refusal(f"{self.name} has no column {name[:80]!r}. {self.listing}", field=field)

    @property
    def listing(self) -> str:
        return f"Its columns are {', '.join(repr(column[:60]) for column in self.frame.columns[:40])}."

    def texts(self, column: str) -> pd.Series:
        """A missing cell is empty, and 51.0 is 51."""
        cells = self.frame[column]
        if not isinstance(cells.dtype, pd.StringDtype):
            cells = pd.Series([_as_text(cell) for cell in cells], index=cells.index, dtype="str")
        cells = cells.fillna("") if cells.hasnans else cells
        has_returns = cells.str.contains("\r").any()  # Arrow finds a pattern far sooner than a plain text
        return cells.str.replace("\r\n", "\n", regex=False) if has_returns else cells

    def numbers(self, column: str) -> pd.Series | None:
        """None unless every cell is a number or empty."""
        if not self.starts_with_numbers(column):
            return None
        values, is_odd = self.numbers_and_odd_cells(column)
        return None if is_odd.any() else values

    def starts_with_numbers(self, column: str) -> bool:
        """Or with empty cells. It spares reading a long column of text."""
        first = self.frame[column].iloc[:_HEADER_WITHIN]
        return pd.api.types.is_numeric_dtype(first) or not _numbers(first)[1].all()

    def numbers_and_odd_cells(self, column: str) -> tuple[pd.Series, np.ndarray]:
        """A cell is odd if it is neither a number nor empty. Its value is then NaN."""
        return _numbers(self.frame[column])


def _numbers(cells: pd.Series) -> tuple[pd.Series, np.ndarray]:
    if cells.dtype == object:  # JSON's numbers beside a text such as "n/a", or beyond a float's range
        kinds = set(map(type, cells.tolist()))
        cells = cells.map(lambda cell: math.inf if _is_beyond_floats(cell) else cell) if int in kinds else cells
        cells = cells.map(_as_text).astype("str") if str in kinds else cells
    if isinstance(cells.dtype, pd.StringDtype):
        # Most columns repeat a few values, and each is read once.
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        texts = _respelled(pd.Series(distinct))
        is_number = texts.str.fullmatch(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)")
        read = texts.where(is_number).astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
        values = pd.Series(read[codes], cells.index)
        is_odd = (~is_number & texts.notna()).to_numpy()[codes]
    else:
        values = pd.to_numeric(cells, errors="coerce").astype("float64")
        is_odd = (values.isna() & cells.notna()).to_numpy()
    return values.where(values.abs() < 1e100), is_odd


def _respelled(cells: pd.Series) -> pd.Series:
    """Numbers as people and spreadsheets write them, in Python's spelling."""
    cells = cells.str.strip().str.lower().str.replace("−", "-", regex=False)
    if cells.str.contains(",", regex=False).any():
        cells = cells.str.replace(r"^(-?\d+),(\d+(?:e[+-]?\d+)?)$", r"\1.\2", regex=True)
        cells = cells.mask(cells.str.fullmatch(r"-?\d{1,3}(,\d{3})+\.\d+"), cells.str.replace(",", "", regex=False))
    return cells.replace({"true": "1", "false": "0"}).mask(cells.isin(_MISSING))


def _is_beyond_floats(cell: Any) -> bool:
    return type(cell) is int and cell.bit_length() > 1000


def _loses_digits(cell: Any) -> bool:
    return type(cell) is int and abs(cell) > 2**53


def plain_name(name: str) -> str:
    return _plain_start(name[: 2 * _LONGEST_PREFIX])


@lru_cache(4096)
def _plain_start(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _as_text(cell: Any) -> str:
    if cell is None or cell != cell:  # NaN
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def read_table(path: Path, budget: Budget, known: Collection[str] = (), name: str | None = None) -> Task[Table]:
    """`known` are usual column names, by which a header is told from a title above it."""
    name = name or path.name
    check_size(path.stat().st_size, budget.megabytes, f"file {name}")
    with path.open("rb") as file:
        head = file.read(4)
    if path.suffix.lower() in PICKLES or head[:1] == b"\x80":
        raise Refusal(f"{name} is a pickle file, which can run code. Save it as JSON Lines, CSV or parquet.")
    if head.startswith(b"PK\x03"):
        raise Refusal(f"{name} is a zip or a workbook, not a table. Save it as JSON Lines, CSV or parquet.")
    ends: list[CutOff] = []
    spent = budget.size
    separator = ""
    try:
        if head == b"PAR1":
            chunks = parquet.chunks(path, budget)
        else:
            encoding = json.detect_encoding(head)
            layout = _layout(path, encoding, known, budget)
            separator = layout.separator if layout else ""
            chunks = _text(path, encoding, layout, budget, ends)
        frame = yield from _joined(chunks, budget, Progress(f"Reading {name}"))
        if frame is None:
            raise Refusal(f"{ends[0].fault}." if ends else "it has no rows.")
    except OverBudget:
        raise
    except Refusal as refusal:
        raise Refusal(f"{name}: {refusal}") from None
    except UnicodeDecodeError:
        raise Refusal(f"{name} is neither parquet nor UTF-8 or UTF-16 text. If it is text, save it as UTF-8.") from None
    except (pyarrow.ArrowException, csv.Error, OSError, OverflowError) as error:
        raise Refusal(f"{name} is damaged: {summary(error)}") from None
    return Table(name, frame, cut_off=ends[0] if ends else None, size=budget.size - spent, separator=separator)


def frame_of_records(
    records: Iterator[tuple[int, Json]], budget: Budget, progress: Progress
) -> Task[pd.DataFrame | None]:
    """Each record with its entry in the index. None if there is none."""
    return _joined(_frames((number, _flat(record, depth=0)) for number, record in records), budget, progress)


def _joined(chunks: Iterable[pd.DataFrame], budget: Budget, progress: Progress) -> Task[pd.DataFrame | None]:
    kept: list[pd.DataFrame] = []
    rows = 0
    columns: set[str] = set()
    pace = Pace()
    for chunk in chunks:
        if kept and pace.due():
            yield progress
        kept.append(chunk)
        rows += len(chunk)
        columns.update(chunk.columns.tolist())
        check_width(len(columns))
        budget.spend(rows=len(chunk), names=columns)
        budget.check_joined(rows, len(columns))
    if not rows:
        return None
    return pd.concat(kept) if len(kept) > 1 else kept[0]


def as_json(value: Any) -> str:
    return pydantic_core.to_json(value, inf_nan_mode="null").decode()


def _layout(path: Path, encoding: str, known: Collection[str], budget: Budget) -> "_Layout | None":
    """None for JSON, and for a file of nothing but spaces."""
    budget.spend(size=path.stat().st_size)
    with path.open(encoding=encoding, errors=_CUT_CHARACTER) as file:
        head = file.read(_HEAD_CHARACTERS)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{|\[\s*[{"\]])', head)
    return None if is_json or not head.strip() else _Layout.of(head, known)


def _text(
    path: Path, encoding: str, layout: "_Layout | None", budget: Budget, ends: list[CutOff]
) -> Iterator[pd.DataFrame]:
    if layout is None:
        with path.open(encoding=encoding, errors=_CUT_CHARACTER) as file:
            yield from _from_records(_records(file, budget, ends))
        return
    is_plain = layout.is_plain and encoding.startswith("utf-8") and path.stat().st_size >= regular_csv.LEAST_BYTES
    regular = regular_csv.chunks(path, layout.separator, layout.names, budget) if is_plain else None
    with path.open(encoding=encoding) as file:  # strictly, for nothing else would show that its last cell is cut
        yield from regular or _separated(file, layout, ends)


def _check_empty_lines(count: int) -> None:
    if count > _MOST_EMPTY_LINES:
        raise Refusal(f"it has more than {_MOST_EMPTY_LINES:,} empty lines.")


def _filled_lines(file: Iterable[str]) -> Iterator[tuple[int, str]]:
    filled = 0
    for number, line in enumerate(file, 1):
        if line.isspace():
            _check_empty_lines(number - filled)
        else:
            filled += 1
            yield number, line


def _records(file: Any, budget: Budget, ends: list[CutOff]) -> Iterator[tuple[int, Any]]:
    lines = _filled_lines(file)
    first = list(islice(lines, 2))
    if len(first) < 2 or not _is_an_object(first[0][1]):
        first.clear()
        file.seek(0)
        rows = _rows_of_document(file.read(), budget)
        yield from enumerate(rows, 1)
        return
    for number, line in chain(first, lines):
        try:
            yield number, json_value(line)
        except ValueError as error:
            if line.endswith("\n"):
                raise Refusal(f"line {number:,} is not valid JSON: {str(error).partition(' at line')[0]}.") from None
            ends.append(CutOff(number))


def _is_an_object(line: str) -> bool:
    return line.lstrip().startswith("{") and line.rstrip().endswith("}")


def _rows_of_document(text: str, budget: Budget) -> Iterable[Any]:
    try:
        data = json_value(text) if text.strip() else []
    except ValueError as error:
        raise Refusal(f"it is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        rows = data if isinstance(data, list) else [data]
    elif isinstance(data.get("columns"), list) and isinstance(data.get("data"), list):  # wandb's table
        check_width(len(data["columns"]))
        budget.check(rows=len(data["data"]))
        names = list(map(str, data["columns"]))
        return (dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in data["data"])
    else:
        lists = [value for value in data.values() if isinstance(value, list) and value]
        wraps_rows = (
            len(lists) == 1 and isinstance(lists[0][0], dict) and not lists[0][0].keys() & {"role", "from", "nodes"}
        )
        rows = lists[0] if wraps_rows else [data]
    budget.check(rows=len(rows))
    return rows


def _from_records(records: Iterator[tuple[int, Any]]) -> Iterator[pd.DataFrame]:
    return _frames((number, _flat(row)) for number, record in records for row in _unzipped(number, record))


def _frames(rows: Iterator[tuple[int, Json]]) -> Iterator[pd.DataFrame]:
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        names = dict.fromkeys(chain.from_iterable(row for _, row in chunk))
        check_width(len(names))
        index = pd.Index([number for number, _ in chunk])
        yield pd.DataFrame({name: _column([row.get(name) for _, row in chunk], index) for name in names}, copy=False)


def _column(cells: list[Any], index: pd.Index) -> pd.Series:
    kinds = set(map(type, cells)) - {type(None)}
    is_float = kinds <= {float, int} and float in kinds and not (int in kinds and any(map(_loses_digits, cells)))
    return pd.Series(cells, index, dtype="str" if kinds == {str} else "float64" if is_float else object)


def _unzipped(number: int, record: Any) -> Iterable[Json]:
    """One record is one row, unless it holds parallel lists of plain values, as ms-swift writes a step."""
    if isinstance(record, str):
        return [{"prompt": record}]
    if not isinstance(record, dict):
        raise Refusal(f"row {number:,} is not a JSON object.")
    lists = record.values()
    if len(record) < 2 or set(map(type, lists)) != {list} or len(set(map(len, lists))) > 1:
        return [record]
    if all(isinstance(cell, dict) for cells in lists for cell in cells[:1]):  # messages
        return [record]
    return (dict(zip(record, cells, strict=True)) for cells in zip(*lists, strict=True))


def _flat(row: Json, prefix: str = "", depth: int = 2) -> Json:
    check_width(len(row))
    if not prefix and _NESTED.isdisjoint(map(type, row.values())):
        return row
    flat = {}
    for name, value in row.items():
        if not isinstance(value, dict | list):
            flat[prefix + name] = value
        elif isinstance(value, dict) and depth and _has_columns(name, value):
            flat |= _flat(value, f"{prefix}{name}.", depth - 1)
        else:
            flat[prefix + name] = as_json(value)
    return flat


def _has_columns(name: str, value: Json) -> bool:
    return "role" not in value and len(name) <= _LONGEST_PREFIX and len(value) <= MOST_COLUMNS


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_row: int
    names: list[str]
    is_spaced: bool  # after each separator
    is_plain: bool  # the first line alone is the header, with several names, and no such spaces or tabs

    @classmethod
    def of(cls, head: str, known: Collection[str]) -> "_Layout":
        separator, header_row, header = _header(head, known)
        check_width(len(header))
        is_spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
        is_plain = (
            header_row == 0 and len(header) > 1 and not is_spaced and separator != "\t" and "\n" not in "".join(header)
        )
        return cls(separator, header_row, _distinct(header), is_spaced, is_plain)


def _separated(file: Iterable[str], layout: _Layout, ends: list[CutOff]) -> Iterator[pd.DataFrame]:
    names = layout.names
    all_rows = _rows(file, layout, ends)
    rows = _filled_rows(islice(all_rows, layout.header_row + 1, None), len(names))
    while True:
        # One flat list, since a list for each row would keep the garbage collector busy.
        numbers: list[int] = []
        cells: list[str] = []
        for number, row in islice(rows, max(_CHUNK_ROWS, _CHUNK_CELLS // len(names))):
            numbers.append(number)
            cells += row
        if not numbers:
            return
        columns = {
            name: pyarrow.array(cells[at :: len(names)], pyarrow.large_string()) for at, name in enumerate(names)
        }
        yield pd.DataFrame({name: pd.array(texts, "str") for name, texts in columns.items()}, np.array(numbers))


def _distinct(header: list[str]) -> list[str]:
    """A name that is taken gets its column's number."""
    given = [name.strip() or f"column {number}" for number, name in enumerate(header, 1)]
    names: list[str] = []
    for number, name in enumerate(given, 1):
        free = name
        while free in names or (free != name and free in given):
            free = f"{free} {number}"
        names.append(free)
    return names


def _rows(file: Iterable[str], layout: _Layout, ends: list[CutOff]) -> Iterator[tuple[int, list[str]]]:
    separator = layout.separator
    has_ended = False

    def lines() -> Iterator[str]:
        nonlocal has_ended
        for line in file:
            if len(line) > _SHORT_LINE:
                check_parsed_size(line.replace(separator, ","), "one of its lines")
            yield line
        has_ended = True

    rows: Iterable[list[str] | None]
    if separator == "\t" and not layout.is_spaced:
        rows = tabbed.rows(lines(), len(layout.names))
    else:
        reader = csv.reader(lines(), delimiter=separator, skipinitialspace=layout.is_spaced)
        rows = (None if has_ended else row for row in reader)  # it asks past the last line only from inside quotes
    for number, row in enumerate(rows, 1):
        if row is None:
            ends.append(CutOff(number, is_in_quotes=True))
        else:
            yield number, row


def _filled_rows(rows: Iterable[tuple[int, list[str]]], width: int) -> Iterator[tuple[int, list[str]]]:
    empty = 0
    for number, row in rows:
        if len(row) == width > 1 and row[-1]:
            yield number, row
            continue
        if len(row) > width:
            raise Refusal(f"row {number:,} has {len(row):,} cells, and the header has {width:,}.")
        # Spaces alone are an empty row, and so is the fence of a table that was copied from Markdown.
        if any(row[1:]) or (row and row[0].strip() not in ("", "```")):
            yield number, row + [""] * (width - len(row))
        else:
            empty += 1
            _check_empty_lines(empty)


def _header(head: str, known: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's row from 0, and its cells: the row with most usual names, or the first full one."""
    candidates = []
    for separator in ",;\t|":
        rows = list(islice(csv.reader(io.StringIO(head), delimiter=separator), _HEADER_WITHIN))
        widths = Counter(len(row) for row in rows if any(row))
        for at, row in enumerate(rows):
            usual = sum(plain_name(cell) in known for cell in row)
            is_full = bool(widths) and len(row) == widths.most_common(1)[0][0] and all(row[1:])
            candidates.append(((usual, is_full and len(row) > 1, is_full and any(row), -at), (separator, at, row)))
    return max(candidates, key=lambda candidate: candidate[0])[1]
