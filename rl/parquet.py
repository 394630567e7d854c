"""A parquet file in chunks. A few bytes of it can stand for gigabytes, so it is measured before it is unpacked."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.parquet
import pydantic_core

from tokenglass.rl.budget import CELL_BYTES, Budget, check_width
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import json_value

_CHUNK_ROWS = 10_000
_LEAST_CHUNK_ROWS = 200
_MOST_NESTED_BYTES = 16_000_000  # as Python's objects, they take up to fifty times as much

_Piece = tuple[int, int, Any]  # a row group, a column, and what the footer says of that column there


def chunks(path: Path, budget: Budget) -> Iterator[pd.DataFrame]:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_width(file.metadata.num_columns)
        budget.check(rows=file.metadata.num_rows)
        done = 0
        for batch in file.iter_batches(_rows_at_a_time(path, file, budget)):
            table = pyarrow.Table.from_batches([batch]).flatten().flatten()
            columns = {}
            for name, cells in zip(table.column_names, table.columns, strict=True):
                if "binary" in str(cells.type):  # a picture, or other bytes
                    budget.spend(size=cells.nbytes)
                else:
                    columns[name] = _as_series(cells).array
                    budget.spend(size=columns[name].nbytes)
            yield pd.DataFrame(columns, pd.RangeIndex(done + 1, done + 1 + len(table)), copy=False)
            done += len(table)


def _rows_at_a_time(path: Path, file: Any, budget: Budget) -> int:
    """So many surely fit. The footer gives the size of the encoded values, in which one that repeats counts once."""
    repeating: list[_Piece] = []
    size = 0
    for group in range(file.metadata.num_row_groups):
        for at in range(file.metadata.num_columns):
            facts = file.metadata.row_group(group).column(at)
            size += max(facts.total_uncompressed_size, facts.num_values * _least_bytes(file.schema.column(at)))
            if facts.physical_type == "BYTE_ARRAY" and (facts.has_dictionary_page or _shares_prefixes(facts)):
                repeating.append((group, at, facts))
    budget.check(size=size)
    # No text is longer than its whole column, which settles it for a small file.
    if size + sum(facts.num_values * facts.total_uncompressed_size for *_, facts in repeating) <= budget.bytes_left:
        return _CHUNK_ROWS
    with pyarrow.parquet.ParquetFile(path, read_dictionary=range(file.metadata.num_columns)) as encoded:
        # A column of plain texts is counted as it is read, if even its longest text cannot make a chunk too large.
        longest: Counter[int] = Counter()
        measured = []
        for group, at, facts in repeating:
            if _shares_prefixes(facts) or not _is_plain_text(file, facts.path_in_schema):
                measured.append((group, at, facts))
            else:
                longest[at] = max(longest[at], _longest_repeated(encoded, group, facts))
        rows = min(_CHUNK_ROWS, (budget.bytes_left - size) // max(1, longest.total()))
        if rows < _LEAST_CHUNK_ROWS:
            measured = repeating
            rows = _CHUNK_ROWS
        _check_unpacked_size(file, encoded, measured, size, budget)
    return rows


def _is_plain_text(file: Any, name: str) -> bool:
    schema = file.schema_arrow
    return schema.names.count(name) == 1 and schema.field(name).type in (pyarrow.string(), pyarrow.large_string())


def _longest_repeated(encoded: Any, group: int, facts: Any) -> int:
    """The whole dictionary comes with the first row that has a value."""
    for batch in islice(encoded.iter_batches(_LEAST_CHUNK_ROWS, [group], [facts.path_in_schema]), 1):
        cells = batch.column(0)
        if pyarrow.types.is_dictionary(cells.type) and len(cells.dictionary):
            return pyarrow.compute.max(pyarrow.compute.binary_length(cells.dictionary)).as_py()
    return facts.total_uncompressed_size


def _check_unpacked_size(file: Any, encoded: Any, pieces: list[_Piece], size: int, budget: Budget) -> None:
    size -= sum(facts.total_uncompressed_size for *_, facts in pieces)
    for group, at, facts in pieces:
        if _shares_prefixes(facts):
            source = file
            rows = _rows_that_surely_fit(file, (group, at, facts), budget)
        else:
            source = encoded
            rows = budget.most_rows
        for batch in source.iter_batches(rows, [group], [facts.path_in_schema]):
            size += sum(map(_text_bytes, batch.columns))
            budget.check(size=size)


def _least_bytes(column: Any) -> int:
    """Of one value. In a list, it is written out with the names of the objects that hold it."""
    names = len(column.path.partition(".")[2].replace("list.element", "")) if column.max_repetition_level else 0
    return max(CELL_BYTES, column.length or 0) + names


def _shares_prefixes(facts: Any) -> bool:
    return "DELTA_BYTE_ARRAY" in facts.encodings


def _rows_that_surely_fit(file: Any, piece: _Piece, budget: Budget) -> int:
    group, _, facts = piece
    most_in_a_row = max(1, facts.num_values - file.metadata.row_group(group).num_rows + 1)
    rows = budget.bytes_left // max(1, most_in_a_row * facts.total_uncompressed_size)
    if not rows:
        raise Refusal(
            f"the size of its column {facts.path_in_schema[:60]!r} cannot be told before it is unpacked. "
            "Save it without delta encoding."
        )
    return rows


def _text_bytes(cells: Any) -> int:
    """What the texts in an array take once every repetition is written out."""
    if isinstance(cells, pyarrow.ExtensionArray):
        return _text_bytes(cells.storage)
    if pyarrow.types.is_dictionary(cells.type):
        lengths = pyarrow.compute.binary_length(cells.dictionary).take(cells.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    if pyarrow.types.is_struct(cells.type):
        return sum(map(_text_bytes, cells.flatten()))
    return _text_bytes(cells.values) if pyarrow.types.is_nested(cells.type) else cells.nbytes


def _as_series(cells: Any) -> pd.Series:
    if pyarrow.types.is_nested(cells.type):
        return pd.Series(list(_as_json(cells)), dtype="str")
    if isinstance(cells.type, pyarrow.JsonType):
        values = (_parsed(cell, cells.type) for cell in cells.to_pylist())
        return pd.Series([value if isinstance(value, str) else _written(value) for value in values], dtype="str")
    is_wrapped = pyarrow.types.is_dictionary(cells.type) or isinstance(cells.type, pyarrow.BaseExtensionType)
    return pd.Series(cells.to_pylist()) if is_wrapped else cells.to_pandas()


def _as_json(cells: Any) -> Iterator[str | None]:
    if cells.nbytes <= _MOST_NESTED_BYTES:
        has_json = "arrow.json" in str(cells.type)
        for cell in cells.to_pylist():
            yield _written(_parsed(cell, cells.type) if has_json else cell)
    elif len(cells) > 1:
        yield from _as_json(cells[: len(cells) // 2])
        yield from _as_json(cells[len(cells) // 2 :])
    else:
        raise Refusal(f"one of its cells holds a list of more than {_MOST_NESTED_BYTES // 1_000_000} MB.")


def _written(value: Any) -> str | None:
    return None if value is None else pydantic_core.to_json(value, inf_nan_mode="null").decode()


def _parsed(value: Any, kind: Any) -> Any:
    """Where messages differ in their keys, TRL stores each as JSON text."""
    if isinstance(value, str) and isinstance(kind, pyarrow.JsonType):
        try:
            return json_value(value)
        except ValueError:  # nothing makes the text be what its type says
            return value
    if isinstance(value, dict) and pyarrow.types.is_struct(kind):
        return {field.name: _parsed(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_parsed(entry, kind.value_type) for entry in value]
    return value
