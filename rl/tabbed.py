"""Rows of tab-separated text. Spreadsheets quote such cells, and other programs write a quotation mark as it is."""

import csv
import re
from collections import deque
from collections.abc import Iterator

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def rows(lines: Iterator[str], width: int) -> Iterator[list[str] | None]:
    """None stands for the end of a file that is cut off inside a quoted cell."""
    waiting: deque[str] = deque()
    taken: list[str] = []
    has_ended = False

    def following() -> Iterator[str]:
        nonlocal has_ended
        while line := waiting.popleft() if waiting else next(lines, ""):
            taken.append(line)
            yield line
        has_ended = True

    while True:
        taken.clear()
        has_ended = False
        try:
            row = next(csv.reader(following(), delimiter="\t", strict=True))
        except StopIteration:
            return
        except csv.Error:  # the quotation marks were part of the text
            row = None
        are_rows = all(line.count("\t") == width - 1 or line.isspace() for line in taken)
        if row is None and has_ended and not are_rows:
            yield None
            return
        if row is None or (len(taken) > 1 and are_rows):
            waiting.extendleft(reversed(taken[1:]))
            row = list(map(_unquoted, taken[0].removesuffix("\n").split("\t")))
        yield row


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
