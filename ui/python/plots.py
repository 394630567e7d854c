"""The page's Plotly figures as small SVG pictures: lines, bands, bars and heatmaps, in panels over one x axis.

Plotly itself would add megabytes to a notebook, and shows nothing where scripts are not run.
"""

import base64
import html
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Figure

Spec = Mapping[str, Any]

_WIDTH = 640
_LEFT = 110
_RIGHT = 64
_TOP = 26
_INK = "#4b5563"
_GRID = "#e5e7eb"
_DASHES = {"dot": "2 3", "dash": "7 4", "dashdot": "7 3 2 3"}


@dataclass(frozen=True)
class _Axis:
    """From `low` to `high` in the data, or in its logarithm, and from `start` to `end` in pixels."""

    spec: Spec
    low: float
    high: float
    start: float
    end: float

    def at(self, value: float) -> float:
        place = math.log10(max(value, 1e-300)) if self.spec.get("type") == "log" else value
        return round(self.start + (place - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        least, most = sorted((self.low, self.high))
        if "tickvals" in self.spec:
            named = zip(self.spec["tickvals"], self.spec["ticktext"], strict=True)
            return [(self.at(value), label) for value, label in named if least <= value <= most]
        count = max(2, abs(self.end - self.start) // 36)
        if self.spec.get("type") == "log":
            values = [float(f"{10**power:.3g}") for power in np.linspace(least, most, int(count) + 3)[1:-1]]
        else:
            rough = (most - least) / count
            power = 10 ** math.floor(math.log10(rough))
            step = max(next(power * each for each in (1, 2, 5, 10, 20) if power * each >= rough), self._least_step())
            values = [step * at for at in range(math.ceil(least / step), math.floor(most / step) + 1)]
        is_share = self.spec.get("tickformat", "").endswith("%")
        return [(self.at(value), f"{100 * value:g}%" if is_share else f"{value:g}") for value in values]

    def _least_step(self) -> float:
        return self.spec.get("dtick") or 0


def svg(figure: Figure) -> str:
    layout = figure.layout
    is_slanted = bool(layout["xaxis"].get("tickangle"))
    bottom = _TOP + layout["height"] - 44
    letters = max((len(html.unescape(label)) for label in layout["xaxis"].get("ticktext", ())), default=0)
    height = bottom + 40 + 5 * letters * is_slanted
    traces = list(_stacked(figure.data))
    x = _axis(layout["xaxis"], [_extent(trace, "x") for trace in traces], _LEFT, _WIDTH - _RIGHT)
    panels = {}
    parts = [_element("rect", width=_WIDTH, height=height, fill="white")]
    for name in (key.replace("axis", "") for key in layout if key.startswith("yaxis")):
        spec = layout[name.replace("y", "yaxis")]
        own = [trace for trace in traces if trace.get("yaxis", "y") == name]
        start, end = (bottom - share * (bottom - _TOP) for share in spec.get("domain", (0, 1)))
        y = panels[name] = _axis(spec, [_extent(trace, "y") for trace in own], start, end)
        parts += _y_labels(x, y)
        for trace in own:
            parts += {"heatmap": _heatmap, "bar": _bars}.get(trace["type"], _line)(trace, x, y)
    whole = _Axis({}, 0, 1, bottom, _TOP)
    across = _Axis({}, 0, 1, x.start, x.end)

    def axes_of(item: Spec) -> tuple[_Axis, _Axis]:
        name, _, domain = item.get("yref", "y").partition(" ")
        y = panels.get(name, whole)
        return across if item.get("xref") == "paper" else x, _Axis({}, 0, 1, y.start, y.end) if domain else y

    parts += (_shape(shape, *axes_of(shape)) for shape in layout["shapes"])
    parts += (_annotation(note, *axes_of(note)) for note in layout.get("annotations", ()))
    parts += _x_labels(x, bottom, height, is_slanted)
    if layout["showlegend"]:
        parts.append(_legend(traces))
    frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {_WIDTH} {height}", "fill": _INK}
    return _element(
        "svg", "".join(parts), width=_WIDTH, height=height, font_family="system-ui, sans-serif", font_size=11, **frame
    )


def _element(tag: str, inner: str = "", /, **attributes: object) -> str:
    written = " ".join(f'{name.replace("_", "-")}="{html.escape(str(value))}"' for name, value in attributes.items())
    return f"<{tag} {written}>{inner}</{tag}>"


def _words(label: str) -> str:
    """A label is in Plotly's markup, where a user's own text is escaped. XML cannot hold control characters."""

    def piece(text: str) -> str:
        if colour := re.fullmatch(r'<span style="color:([^"]*)">', text):
            return f'<tspan fill="{html.escape(colour[1])}">'
        tags = {"<b>": '<tspan font-weight="600">', "</b>": "</tspan>", "</span>": "</tspan>"}
        plain = "".join(letter if letter.isprintable() else " " for letter in html.unescape(text))
        return tags.get(text) or html.escape(plain)

    return "".join(map(piece, re.split(r'(</?b>|</span>|<span style="color:[^"]*">)', label)))


def _text(label: str, x: float, y: float, anchor: str = "middle", angle: int = 0) -> str:
    return _element("text", _words(label), text_anchor=anchor, transform=f"translate({x} {y}) rotate({angle})")


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _stacked(traces: Iterable[Spec]) -> Iterator[Spec]:
    """Each area of a stack becomes its outline."""
    floor = None
    for trace in traces:
        if "stackgroup" not in trace:
            yield trace
            continue
        below = np.zeros(len(trace["y"])) if floor is None else floor
        floor = below + np.nan_to_num(np.array(trace["y"], dtype=float))
        outline = {"x": [*trace["x"], *trace["x"][::-1]], "y": [*floor.tolist(), *below[::-1].tolist()]}
        yield {**trace, **outline, "fill": "toself", "fillcolor": trace["line"]["color"], "opacity": 0.6}


def _cells(trace: Spec) -> np.ndarray:
    shape = [int(size) for size in trace["z"]["shape"].split(",")]
    return np.frombuffer(base64.b64decode(trace["z"]["bdata"]), "<f4").reshape(shape)


def _extent(trace: Spec, along: str) -> tuple[str, list[float]]:
    if trace["type"] == "heatmap":
        size = trace.get(f"d{along}", 1)
        first = trace.get(f"{along}0", 0) - size / 2
        return "heatmap", [first, first + size * _cells(trace).shape["yx".index(along)]]
    values = list(filter(_is_number, trace[along]))
    if trace["type"] == "bar" and values:
        values += [0] if along == "y" else [min(values) - 0.5, max(values) + 0.5]
    return trace["type"], values


def _axis(spec: Spec, extents: Sequence[tuple[str, list[float]]], start: float, end: float) -> _Axis:
    if "range" in spec:
        return _Axis(spec, spec["range"][0], spec["range"][1], start, end)
    values = [value for _, own in extents for value in own]
    if spec.get("type") == "log":
        values = [math.log10(value) for value in values if value > 0]
    elif spec.get("rangemode") == "tozero":
        values.append(0)
    low = min(values, default=0)
    high = max(values, default=1)
    room = 0 if any(kind == "heatmap" for kind, _ in extents) else 0.05 * (high - low) or 0.1 * abs(high) or 0.5
    if spec.get("autorange") == "reversed":
        return _Axis(spec, high + room, low - room, start, end)
    starts_at_zero = low == 0 and spec.get("rangemode") in ("tozero", "nonnegative")
    return _Axis(spec, 0 if starts_at_zero else low - room, high + room, start, end)


def _title(axis: _Axis) -> str:
    return axis.spec.get("title", {}).get("text", "")


def _y_labels(x: _Axis, y: _Axis) -> Iterator[str]:
    ticks = y.ticks()
    size = min(11, abs(y.end - y.start) / max(len(ticks), 1))
    for place, label in ticks:
        if y.spec.get("showgrid", True):
            yield _element("line", x1=x.start, x2=x.end, y1=place, y2=place, stroke=_GRID)
        yield _element("g", _text(label, x.start - 6, place + size / 3, "end"), font_size=f"{size:.1f}")
    longest = max((len(html.unescape(label)) for _, label in ticks), default=0)
    yield _text(_title(y), max(11, x.start - 20 - 7 * longest), (y.start + y.end) / 2, angle=-90)


def _x_labels(x: _Axis, bottom: float, height: float, is_slanted: bool) -> Iterator[str]:
    for place, label in x.ticks():
        yield _text(label, place + 3, bottom + 10, "end", -60) if is_slanted else _text(label, place, bottom + 15)
    yield _text(_title(x), (x.start + x.end) / 2, height - 6)


def _line(trace: Spec, x: _Axis, y: _Axis) -> Iterator[str]:
    path = ""
    points = []
    is_drawing = False
    for across, up in zip(trace["x"], trace["y"], strict=True):
        if is_known := _is_number(across) and _is_number(up):
            points.append((x.at(across), y.at(up)))
            path += "{}{} {}".format("L" if is_drawing else "M", *points[-1])
        is_drawing = is_known
    pen = trace.get("line", {})
    opacity = trace.get("opacity", 1)
    if trace.get("fill") == "toself":
        yield _element("path", d=path, fill=trace["fillcolor"], opacity=opacity)
        return
    if "lines" in trace["mode"]:
        stroke = {"stroke_width": pen.get("width", 2), "stroke_dasharray": _DASHES.get(pen.get("dash"), "none")}
        yield _element("path", d=path, fill="none", stroke=pen["color"], opacity=opacity, **stroke)
    if "markers" in trace["mode"]:
        marker = trace.get("marker", {})
        colours = marker.get("color", pen.get("color", _INK))
        symbol = str(marker.get("symbol", ""))
        radius = float(np.max(marker.get("size", 5), initial=1)) / 2
        for at, (across, up) in enumerate(points):
            colour = colours if isinstance(colours, str) else colours[at]
            paint = {"fill": "none" if symbol.endswith("open") else colour, "stroke": colour, "opacity": opacity}
            if symbol == "x":
                yield _element("path", d=f"M{across - 4} {up - 4}l8 8m0 -8l-8 8", stroke_width=2, **paint)
            elif symbol == "diamond":
                yield _element("path", d=f"M{across} {up - 5}l5 5l-5 5l-5 -5z", **paint)
            else:
                yield _element("circle", cx=across, cy=up, r=radius, **paint)


def _rectangle(xs: Iterable[float], ys: Iterable[float], **paint: object) -> str:
    left, right = sorted(xs)
    top, bottom = sorted(ys)
    return _element("rect", x=left, y=top, width=round(right - left, 1), height=round(bottom - top, 1), **paint)


def _bars(trace: Spec, x: _Axis, y: _Axis) -> Iterator[str]:
    colours = trace["marker"]["color"]
    for at, (across, up) in enumerate(zip(trace["x"], trace["y"], strict=True)):
        if _is_number(up):
            colour = colours if isinstance(colours, str) else colours[at]
            yield _rectangle((x.at(across - 0.4), x.at(across + 0.4)), (y.at(0), y.at(up)), fill=colour)


def _painted(shares: np.ndarray, scale: Sequence[Sequence[Any]], **place: object) -> str:
    """Shares of a colour scale as an image, with a pixel for each."""
    stops = [stop for stop, _ in scale]
    colours = np.array([[*map(float, re.findall(r"[\d.]+", colour)), 1][:4] for _, colour in scale]) * [1, 1, 1, 255]
    pixels = np.stack([np.interp(shares, stops, channel) for channel in colours.T], axis=-1)
    source = blocks.data_url(Image.fromarray(np.rint(np.nan_to_num(pixels)).astype(np.uint8)))
    return _element("image", href=source, preserveAspectRatio="none", style="image-rendering:pixelated", **place)


def _heatmap(trace: Spec, x: _Axis, y: _Axis) -> Iterator[str]:
    low = trace["zmin"]
    high = trace["zmax"]
    shares = (_cells(trace) - low) / (high - low or 1)
    left, right = map(x.at, _extent(trace, "x")[1])
    first, last = map(y.at, _extent(trace, "y")[1])
    size = {"width": right - left, "height": abs(last - first)}
    yield _painted(shares if first < last else shares[::-1], trace["colorscale"], x=left, y=min(first, last), **size)
    key = _Axis(trace.get("colorbar", {}), low, high, y.start, y.end)
    ramp = np.linspace(1, 0, 64)[:, None]
    yield _painted(ramp, trace["colorscale"], x=x.end + 6, y=y.end, width=8, height=y.start - y.end)
    yield from (_text(label, x.end + 18, place + 4, "start") for place, label in key.ticks())


def _shape(shape: Spec, x: _Axis, y: _Axis) -> str:
    xs = np.clip([x.at(shape["x0"]), x.at(shape["x1"])], x.start, x.end).tolist()
    ys = np.clip([y.at(shape["y0"]), y.at(shape["y1"])], y.end, y.start).tolist()
    pen = shape["line"]
    stroke = {"stroke": pen.get("color", "none"), "stroke_width": pen.get("width", 1)}
    if shape["type"] == "line":
        dashes = _DASHES.get(pen.get("dash"), "none")
        return _element("line", x1=xs[0], x2=xs[1], y1=ys[0], y2=ys[1], stroke_dasharray=dashes, **stroke)
    return _rectangle(xs, ys, fill=shape.get("fillcolor", "none"), **stroke)


def _annotation(note: Spec, x: _Axis, y: _Axis) -> str:
    anchor = {"left": "start", "right": "end"}.get(note.get("xanchor", ""), "middle")
    shift = {"top": 13, "bottom": -5}.get(note.get("yanchor", ""), 4)
    return _text(note["text"], x.at(note["x"]), y.at(note["y"]) + shift, anchor)


def _legend(traces: Iterable[Spec]) -> str:
    entries = []
    for trace in traces:
        if "name" in trace and trace.get("showlegend", True):
            pen = trace.get("line", {})
            marker = trace.get("marker", {})
            own = marker.get("color")
            colour = own if isinstance(own, str) else pen.get("color", _INK)
            line = "┅" if pen.get("dash") in _DASHES else "━" if "lines" in trace.get("mode", "") else "●"
            sign = {"diamond": "◆", "circle-open": "○"}.get(str(marker.get("symbol")), line)
            sign = "▮" if trace["type"] == "bar" else sign
            entries.append(_element("tspan", f"{sign} ", fill=colour, dx=12) + _words(trace["name"]))
    return _element("text", "".join(entries), x=_LEFT - 12, y=14)
