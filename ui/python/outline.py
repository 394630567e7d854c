"""Any reply as blocks, for the endpoints that have no card: its fields, and the first rows of its tables."""

from collections.abc import Iterator
from typing import Any

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Strip, Text

_ROWS = 12
_COLUMNS = 10
_ITEMS = 8
_TOKENS = 2000
_LETTERS = 3000
_LETTERS_IN_A_CELL = 160


def draw(endpoint: str, reply: Json) -> Iterator[Block]:
    yield Text(endpoint.replace("_", " ").capitalize() or "Result", "title")
    tables = {name: value for name, value in reply.items() if _has_rows(value)}
    fields = [
        (name, f"{len(value):,} characters" if name.endswith("base64") else brief(value, _LETTERS))
        for name, value in reply.items()
        if name not in tables
    ]
    if fields:
        yield blocks.table("Fields", [], fields)
    for name, rows in tables.items():
        yield Text(name, "heading")
        yield from table(name, rows)


def table(name: str, rows: list[Any]) -> Iterator[Block]:
    most = _ROWS
    if name == "tokens" and isinstance(rows[0], dict) and "label" in rows[0]:
        most = _TOKENS
        yield strip(rows[:most])
    else:
        records = [row if isinstance(row, dict) else dict(enumerate(row)) for row in rows[:most]]
        keys = list(dict.fromkeys(key for record in records for key in record))
        cells = [[brief(record.get(key, "")) for key in keys[:_COLUMNS]] for record in records]
        yield blocks.table(name, list(map(str, keys[:_COLUMNS])), cells)
        if len(keys) > _COLUMNS:
            yield blocks.caption(f"These are the first {_COLUMNS} of {len(keys):,} columns.")
    if len(rows) > most:
        yield blocks.caption(f"These are the first {most:,} of {len(rows):,}. to_pandas({name!r}) has them all.")


def strip(tokens: list[Json], shades: list[float] | None = None) -> Strip:
    """Of tokens as a reply has them, shaded from -1 to 1."""
    marks = ["literal" if "·" in token["text"] else "" for token in tokens]
    rounded = None if shades is None else [round(100 * shade) for shade in shades]
    return Strip("Tokens", [token["label"] for token in tokens], marks, rounded)


def brief(value: Any, letters: int = _LETTERS_IN_A_CELL) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        text = value.get("label") or ", ".join(f"{key}: {brief(each)}" for key, each in value.items())
    elif isinstance(value, list | tuple):
        text = ", ".join(map(brief, value[:_ITEMS])) + f", … ({len(value):,} in all)" * (len(value) > _ITEMS)
    else:
        text = value
    text = str(text)
    return text if len(text) <= letters else text[: letters - 1] + "…"


def _has_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict | list) for row in value)
