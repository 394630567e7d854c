"""The page's Plotly figures, drawn without Plotly: lines, bands, bars and heatmaps, in a grid of panels.

Plotly is megabytes of script. A sketch serves until it has loaded, and wherever it never does: in embeds, downloads,
files and notebooks. Places along x are shares of the width, so one sketch fits any width.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.framework import plot_marks
from tokenglass.ui.framework.block_types import Figure
from tokenglass.ui.framework.plot_axes import Axis, Spec, fitted
from tokenglass.ui.framework.svg import LETTER, Node, markup, node, percent, pinned, plain, text

_GRID = "rgba(128,136,150,0.2)"
_X_TICKS = 6  # across the whole width
# In pixels:
_FONT = 11
_TOP = 8
_LINE = 18  # of a title, or of a row of labels
_Y_TICK = 40
_NARROWEST = 280  # plot, without its margins
_NOTEBOOK = 640
_WIDTH = Axis({})


@dataclass(frozen=True)
class Sketch:
    nodes: list[Node]  # the content of an <svg> that is as wide as the plot, and lets its labels overflow
    legend: list[tuple[Node, str]]
    left: int  # the margins for those labels, in pixels
    right: int
    height: int
    axes: dict[str, Json]  # by which the browser finds the point under the pointer


@dataclass(frozen=True)
class _Frame:
    xs: Mapping[str, Axis]  # by Plotly's names for them
    ys: Mapping[str, Axis]
    whole: Axis  # the height of all panels, from 0 to 1

    def axes_of(self, item: Spec) -> tuple[Axis, Axis]:
        """On which a shape or an annotation is placed."""
        name, _, domain = item.get("yref", "y").partition(" ")
        y = self.ys.get(name, self.whole)
        x = self.xs.get(item.get("xref", "x"), _WIDTH)
        return x, Axis({}, start=y.start, end=y.end) if domain else y


def sketch(figure: Figure) -> Sketch:
    layout = dict(figure.layout)
    shapes = layout.pop("shapes")
    bare, frame = _without_shapes(json.dumps([figure.data, layout]))
    below = [_shape(shape, *frame.axes_of(shape)) for shape in shapes if shape.get("layer") == "below"]
    above = [_shape(shape, *frame.axes_of(shape)) for shape in shapes if shape.get("layer") != "below"]
    return replace(bare, nodes=[node("g", *below), *bare.nodes, node("g", *above)])


@lru_cache(maxsize=8)  # a new selection changes only the shapes
def _without_shapes(as_json: str) -> tuple[Sketch, _Frame]:
    data, layout = json.loads(as_json)
    traces = _side_by_side(list(_stacked(data)), layout.get("barmode", "group"))
    named = [trace for trace in traces if layout["showlegend"] and "name" in trace and trace.get("showlegend", True)]
    height = layout["height"] - _LINE * bool(named)
    xs = dict(_axes(layout, traces, "x", _WIDTH))
    whole = Axis({}, start=max(height - max(map(_x_margin, xs.values())), height / 3), end=_TOP)
    ys = dict(_axes(layout, traces, "y", whole))
    frame = _Frame(xs, ys, whole)
    left = max(map(_y_margin, ys.values()))
    has_uprights = all(trace["type"] == "scatter" for trace in traces)
    nodes = [
        *(_grid(x, y, has_uprights) for x, y in product(xs.values(), ys.values())),
        *(_x_labels(x, whole.start, height) for x in xs.values()),
        *(_y_labels(y, left) for y in ys.values()),
        *(plot_marks.marks(trace, xs[trace.get("xaxis", "x")], ys[trace.get("yaxis", "y")]) for trace in traces),
        *(_annotation(note, *frame.axes_of(note)) for note in layout.get("annotations", ())),
    ]
    scales = (trace for trace in traces if trace["type"] == "heatmap" and trace.get("showscale", True))
    right = max((22 + LETTER * _letters(plot_marks.colour_axis(trace, whole).ticks(6)) for trace in scales), default=12)
    axes = {
        name: {"low": axis.low, "high": axis.high, "start": axis.start, "end": axis.end, "isLog": axis.is_log}
        for name, axis in (xs | ys).items()
    }
    legend = [(plot_marks.sign(trace), plain(trace["name"])) for trace in named]
    return Sketch(nodes, legend, round(left), round(right), height, axes), frame


def svg(figure: Figure) -> str:
    """On white and at one width, as a file of its own."""
    drawn = sketch(figure)
    entries = []
    across = 8.0
    down = 4
    for sign, name in drawn.legend:
        width = 40 + LETTER * len(name)
        if across + width > _NOTEBOOK:
            across = 8
            down += _LINE
        entries.append(node("g", sign, node("text", name, x=26, y=10), transform=f"translate({across:.0f} {down})"))
        across += width
    top = down + _LINE if entries else 0
    size = {"width": _NOTEBOOK, "height": top + drawn.height}
    inside = {"x": drawn.left, "y": top, "width": _NOTEBOOK - drawn.left - drawn.right, "height": drawn.height}
    parts = [node("rect", fill="white", **size), node("svg", *drawn.nodes, overflow="visible", **inside), *entries]
    style = {"fill": "#4b5563", "font_family": "system-ui, sans-serif", "font_size": _FONT}
    box = f"0 0 {_NOTEBOOK} {size['height']}"
    return markup(node("svg", *parts, xmlns="http://www.w3.org/2000/svg", viewBox=box, **size, **style))


def _stacked(traces: Sequence[Spec]) -> Iterator[Spec]:
    """Each area of a stack becomes its outline."""
    floor = None
    for trace in traces:
        if "stackgroup" not in trace:
            yield trace
            continue
        below = np.zeros(len(trace["y"])) if floor is None else floor
        floor = below + np.nan_to_num(np.array(trace["y"], dtype=float))
        outline = {"x": [*trace["x"], *trace["x"][::-1]], "y": [*floor.tolist(), *below[::-1].tolist()]}
        yield {**trace, **outline, "fill": "toself", "fillcolor": trace["line"]["color"], "opacity": 0.5}


def _side_by_side(traces: list[Spec], mode: str) -> list[Spec]:
    """Tells each series of bars its place `among` those that share their positions."""
    bars = [at for at, trace in enumerate(traces) if trace["type"] == "bar" and mode == "group"]
    return [{**trace, "among": (bars.index(at), len(bars))} if at in bars else trace for at, trace in enumerate(traces)]


def _axes(layout: Mapping[str, Spec], traces: Sequence[Spec], along: str, whole: Axis) -> Iterator[tuple[str, Axis]]:
    for key, spec in layout.items():
        if key.startswith(f"{along}axis"):
            name = key.replace("axis", "")
            own = [trace for trace in traces if trace.get(f"{along}axis", along) == name]
            start, end = whole.at(spec.get("domain", (0, 1))).round(2).tolist()
            yield name, fitted(spec, own, along, start, end)


def _letters(ticks: Sequence[tuple[float, str]]) -> int:
    return max((len(plain(label)) for _, label in ticks), default=0)


def _x_ticks(x: Axis) -> list[tuple[float, str]]:
    return x.ticks(math.ceil(_X_TICKS * (x.end - x.start)))


def _slant(x: Axis) -> int:
    """In degrees. Named ticks that would run into each other on a phone are slanted too."""
    ticks = _x_ticks(x)
    is_crowded = "ticktext" in x.spec and LETTER * _letters(ticks) * len(ticks) > _NARROWEST
    return x.spec.get("tickangle", -60 if is_crowded else 0)


def _x_margin(x: Axis) -> float:
    ticks = _x_ticks(x)
    slanted = 6 + LETTER * _letters(ticks) * abs(math.sin(math.radians(_slant(x))))
    return max(slanted, _LINE * bool(ticks)) + _LINE * bool(x.title)


def _x_labels(x: Axis, bottom: float, height: float) -> Node:
    ticks = _x_ticks(x)
    if slant := _slant(x):
        labels = [pinned(at, bottom + 6, text(name, 0, 4, "end", transform=f"rotate({slant})")) for at, name in ticks]
    else:
        labels = [text(name, percent(at), bottom + 14) for at, name in ticks]
    shrinking = f"font-size:min({_FONT}px,{100 / max(len(ticks), 1):.2f}cqw)"
    return node("g", node("g", *labels, style=shrinking), text(x.title, percent((x.start + x.end) / 2), height - 4))


def _y_ticks(y: Axis) -> list[tuple[float, str]]:
    return y.ticks(y.spec.get("nticks") or round((y.start - y.end) / _Y_TICK))


def _y_margin(y: Axis) -> float:
    return 12 + LETTER * _letters(_y_ticks(y)) + _LINE * bool(y.title)


def _y_labels(y: Axis, margin: float) -> Node:
    ticks = _y_ticks(y)
    size = round(min(_FONT, (y.start - y.end) / max(len(ticks), 1)), 1)
    labels = node("g", *(text(label, -5, place + size / 3, "end") for place, label in ticks), font_size=size)
    return node("g", labels, text(y.title, round(-(y.start + y.end) / 2), _FONT - margin, transform="rotate(-90)"))


def _grid(x: Axis, y: Axis, has_uprights: bool) -> Node:
    levels = [round(place, 1) for place, _ in _y_ticks(y) if y.spec.get("showgrid", True)]
    uprights = [percent(place) for place, _ in _x_ticks(x) if x.spec.get("showgrid", has_uprights)]
    return node(
        "g",
        *(node("line", x1=percent(x.start), x2=percent(x.end), y1=level, y2=level) for level in levels),
        *(node("line", x1=upright, x2=upright, y1=y.start, y2=y.end) for upright in uprights),
        stroke=_GRID,
    )


def _shape(shape: Spec, x: Axis, y: Axis) -> Node:
    shares = x.clamped([shape["x0"], shape["x1"]])
    heights = [round(height, 1) for height in y.clamped([shape["y0"], shape["y1"]])]
    pen = plot_marks.pen(shape.get("line", {}))
    if shape["type"] == "line":
        return node("line", x1=percent(shares[0]), x2=percent(shares[1]), y1=heights[0], y2=heights[1], **pen)
    size = {"width": percent(abs(shares[1] - shares[0])), "height": round(abs(heights[1] - heights[0]), 1)}
    return node("rect", x=percent(min(shares)), y=min(heights), fill=shape.get("fillcolor", "none"), **size, **pen)


def _annotation(note: Spec, x: Axis, y: Axis) -> Node:
    side = {"left": 0, "right": 2}.get(note.get("xanchor", ""), 1)
    baseline = {"top": 13, "bottom": -5}.get(note.get("yanchor", ""), 4) - note.get("yshift", 0)
    shift = note.get("xshift", 0) + 2 * (1 - side)
    font = note.get("font", {})
    style = {"font_size": font.get("size", _FONT)} | ({"fill": font["color"]} if "color" in font else {})
    parts = [text(note["text"], shift, baseline, ("start", "middle", "end")[side], **style)]
    if "bgcolor" in note:
        width = round(6 + LETTER * len(plain(note["text"])))
        place = {"x": note.get("xshift", 0) - width * side / 2, "y": baseline - 11}
        parts.insert(0, node("rect", width=width, height=15, fill=note["bgcolor"], **place))
    return pinned(x.at(note["x"]), y.at(note["y"]), *parts)
