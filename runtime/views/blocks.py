"""The parts that a page is made of. Each is plain JSON, which assets/web draws with `textContent` only.

A `field` is a dotted path into the tab's state. `assign` sets fields and redraws; `action` runs work on the server.
"""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image

from runtime.tokens import Token

Block = dict[str, Any]
Child = Block | None
Cell = str | Block
Rows = list[list[Cell]]


def _block(type_: str, **properties: Any) -> Block:
    return {"type": type_} | {name: value for name, value in properties.items() if value is not None}


def box(style: str, *children: Child) -> Block:
    return _block("box", style=style, children=[child for child in children if child])


def row(*children: Child) -> Block:
    return box("row", *children)


def columns(*children: Child) -> Block:
    return box("columns", *children)


def card(title: str, *children: Child) -> Block:
    return box("card", text(title, "title"), *children) | {"name": title}


def fold(name: str, title: str, opened: Mapping[str, bool], content: Callable[[], Iterable[Child]]) -> Block:
    """Its content is computed only while it is open."""
    children = [child for child in content() if child] if opened.get(name) else []
    return _block("fold", field=f"open.{name}", title=title, children=children)


def text(content: str, style: str = "plain") -> Block:
    return _block("text", text=content, style=style)


def caption(content: str) -> Block:
    return text(content, "caption")


def link(label: str, url: str) -> Block:
    return _block("link", label=label, url=url)


def button(
    label: str,
    action: str | None = None,
    *,
    assign: Mapping[str, Any] | None = None,
    args: Mapping[str, Any] | None = None,
    style: Literal["primary", "quiet", "chip"] | None = None,
    pressed: bool | None = None,
    hint: str | None = None,
) -> Block:
    return _block(
        "button", label=label, action=action, assign=assign, args=args, style=style, pressed=pressed, hint=hint
    )


def command(label: str, name: str, **args: Any) -> Block:
    """A button for something that the browser does: `download`, `copy`, `share` or `offline`."""
    return _block("button", label=label, command=name, args=args)


def control(kind: str, field: str, label: str, **properties: Any) -> Block:
    """`fallback` is shown while the field is null; `submit` is the action for Enter; `bare` hides the label."""
    return _block("control", kind=kind, field=field, label=label, **properties)


def select(field: str, label: str, options: Mapping[Any, str], **properties: Any) -> Block:
    return control("select", field, label, options=list(options.items()), **properties)


def slider(field: str, label: str, low: float, high: float, step: float, **properties: Any) -> Block:
    return control("slider", field, label, min=low, max=high, step=step, **properties)


def number(field: str, label: str, **properties: Any) -> Block:
    return control("number", field, label, **properties)


def check(field: str, label: str, **properties: Any) -> Block:
    return control("check", field, label, **properties)


def upload(label: str, action: str, accept: str, limit_mb: float) -> Block:
    return _block("upload", label=label, action=action, accept=accept, limit=limit_mb)


def strip(
    tokens: Sequence[Token],
    name: str,
    shades: Sequence[float] | np.ndarray | None = None,
    *,
    field: str | None = None,
    selected: int | None = None,
    assign: Mapping[str, Any] | None = None,
    marks: Sequence[str] | None = None,
) -> Block:
    """Tokens to click, shaded from -1 to 1. A click sets `field` to the token's position."""
    classes = [
        " ".join(filter(None, (mark, "special" * token.special, "split" * token.split)))
        for token, mark in zip(tokens, marks or [""] * len(tokens), strict=True)
    ]
    percent = None if shades is None else np.rint(np.clip(shades, -1, 1) * 100).astype(int).tolist()
    labels = [token.label for token in tokens]
    return _block(
        "strip", name=name, labels=labels, marks=classes, shades=percent, field=field, selected=selected, assign=assign
    )


def chip(label: str, shade: float = 0, assign: Mapping[str, Any] | None = None, hint: str | None = None) -> Block:
    """One token, or one number, on a shaded ground."""
    return _block("chip", label=label, shade=round(100 * float(np.clip(shade, -1, 1))), assign=assign, hint=hint)


def meter(fraction: float) -> Block:
    return _block("meter", fraction=float(fraction), label=percent(fraction))


def table(name: str, header: Sequence[str], rows: Iterable[Sequence[Cell]], selected: int | None = None) -> Block:
    return _block("table", name=name, header=list(header), rows=[list(cells) for cells in rows], selected=selected)


def picture(pixels: np.ndarray, label: str, overlay: np.ndarray | None = None, side: int = 360) -> Block:
    """`overlay` is a grid of shades from 0 to 1, stretched over the whole picture."""
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    cells = None if overlay is None else np.rint(overlay * 100).astype(int).tolist()
    return _block("picture", source=data_url(image, "JPEG"), label=label, overlay=cells)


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


def short_name(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2]
