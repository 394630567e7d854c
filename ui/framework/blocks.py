"""Short ways to make the blocks that views use most. The browser draws their text with `textContent` only."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from PIL import Image

from tokenglass.runtime.text.tokens import Token
from tokenglass.ui.framework.block_types import (
    About,
    Assign,
    Block,
    Box,
    Chip,
    Fold,
    Meter,
    Picture,
    Strip,
    Table,
    Text,
)

Child = Block | None
Cell = str | Block
Rows = list[list[Cell]]


def present(children: Iterable[Child]) -> list[Block]:
    return [child for child in children if child]


def box(style: str, *children: Child, about: About | None = None) -> Box:
    return Box(style, present(children), about=about)


def row(*children: Child) -> Box:
    return box("row", *children)


def columns(*children: Child) -> Box:
    return box("columns", *children)


def card(title: str, *children: Child, style: str = "card") -> Box:
    return Box(style, present([Text(title, "title"), *children]), name=title)


def fold(name: str, title: str, opened: Mapping[str, bool], content: Callable[[], Iterable[Child]]) -> Fold:
    """Its content is computed only while it is open."""
    return Fold(f"open.{name}", title, present(content()) if opened.get(name) else [])


def takeaway(content: str) -> Text:
    """The finding with which a tab opens."""
    return Text(content, "takeaway")


def caption(content: str) -> Text:
    return Text(content, "caption")


def warning(content: str) -> Text:
    return Text(content, "warning")


def strip(
    tokens: Sequence[Token],
    name: str,
    shades: Sequence[float] | np.ndarray | None = None,
    *,
    field: str | None = None,
    selected: int | None = None,
    assign: Assign | None = None,
    marks: Sequence[str] | None = None,
    tinted: bool | None = None,
    numbers: Mapping[str, np.ndarray] | None = None,
    about: About | None = None,
) -> Strip:
    """Tokens to click, shaded from -1 to 1."""
    return Strip(
        name,
        labels=[token.label for token in tokens],
        marks=[_marked(token, mark) for token, mark in zip(tokens, marks or [""] * len(tokens), strict=True)],
        shades=None if shades is None else np.rint(np.clip(shades, -1, 1) * 100).astype(int).tolist(),
        field=field,
        selected=selected,
        assign=assign,
        tinted=tinted,
        numbers={name: values.tolist() for name, values in numbers.items()} if numbers else None,
        about=about,
    )


def _marked(token: Token, mark: str) -> str:
    if token.special:
        mark += " special"
    if token.split:
        mark += " split"
    if "·" in token.text:  # which the browser would take for a space
        mark += " literal"
    return mark.strip()


def chip(label: str, shade: float = 0, assign: Assign | None = None, hint: str | None = None) -> Chip:
    """One token, or one number, on a shaded ground."""
    return Chip(label, round(100 * float(np.clip(shade, -1, 1))), assign, hint)


def meter(fraction: float) -> Meter:
    return Meter(float(fraction), percent(fraction))


def table(name: str, header: Sequence[str], rows: Iterable[Sequence[Cell]], selected: int | None = None) -> Table:
    return Table(name, list(header), [list(cells) for cells in rows], selected)


def picture(pixels: np.ndarray, label: str, overlay: np.ndarray | None = None, side: int = 360) -> Picture:
    """`overlay` is a grid of shades from 0 to 1, stretched over the whole picture."""
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    cells = None if overlay is None else np.rint(overlay * 100).astype(int).tolist()
    return Picture(data_url(image, "JPEG"), label, cells)


def data_url(image: Image.Image, kind: str = "PNG") -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def scaled(values: np.ndarray, top: float | None = None) -> np.ndarray:
    """Values as shades: the largest in size, or `top`, becomes 1."""
    return values / (top or float(np.abs(values).max(initial=0)) or 1)


def percent(fraction: float) -> str:
    if 0 < abs(fraction) < 0.0005:
        return "<0.1%"
    return f"{fraction:.0%}" if 0.0995 <= abs(fraction) < 0.995 else f"{fraction:.1%}"


def quoted(token: Token) -> str:
    return f"“{token.label}”"


def excerpt(text: str, letters: int = 60) -> str:
    """A text's beginning, on one line and in quotation marks."""
    line = " ".join(text[: 4 * letters].split())
    return f"“{line}”" if len(line) <= letters else f"“{line[: letters - 1]}…”"


def short_name(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2]


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
