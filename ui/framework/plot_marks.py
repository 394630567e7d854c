"""What a Plotly trace puts on a plot that is drawn without Plotly. `x` gives shares of the width, and `y` pixels."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.figures import BLUE, values_of
from tokenglass.ui.framework.plot_axes import Axis, Spec, bar_edges, extent
from tokenglass.ui.framework.svg import Node, node, percent, pinned, text

# Paths are drawn this wide and then stretched. It is near a download's width, for programs that stretch the pen too.
_NOMINAL = 400
_DASHES = {"dot": "2 3", "dash": "7 4", "dashdot": "7 3 2 3"}
_SYMBOLS = {  # of radius 1
    "x": "M-1 -1L1 1M1 -1L-1 1",
    "diamond": "M0 -1.3L1.3 0L0 1.3L-1.3 0z",
    "square": "M-1 -1H1V1H-1z",
    "triangle-up": "M0 -1.2L1.2 .8H-1.2z",
    "triangle-down": "M0 1.2L1.2 -.8H-1.2z",
}


def marks(trace: Spec, x: Axis, y: Axis) -> Node:
    draw = {"heatmap": _heatmap, "bar": _bars, "scatter": _scatter}[trace["type"]]
    return node("g", *draw(trace, x, y), opacity=trace.get("opacity", 1))


def pen(line: Spec) -> dict[str, Any]:
    dashes = _DASHES.get(line.get("dash", ""), "none")
    return {"stroke": line.get("color", "none"), "stroke_width": line.get("width", 2), "stroke_dasharray": dashes}


def sign(trace: Spec) -> Node:
    """What stands for the trace in a legend."""
    parts = []
    if trace["type"] == "bar" or "fill" in trace:
        colour = trace.get("fillcolor") or _own(trace["marker"].get("color", BLUE), 0)
        parts.append(node("rect", x=6, y=1, width=10, height=10, fill=colour))
    elif "lines" in trace["mode"]:
        parts.append(node("line", x1=0, x2=22, y1=6, y2=6, **pen(trace["line"])))
    if "markers" in trace.get("mode", ""):
        parts.append(_marker(trace, 0, 0.5, 6))
    return node("svg", *parts, width=22, height=12, opacity=trace.get("opacity", 1))


def _own(setting: Any, at: int) -> Any:
    """Plotly takes one value for all points, or a list with one for each."""
    if not isinstance(setting, list | tuple):
        return setting
    return setting[at] if at < len(setting) else ""


def _stretched(y: Axis, *children: Node) -> Node:
    """It also cuts off what lies outside the panel, but for the width of a line."""
    top = round(y.end - 1, 1)
    height = round(y.start - y.end + 2, 1)
    box = f"0 {top} {_NOMINAL} {height}"
    return node("svg", *children, y=top, width="100%", height=height, viewBox=box, preserveAspectRatio="none")


def _path(shares: np.ndarray, heights: np.ndarray) -> str:
    """It breaks where a value is missing."""
    is_known = np.isfinite(shares) & np.isfinite(heights)
    moves = np.where(np.append(False, is_known[:-1]), "L", "M")
    points = zip(moves[is_known], (_NOMINAL * shares[is_known]).tolist(), heights[is_known].tolist(), strict=True)
    return "".join(f"{move}{across:.1f} {down:.1f}" for move, across, down in points)


def _scatter(trace: Spec, x: Axis, y: Axis) -> Iterator[Node]:
    shares = x.at(trace["x"])
    heights = y.at(trace["y"])
    if trace.get("fill") == "toself":
        yield _stretched(y, node("path", d=_path(shares, heights), fill=trace["fillcolor"]))
        return
    stroke = {"fill": "none", "vector_effect": "non-scaling-stroke", "stroke_linejoin": "round"}
    if errors := trace.get("error_y"):
        ends = y.at(np.array(trace["y"], dtype=float)[:, None] + np.outer(errors["array"], [-1, 1, np.nan]))
        whiskers = _path(np.repeat(shares, 3), ends.ravel())
        yield _stretched(y, node("path", d=whiskers, stroke=errors.get("color", BLUE), **stroke))
    if "lines" in trace["mode"]:
        yield _stretched(y, node("path", d=_path(shares, heights), **pen(trace["line"]), **stroke))
    for at, (share, height) in enumerate(zip(shares.tolist(), heights.tolist(), strict=True)):
        if trace["mode"] == "lines" or not (x.holds(share) and y.holds(height)):
            continue
        if "markers" in trace["mode"]:
            yield _marker(trace, at, share, height)
        if "text" in trace["mode"]:
            yield _beside(_own(trace["text"], at), _own(trace.get("textposition", ""), at), share, height)


def _marker(trace: Spec, at: int, share: float, height: float) -> Node:
    marker = trace.get("marker", {})
    colour = _own(marker.get("color") or trace["line"]["color"], at)
    symbol = _own(marker.get("symbol", "circle"), at)
    radius = (_own(marker.get("size", 6), at) or 6) / 2
    is_open = symbol == "x" or symbol.endswith("-open")
    paint = {"fill": "none", "stroke": colour} if is_open else {"fill": colour}
    if outline := _SYMBOLS.get(symbol.removesuffix("-open")):
        return pinned(share, height, node("path", d=outline, transform=f"scale({radius})", stroke_width=0.5, **paint))
    return node("circle", cx=percent(share), cy=round(height, 1), r=radius, stroke_width=1.5, **paint)


def _beside(label: str, position: str, share: float, height: float) -> Node:
    side = ("right" in position) - ("left" in position)
    drop = 4 + 11 * (("bottom" in position) - ("top" in position))
    return text(label, percent(share), height + drop, ("end", "middle", "start")[side + 1], dx=6 * side)


def _bars(trace: Spec, x: Axis, y: Axis) -> Iterator[Node]:
    shares = np.sort(x.at(bar_edges(trace, "x")))  # [bars, 2]
    heights = np.sort(y.at(bar_edges(trace, "y")))
    bars = []
    for at in np.flatnonzero(np.isfinite(shares + heights).all(axis=1)).tolist():
        left, right = (_NOMINAL * shares[at]).tolist()
        top, bottom = heights[at].tolist()
        outline = f"M{left:.2f} {top:.1f}H{right:.2f}V{bottom:.1f}H{left:.2f}z"
        bars.append(node("path", d=outline, fill=_own(trace["marker"].get("color", BLUE), at)))
    yield _stretched(y, *bars)


def _painted(shares: np.ndarray, scale: Sequence[Sequence[Any]], **place: object) -> Node:
    """Shares of a colour scale as an image, with a pixel for each."""
    stops = [stop for stop, _ in scale]
    colours = np.array([[*map(float, re.findall(r"[\d.]+", colour)), 1][:4] for _, colour in scale]) * [1, 1, 1, 255]
    pixels = np.stack([np.interp(shares, stops, channel) for channel in colours.T], axis=-1)
    source = blocks.data_url(Image.fromarray(np.rint(np.nan_to_num(pixels)).astype(np.uint8)))
    return node("image", href=source, preserveAspectRatio="none", image_rendering="optimizeSpeed", **place)


def colour_axis(trace: Spec, y: Axis) -> Axis:
    """Of a heatmap's colour bar, which is as tall as its panel."""
    high = trace["zmax"] if trace["zmax"] > trace["zmin"] else trace["zmin"] + 1
    return Axis(trace.get("colorbar", {}), trace["zmin"], high, y.start, y.end)


def _heatmap(trace: Spec, x: Axis, y: Axis) -> Iterator[Node]:
    values = values_of(trace)  # [rows, columns]
    key = colour_axis(trace, y)
    shares = (values - key.low) / (key.high - key.low)
    left, right = x.at(extent(trace, "x")).tolist()
    first, last = y.at(extent(trace, "y")).tolist()
    place = {"x": _NOMINAL * left, "width": _NOMINAL * (right - left), "y": min(first, last)}
    yield _stretched(
        y, _painted(shares if first < last else shares[::-1], trace["colorscale"], height=abs(last - first), **place)
    )
    if number := re.fullmatch(r"%\{z:(.+)\}", trace.get("texttemplate", "")):
        rows, columns = values.shape
        for (row, column), value in np.ndenumerate(values):
            share = left + (right - left) * (column + 0.5) / columns
            yield text(format(value, number[1]), percent(share), first + (last - first) * (row + 0.5) / rows + 4)
    if trace.get("showscale", True):
        ramp = np.linspace(1, 0, 64)[:, None]
        bar = _painted(ramp, trace["colorscale"], x=6, y=y.end, width=8, height=y.start - y.end)
        yield pinned(1, 0, bar, *(text(label, 18, at + 4, "start") for at, label in key.ticks(6)))
