"""What one request may unpack, over all of its files."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import MEGABYTE

MOST_COLUMNS = 300  # of one table, also if it is joined from many files
CELL_BYTES = 8  # the least that a cell takes, even an empty one

_MOST_NAMES = 1000  # of columns in all files, with those that turn out to be no part of the log


class OverBudget(Refusal):
    """It ends the whole request, whereas a damaged file is only left out."""


@dataclass
class Budget:
    what: str  # "log" or "set"
    most_rows: int
    megabytes: float
    most_files: int = 1
    rows: int = 0
    size: int = 0
    names: set[str] = field(default_factory=set)

    @property
    def bytes_left(self) -> int:
        return int(self.megabytes * MEGABYTE) - self.size

    def check_files(self, count: int) -> None:
        if count > self.most_files:
            raise OverBudget(f"The {self.what} has {count:,} files; the limit is {self.most_files:,}.")

    def check(self, *, rows: int = 0, size: int = 0) -> None:
        """Whether so much more would fit. Ask before it is unpacked."""
        if self.rows + rows > self.most_rows:
            raise OverBudget(
                f"The {self.what} has at least {self.rows + rows:,} rows; the limit is {self.most_rows:,}."
            )
        if size > self.bytes_left:
            raise OverBudget(
                f"The unpacked {self.what} is at least {(self.size + size) / MEGABYTE:,.1f} MB; "
                f"the limit is {self.megabytes:g} MB."
            )

    def spend(self, *, rows: int = 0, size: int = 0, names: Iterable[str] = ()) -> None:
        self.check(rows=rows, size=size)
        self.rows += rows
        self.size += size
        self.names.update(names)
        if len(self.names) > _MOST_NAMES:
            raise self._too_wide(len(self.names))

    def check_joined(self, rows: int, columns: int) -> None:
        """Joining gives every row a cell in every column, however few of them its own file had."""
        if columns > MOST_COLUMNS:
            raise self._too_wide(columns)
        most_cells = int(self.megabytes * MEGABYTE) // CELL_BYTES
        if rows * columns > most_cells:
            raise OverBudget(
                f"The {self.what} has at least {rows:,} rows of {columns:,} columns; the limit is {most_cells:,} cells."
            )

    def _too_wide(self, columns: int) -> OverBudget:
        return OverBudget(f"The {self.what}'s files have at least {columns:,} columns; the limit is {MOST_COLUMNS}.")


def check_width(columns: int) -> None:
    """Of one file, which the others can do without."""
    if columns > MOST_COLUMNS:
        raise Refusal(f"it has {columns:,} columns; the limit is {MOST_COLUMNS}.")
