"""A large CSV file as a program writes it, through Arrow's parser, which is several times as fast as Python's.

Arrow cannot name a faulty row, fill a short one, or tell a file that is cut off. So any such file is left to Python's.
"""

from functools import reduce
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.csv

from tokenglass.rl.budget import Budget

LEAST_BYTES = 1_000_000
_BLOCK_BYTES = 4_000_000


def chunks(path: Path, separator: str, names: list[str], budget: Budget) -> list[pd.DataFrame] | None:
    """None unless it is UTF-8, and each row under its first line has a cell for each name and is not blank."""
    found = []
    rows = 0
    try:
        with pyarrow.csv.open_csv(
            pyarrow.OSFile(str(path)),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=names, skip_rows=1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
        ) as batches:
            for batch in batches:
                if _has_a_blank_row(batch):
                    return None
                found.append(batch.to_pandas().set_axis(pd.RangeIndex(rows + 2, rows + 2 + len(batch))))
                rows += len(batch)
                budget.check(rows=rows)
                budget.check_joined(rows, len(names))
    except pyarrow.ArrowInvalid:
        return None
    found = [chunk for chunk in found if len(chunk)]
    return found if found and not _ends_in_quotes(path, found[-1].iloc[-1, -1]) else None


def _has_a_blank_row(batch: Any) -> bool:
    lengths = reduce(pyarrow.compute.add, map(pyarrow.compute.binary_length, batch.columns[1:]))
    return pyarrow.compute.min(lengths).as_py() == 0


def _ends_in_quotes(path: Path, last_cell: str) -> bool:
    opened = b'"' + last_cell.replace('"', '""').encode()
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(opened)))
        return file.read() == opened
