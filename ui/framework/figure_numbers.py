"""A figure's numbers as CSV."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenglass.rl.export.curves import as_cell, as_csv
from tokenglass.ui.framework.block_types import Block, Figure, Graph, Heads, Strip
from tokenglass.ui.framework.cards import walk
from tokenglass.ui.framework.figures import values_of

Rows = Iterator[Sequence[object]]
_HARMLESS = re.compile(r"[A-Za-z][\w ,.:()@%-]*|0|[1-9]\d{0,8}|")


def has_numbers(figure: Block) -> bool:
    return any(isinstance(block, Figure) or getattr(block, "numbers", None) for block in walk([figure]))


def csv_of(figure: Block) -> str:
    if isinstance(figure, Graph):
        return as_csv(list(map(str, figure.numbers[0])), figure.numbers[1:])
    block = next((block for block in walk([figure]) if isinstance(block, Figure | Heads)), figure)
    rows = _plot(block) if isinstance(block, Figure) else _heads(block) if isinstance(block, Heads) else _texts(block)
    return as_csv(list(map(str, next(rows))), rows)


def _heads(grid: Heads) -> Rows:
    yield "layer", "head", "value"
    for (layer, head), value in zip(grid.heads, grid.numbers or (), strict=False):
        yield layer, "MLP" if head < 0 else head, value


def _texts(block: Block) -> Rows:
    strips = [strip for strip in walk([block]) if isinstance(strip, Strip) and strip.numbers]
    yield "text", "position", "token", *((strips[0].numbers or ()) if strips else ())
    for strip in strips:
        for at, (label, *values) in enumerate(zip(strip.labels, *(strip.numbers or {}).values(), strict=True)):
            yield strip.name, at, as_cell(label), *values


def _plot(figure: Figure) -> Rows:
    x = figure.layout["xaxis"]
    y = figure.layout["yaxis"]
    across, up = (axis.get("title", {}).get("text") or name for axis, name in ((x, "x"), (y, "y")))
    if figure.data and figure.data[0]["type"] == "heatmap":
        trace = figure.data[0]
        values = values_of(trace)
        rows, columns = (
            [trace.get(f"{name}0", 0) + at * trace.get(f"d{name}", 1) for at in range(count)]
            for name, count in zip("yx", values.shape, strict=True)
        )
        yield f"{up} \\ {across}", *(_tick(x, column) for column in columns)
        yield from ((_tick(y, row), *map(str, line)) for row, line in zip(rows, values, strict=True))
        return
    labels = _labels(x)
    yield "series", *(["position"] if labels else []), _name(across), _name(up)
    for trace in figure.data:
        for name, points in _series(trace, figure.name).items():
            for at, value in points:
                yield _name(name), f"{at:g}", *([_name(labels.get(at, ""))] if labels else []), value


def _series(trace: Mapping[str, Any], unnamed: str) -> dict[str, list[tuple[float, float]]]:
    points = list(zip(trace["x"], trace["y"], strict=True))
    if trace.get("fill") != "toself":
        return {trace.get("name", unnamed): points}
    half = len(points) // 2  # a band goes out along its top, and back along its bottom
    return {f"{trace['meta']} (95% low)": points[half:][::-1], f"{trace['meta']} (95% high)": points[:half]}


def _name(label: str) -> str:
    """Bare where a spreadsheet would take it for what it is."""
    text = html.unescape(label)
    return text if _HARMLESS.fullmatch(text) else as_cell(text)


def _labels(axis: Mapping[str, Any]) -> dict[float, str]:
    return dict(zip(axis.get("tickvals", ()), axis.get("ticktext", ()), strict=True))


def _tick(axis: Mapping[str, Any], place: float) -> object:
    """The place, with its label where the axis has one."""
    label = html.unescape(_labels(axis).get(place, ""))
    return f"{place:g}" if label in ("", f"{place:g}") else f"{place:g}: {label}"
