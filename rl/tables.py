"""Any table file as a flat frame, for problem sets and trainers' logs.

A nested object becomes columns with dotted names, and a list becomes its JSON text. The index is the row's number as
its file counts them, from 1.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet
import pydantic_core

from runtime.base.errors import Refusal, summary
from runtime.base.files import check_size
from runtime.base.schema import Json

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".bin", ".ckpt")

_CHUNK_ROWS = 1000
_MOST_COLUMNS = 300
_HEAD_CHARACTERS = 200_000
_HEADER_WITHIN = 20  # rows


@dataclass(frozen=True)
class Bounds:
    rows: int
    megabytes: float  # in the file, and unpacked


@dataclass
class Table:
    name: str
    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return int(self.frame.memory_usage(deep=True).sum())

    def column(self, *names: str) -> str | None:
        """The first of these that the table has, in any letter case."""
        columns = {_plain(column): column for column in reversed(self.frame.columns)}
        return next(
            (found for name in names if (found := name if name in self.frame else columns.get(_plain(name)))), None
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
        return cells.str.replace("\r\n", "\n", regex=False) if cells.str.contains("\r", regex=False).any() else cells

    def numbers(self, column: str) -> pd.Series | None:
        """None unless every cell is a number or empty."""
        cells = self.frame[column]
        if isinstance(cells.dtype, pd.StringDtype):
            if cells.str.len().max() > 40:
                return None
            cells = cells.str.strip().str.lower().str.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
            cells = cells.replace({"true": "1", "false": "0"}).mask(cells.isin(["", "nan", "none", "null", "n/a"]))
        values = pd.to_numeric(cells, errors="coerce").astype("float64")
        if (values.isna() & cells.notna()).any():
            return None
        return values.where(values.abs() < 1e100)


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _as_text(cell: Any) -> str:
    if cell is None or cell != cell:  # NaN
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def read_table(path: Path, bounds: Bounds, known: Collection[str] = (), name: str | None = None) -> Table:
    """`known` are usual column names, by which a header is told from a title above it."""
    name = name or path.name
    check_size(path.stat().st_size, bounds.megabytes, f"file {name}")
    with path.open("rb") as file:
        head = file.read(4)
    if path.suffix.lower() in PICKLES or head[:1] == b"\x80":
        raise Refusal(f"{name} is a pickle file, which can run code. Save it as JSON Lines, CSV or parquet.")
    if head.startswith(b"PK\x03"):
        raise Refusal(f"{name} is a zip or a workbook, not a table. Save it as JSON Lines, CSV or parquet.")
    notes: list[str] = []
    try:
        chunks = _parquet(path, bounds) if head == b"PAR1" else _text(path, json.detect_encoding(head), known, notes)
        frame = _joined(chunks, bounds)
    except Refusal as refusal:
        raise Refusal(f"{name}: {refusal}") from None
    except UnicodeDecodeError:
        raise Refusal(f"{name} is neither parquet nor UTF-8 or UTF-16 text. If it is text, save it as UTF-8.") from None
    except (pyarrow.ArrowException, pd.errors.ParserError, csv.Error, OSError, OverflowError) as error:
        raise Refusal(f"{name} is damaged: {summary(error)}") from None
    return Table(name, frame, [f"{name}: {note}" for note in notes])


def _joined(chunks: Iterable[pd.DataFrame], bounds: Bounds) -> pd.DataFrame:
    kept, rows, size, columns = [], 0, 0, set()
    for chunk in chunks:
        kept.append(chunk)
        rows, size = rows + len(chunk), size + int(chunk.memory_usage().sum())
        columns.update(chunk.columns)
        _check_shape(rows, len(columns), bounds, is_whole=False)
        check_size(size // 2, bounds.megabytes, "unpacked table")  # in memory, a short cell takes more than its text
    if not rows:
        raise Refusal("it has no rows.")
    return pd.concat(kept) if len(kept) > 1 else kept[0]


def _check_shape(rows: int, columns: int, bounds: Bounds, is_whole: bool = True) -> None:
    if rows > bounds.rows:
        raise Refusal(f"it has {'' if is_whole else 'at least '}{rows:,} rows; the limit is {bounds.rows:,}.")
    if columns > _MOST_COLUMNS:
        raise Refusal(f"it has {columns:,} columns; the limit is {_MOST_COLUMNS}.")


def _parquet(path: Path, bounds: Bounds) -> Iterator[pd.DataFrame]:
    with pyarrow.parquet.ParquetFile(path) as file:
        facts, done = file.metadata, 0
        _check_shape(facts.num_rows, facts.num_columns, bounds)
        unpacked = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        check_size(unpacked, bounds.megabytes, "unpacked table")
        for batch in file.iter_batches(_CHUNK_ROWS):
            table = pyarrow.Table.from_batches([batch]).flatten().flatten()
            columns = {name: _from_arrow(table[at]) for at, name in enumerate(table.column_names)}
            frame = pd.DataFrame({name: cells for name, cells in columns.items() if cells is not None})
            yield frame.set_axis(range(done + 1, done + 1 + len(frame)))
            done += len(frame)


def _from_arrow(cells: Any) -> pd.Series | None:
    if "binary" in str(cells.type):  # a picture, or other bytes
        return None
    if pyarrow.types.is_nested(cells.type):
        return pd.Series([cell if cell is None else _as_json(cell) for cell in cells.to_pylist()], dtype="str")
    is_wrapped = pyarrow.types.is_dictionary(cells.type) or isinstance(cells.type, pyarrow.BaseExtensionType)
    return pd.Series(cells.to_pylist()) if is_wrapped else cells.to_pandas()


def _as_json(value: Any) -> str:
    return pydantic_core.to_json(value, inf_nan_mode="null").decode()


def _text(path: Path, encoding: str, known: Collection[str], notes: list[str]) -> Iterator[pd.DataFrame]:
    with path.open(encoding=encoding) as file:
        head = file.read(_HEAD_CHARACTERS)
        file.seek(0)
        is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{|\[\s*[{"\]])', head)
        if is_json:
            yield from _from_records(_records(file, notes))
    if not is_json and head.strip():
        yield from _separated(path, encoding, head, known)


def _records(file: Any, notes: list[str]) -> Iterator[tuple[int, Any]]:
    lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
    first = list(islice(lines, 2))
    if len(first) < 2 or not _is_an_object(first[0][1]):
        file.seek(0)
        yield from enumerate(_rows_of_document(file.read()), 1)
        return
    for number, line in (entry for part in (first, lines) for entry in part):
        try:
            yield number, pydantic_core.from_json(line, cache_strings="keys")
        except ValueError as error:
            if line.endswith("\n"):
                raise Refusal(f"line {number:,} is not valid JSON: {str(error).partition(' at line')[0]}.") from None
            notes.append(f"its last line, {number:,}, is only half written, and is left out.")


def _is_an_object(line: str) -> bool:
    return line.lstrip().startswith("{") and line.rstrip().endswith("}")


def _rows_of_document(text: str) -> list[Any]:
    try:
        data = pydantic_core.from_json(text) if text.strip() else []
    except ValueError as error:
        raise Refusal(f"it is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]
    if isinstance(data.get("columns"), list) and isinstance(data.get("data"), list):  # wandb's table
        names = list(map(str, data["columns"]))
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in data["data"]]
    lists = [value for value in data.values() if isinstance(value, list) and value]
    wraps_rows = len(lists) == 1 and isinstance(lists[0][0], dict) and "role" not in lists[0][0]
    return lists[0] if wraps_rows else [data]


def _from_records(records: Iterator[tuple[int, Any]]) -> Iterator[pd.DataFrame]:
    rows = ((number, _flat(row)) for number, record in records for row in _unzipped(number, record))
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        names = dict.fromkeys(name for _, row in chunk for name in row)
        _check_shape(0, len(names), Bounds(0, 0))
        index = pd.Index([number for number, _ in chunk])
        yield pd.DataFrame({name: _column([row.get(name) for _, row in chunk], index) for name in names})


def _column(cells: list[Any], index: pd.Index) -> pd.Series:
    kinds = set(map(type, cells)) - {type(None)}
    is_float = kinds <= {float, int} and float in kinds
    return pd.Series(cells, index, dtype="str" if kinds == {str} else "float64" if is_float else object)


def _unzipped(number: int, record: Any) -> list[Json]:
    """One record is one row, unless it holds parallel lists of plain values, as ms-swift writes a step."""
    if isinstance(record, str):
        return [{"prompt": record}]
    if not isinstance(record, dict):
        raise Refusal(f"row {number:,} is not a JSON object.")
    lists = record.values()
    if len(record) < 2 or not all(isinstance(cells, list) for cells in lists) or len(set(map(len, lists))) > 1:
        return [record]
    if all(isinstance(cell, dict) for cells in lists for cell in cells[:1]):  # messages
        return [record]
    return [dict(zip(record, cells, strict=True)) for cells in zip(*lists, strict=True)]


def _flat(row: Json, prefix: str = "", depth: int = 2) -> Json:
    flat = {}
    for name, value in row.items():
        if not isinstance(value, dict | list):
            flat[prefix + name] = value
        elif isinstance(value, dict) and depth and "role" not in value:
            flat |= _flat(value, f"{prefix}{name}.", depth - 1)
        else:
            flat[prefix + name] = _as_json(value)
    return flat


def _separated(path: Path, encoding: str, head: str, known: Collection[str]) -> Iterator[pd.DataFrame]:
    separator, header_row, header = _header(head, known)
    _check_shape(0, len(header), Bounds(0, 0))
    names = [name.strip() or f"column {at + 1}" for at, name in enumerate(header)]
    names = [name if name not in names[:at] else f"{name} {at + 1}" for at, name in enumerate(names)]
    options: Json = {"dtype": "str", "keep_default_na": False, "skip_blank_lines": False, "header": None}
    options["skipinitialspace"] = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    # The header is read as a row, so that one with more cells than it is an error and not an index.
    with pd.read_csv(
        path, sep=separator, skiprows=header_row, encoding=encoding, chunksize=10 * _CHUNK_ROWS, **options
    ) as chunks:
        for chunk in chunks:
            rows = chunk.set_axis(names, axis=1).set_axis(chunk.index + header_row + 1).fillna("")
            # Spaces alone are an empty row, and so is the fence of a table that was copied from Markdown.
            is_filled = (rows.iloc[:, 1:] != "").any(axis=1) | ~rows.iloc[:, 0].str.strip().isin(["", "```"])
            yield rows[(rows.index > header_row + 1) & is_filled]


def _header(head: str, known: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's row from 0, and its cells: the row with most usual names, or the first full one."""
    candidates = []
    for separator in ",;\t|":
        rows = list(
            islice(csv.reader(io.StringIO(head[: csv.field_size_limit()]), delimiter=separator), _HEADER_WITHIN)
        )
        widths = Counter(len(row) for row in rows if any(row))
        for at, row in enumerate(rows):
            usual = sum(_plain(cell) in known for cell in row)
            is_full = bool(widths) and len(row) == widths.most_common(1)[0][0] and all(row[1:])
            candidates.append(((usual, is_full and len(row) > 1, is_full and any(row), -at), (separator, at, row)))
    return max(candidates, key=lambda candidate: candidate[0])[1]
