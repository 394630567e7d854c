"""The table in a file of problems: also a workbook, a gzipped file, or plain lines."""

import csv
import gzip
import re
import tempfile
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pandas as pd

from tokenglass.rl import tables
from tokenglass.rl.budget import MOST_COLUMNS, Budget
from tokenglass.rl.problems import lines
from tokenglass.rl.problems.layout import KNOWN_NAMES, PROMPT_NAMES
from tokenglass.rl.problems.sets import check_count
from tokenglass.rl.tables import Table, plain_name, read_table
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.files import decode_text, read_bytes
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.base.tasks import finish
from tokenglass.runtime.models import hub

SUFFIXES = (*tables.SUFFIXES, ".xlsx", ".gz")

_SHEET_ROWS = 1_048_576
_HEADER_WITHIN = 20  # lines


def open_table(path: Path, name: str = "") -> Table:
    name = name or path.name
    limits = in_force().limits
    budget = Budget("set", limits.problems, limits.set_file_mb)
    suffix = path.suffix.lower()
    with tempfile.TemporaryDirectory() as folder:
        if suffix == ".gz":
            return open_table(_unzipped(path, Path(folder), budget), name)
        if suffix == ".xlsx":
            path = _first_sheet(path, Path(folder) / "sheet.csv", budget)
        if suffix == ".txt" and _is_plain(text := decode_text(read_bytes(path, limits.set_file_mb, "set"))):
            return _of_lines(name, text)
        table = finish(read_table(path, budget, KNOWN_NAMES, name))
    if table.cut_off:  # a trainer's log may be unfinished, but a set that is cut off is damaged
        raise Refusal(f"{table.name}: {table.cut_off.fault}.")
    return table


def table_on_the_hub(repo: str, name: str) -> Table:
    if not (in_force().open_models and hub.is_hub_id(repo)):
        raise Refusal("data sets on the Hub are not offered here. Upload the file instead.", field="dataset")
    with hub.data_file(repo, name, in_force().limits.set_file_mb) as path:
        return open_table(path)


def _unzipped(path: Path, folder: Path, budget: Budget) -> Path:
    try:
        with gzip.open(path) as file:
            content = file.read(int(budget.megabytes * MEGABYTE) + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"{path.name} cannot be unpacked: {summary(error)}.") from None
    budget.check(size=len(content))
    inner = folder / f"set{Path(path.stem).suffix.lower().removesuffix('.gz')}"
    inner.write_bytes(content)
    return inner


def _first_sheet(path: Path, copy: Path, budget: Budget) -> Path:
    """As CSV, in which a title above the header is known. Formulas are read as their saved values."""
    import openpyxl  # late, since few visitors bring a workbook

    try:
        with zipfile.ZipFile(path) as archive:
            budget.check(size=sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as source, copy.open("w", newline="", encoding="utf-8") as file:
            for sheet in openpyxl.load_workbook(source, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # a sheet's own word on its size is often wrong
                for row in islice(sheet.iter_rows(values_only=True), _SHEET_ROWS):
                    if any(cell is not None for cell in row):
                        csv.writer(file).writerow(_without_empty_end(row[: MOST_COLUMNS + 1]))
                        budget.check(size=file.tell())  # a text that many cells share is stored once
                if file.tell():
                    break
    except (zipfile.BadZipFile, zlib.error, ParseError, KeyError, IndexError, ValueError, OSError) as error:
        raise Refusal(f"{path.name} cannot be read as a workbook: {summary(error)}.") from None
    return copy


def _without_empty_end(row: tuple[object, ...]) -> tuple[object, ...]:
    return row[: max((at + 1 for at, cell in enumerate(row) if cell is not None), default=0)]


def _is_plain(text: str) -> bool:
    """It is neither JSON nor a table with a header."""
    cells = (cell for line in text[:10_000].splitlines()[:_HEADER_WITHIN] for cell in re.split(r"[,;\t|]", line)[:50])
    has_header = any(plain_name(cell.strip(' "')) in PROMPT_NAMES for cell in cells)
    return not has_header and not re.match(r'\s*(\{\s*"|\[\s*[{"])', text)


def _of_lines(name: str, text: str) -> Table:
    filled = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    if not filled:
        raise Refusal(f"{name}: it has no rows.")
    check_count(len(filled))
    rows = list(map(lines.split, filled.values()))
    return Table(name, pd.DataFrame(rows, index=list(filled), columns=["prompt", "answer"], dtype="str"))
