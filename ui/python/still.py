"""Blocks as HTML that needs no script, style sheet or request.

A notebook that is not trusted keeps only plain tags, their own `style`, and images in data addresses. Text takes the
notebook's colour, so one drawing serves light and dark.
"""

import base64
import re
from collections.abc import Iterable, Sequence
from html import escape

from tokenglass.ui.framework import plots
from tokenglass.ui.framework.block_types import (
    Block,
    Box,
    Button,
    Chip,
    Figure,
    Fold,
    Graph,
    Heads,
    Menu,
    Meter,
    Picture,
    Strip,
    Table,
    Text,
)
from tokenglass.ui.python import graphs

_RULE = "1px solid rgba(128,136,150,0.35)"
_TEXTS = {
    "title": "font-size:17px;font-weight:600",
    "lead": "font-size:15px",
    "trend": "font-weight:600",
    "subtitle": "font-weight:600",
    "heading": "font-size:12px;font-weight:600",
    "caption": "font-size:12px;opacity:0.75",
    "warning": "border-left:3px solid rgb(230,120,20);padding-left:8px",
    "opening": "text-decoration:underline",
}
_BOXES = {
    "bubble": f"border:{_RULE};border-radius:8px;padding:4px 10px;margin:4px 0",
    "finding": f"border-top:{_RULE};margin-top:6px",
}
_ONLY_ON_THE_PAGE = {"actions", "inputs", "tools", "in-company", "when-alone", "outdated"}
# The page's captions also say what a click does, and here it does nothing.
_INVITATION = re.compile(
    r"(?:^|(?<=\.) )(?:Click an? [\w ,]+|Drag to zoom in)\.(?![^“]*”)|: click to select it, or drag to zoom in(?=\.$)"
)


def html(content: Iterable[Block | None]) -> str:
    style = f"border:{_RULE};border-radius:8px;padding:8px 14px;max-width:960px;font-size:14px;line-height:1.5"
    drawn = f'<div class="tokenglass tex2jax_ignore mathjax_ignore" style="{style}">{_all(content)}</div>'
    # Some notebooks set formulas between dollars and brackets, but not across tags.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", drawn).encode(errors="replace").decode()


def _all(content: Iterable[Block | None]) -> str:
    return "".join(map(_one, content))


def _tag(name: str, inner: str, style: str) -> str:
    return f'<{name} style="{style}">{inner}</{name}>'


def _one(block: Block | None) -> str:
    """A control, and whatever else needs the page, is left out."""
    match block:
        case Box() | Text() if _ONLY_ON_THE_PAGE & set(block.style.split()):
            return ""
        case Box():
            return _box(block)
        case Text():
            text = _INVITATION.sub("", block.text) if block.style == "caption" else block.text
            style = _TEXTS.get(block.style.partition(" ")[0], "")
            return text and _tag("div", escape(text), f"margin:4px 0;white-space:pre-wrap;{style}")
        case Fold(title=title) | Menu(label=title):
            inner = _all(block.children)
            return inner and f"<details><summary>{escape(title)}</summary>{inner}</details>"
        case Strip():
            return _strip(block)
        case Chip():
            return (
                _tag("code", escape(block.label), f"padding:1px 4px;white-space:pre-wrap;{_ground(block.shade)}") + " "
            )
        case Meter():
            width = round(80 * min(abs(block.fraction), 1))
            ground = _ground(-100 if block.fraction < 0 else 100)
            return _tag("span", "", f"display:inline-block;height:8px;width:{width}px;{ground}") + escape(
                f" {block.label}"
            )
        case Table():
            return _table(block)
        case Heads():
            return _heads(block)
        case Figure() | Graph():
            svg = plots.svg(block) if isinstance(block, Figure) else graphs.svg(block)
            drawing = base64.b64encode(svg.encode(errors="replace")).decode()
            return _image(f"data:image/svg+xml;base64,{drawing}", block.name)
        case Picture():
            return _image(block.source, block.label)
    return ""


def _box(box: Box) -> str:
    kind = box.style.partition(" ")[0]
    parts = [part for part in map(_one, box.children) if part]
    if kind == "columns":
        parts = [_tag("div", part, "display:inline-block;vertical-align:top;margin-right:24px") for part in parts]
    elif kind in ("row", "said", "handed"):
        gap = 0 if kind == "handed" else 6
        parts = [_tag("div", part, f"display:inline-block;margin-right:{gap}px") for part in parts]
    return _tag("div", "".join(parts), _BOXES.get(kind, "")) if parts else ""


def _ground(shade: int) -> str:
    if not shade:
        return ""
    return f"background-color:rgba({'37,122,235' if shade > 0 else '230,120,20'},{abs(shade) * 0.0062:.3f});"


def _image(source: str, label: str) -> str:
    name = escape(label).replace("$", "&#36;").replace("\\", "&#92;")
    return f'<div><img src="{escape(source)}" alt="{name}" style="max-width:100%"></div>'


def _strip(strip: Strip) -> str:
    tokens = []
    for at, (label, marks) in enumerate(zip(strip.labels, strip.marks, strict=True)):
        style = _ground(strip.shades[at] if strip.shades else 0) + f"border-right:{_RULE};"
        style += "text-decoration:line-through;" * ("clipped" in marks)
        style += "font-weight:700" * (at == strip.selected)
        text = label if "literal" in marks else label.replace("·", " ")
        tokens.append(_tag("span", escape(text), style) + "<br>" * label.endswith("↵"))
    return _tag("div", "".join(tokens), "white-space:pre-wrap;line-height:1.8")


def _cell(content: str | Block) -> str:
    match content:
        case str():
            return escape(content)
        case Button(action="read"):  # its label is the row's prompt
            return escape(content.label)
        case Box(style="row"):
            return " ".join(map(_cell, content.children))
    return _one(content)


def _table(table: Table) -> str:
    style = f"text-align:left;vertical-align:top;white-space:pre-wrap;padding:3px 10px;border-bottom:{_RULE}"
    rows = [[_tag("td", _cell(cell), style) for cell in row] for row in table.rows]
    return _grid([[_tag("th", escape(name), style) for name in table.header], *rows], 13)


def _heads(grid: Heads) -> str:
    """A column for each layer, as on the page."""
    style = "text-align:center;padding:2px;white-space:nowrap;"
    values = grid.values or [""] * len(grid.heads)
    cells = {
        place: _tag("td", escape(value), style + _ground(shade))
        for place, value, shade in zip(grid.heads, values, grid.shades or [0] * len(values), strict=True)
    }
    layers = sorted({layer for layer, _ in cells})
    rows = [[_tag("th", str(name), style) for name in ("layer", *layers)]]
    for head in sorted({head for _, head in cells}, key=lambda head: (head < 0, head)):
        name = _tag("th", "MLP" if head < 0 else f"head {head}", style)
        rows.append([name, *(cells.get((layer, head), "<td></td>") for layer in layers)])
    return _grid(rows, 10 if len(layers) > 16 else 12)


def _grid(rows: Sequence[Sequence[str]], font_size: int) -> str:
    inner = "".join(f"<tr>{''.join(row)}</tr>" for row in rows if row)
    style = f"border-collapse:collapse;table-layout:auto;margin:4px 0;font-size:{font_size}px"
    return _tag("div", _tag("table", inner, style), "overflow-x:auto")
