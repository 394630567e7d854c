"""A parquet file in chunks. A few bytes of it can stand for gigabytes, so it is measured before it is unpacked."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.parquet
import pydantic_core

from tokenglass.rl.budget import CELL_BYTES, Budget, check_width
from tokenglass.runtime.base.errors import Refusal

_CHUNK_ROWS = 1000
_MOST_NESTED_BYTES = 16_000_000  # as Python's objects, they take up to fifty times as much

_Piece = tuple[int, int, Any]  # a row group, a column, and what the footer says of that column there


def chunks(path: Path, budget: Budget) -> Iterator[pd.DataFrame]:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_width(file.metadata.num_columns)
        budget.check(rows=file.metadata.num_rows)
        _check_unpacked_size(path, file, budget)
        done = 0
        for batch in file.iter_batches(_CHUNK_ROWS):
            table = pyarrow.Table.from_batches([batch]).flatten().flatten()
            columns = {}
            for name, cells in zip(table.column_names, table.columns, strict=True):
                if "binary" in str(cells.type):  # a picture, or other bytes
                    budget.spend(size=cells.nbytes)
                else:
                    columns[name] = _as_series(cells)
                    budget.spend(size=columns[name].nbytes)
            frame = pd.DataFrame(columns)
            frame.index = pd.RangeIndex(done + 1, done + 1 + len(frame))
            done += len(frame)
            yield frame


def _check_unpacked_size(path: Path, file: Any, budget: Budget) -> None:
    """The footer gives the size of the encoded values, in which one that repeats is counted once."""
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
        return
    size -= sum(facts.total_uncompressed_size for *_, facts in repeating)
    with pyarrow.parquet.ParquetFile(path, read_dictionary=range(file.metadata.num_columns)) as encoded:
        for group, at, facts in repeating:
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
    is_wrapped = pyarrow.types.is_dictionary(cells.type) or isinstance(cells.type, pyarrow.BaseExtensionType)
    return pd.Series(cells.to_pylist()) if is_wrapped else cells.to_pandas()


def _as_json(cells: Any) -> Iterator[str | None]:
    if cells.nbytes <= _MOST_NESTED_BYTES:
        for cell in cells.to_pylist():
            yield None if cell is None else pydantic_core.to_json(cell, inf_nan_mode="null").decode()
    elif len(cells) > 1:
        yield from _as_json(cells[: len(cells) // 2])
        yield from _as_json(cells[len(cells) // 2 :])
    else:
        raise Refusal(f"one of its cells holds a list of more than {_MOST_NESTED_BYTES // 1_000_000} MB.")
