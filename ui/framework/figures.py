"""Plotly figures in one style. They are built as plain dicts: `go.Figure` would cost more than the numbers do."""

import base64
import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokenglass.runtime.text.tokens import Token
from tokenglass.ui.framework.block_types import About, Figure, Pick, Zoom

# Blue and orange stay apart for colour-blind readers. Zero is transparent, so that one scale serves light and dark.
BLUE = "rgb(37,122,235)"
ORANGE = "rgb(230,120,20)"
GREY = "rgb(128,136,150)"
PURPLE = "rgb(170,100,190)"
SEQUENTIAL = [[0, "rgba(37,122,235,0)"], [1, "rgba(37,122,235,1)"]]
DIVERGING = [[0, "rgba(230,120,20,1)"], [0.499, "rgba(230,120,20,0)"], [0.501, "rgba(37,122,235,0)"], [1, BLUE]]
LABELLED_TOKENS = 48

_GRID = "rgba(128,136,150,0.2)"

Spec = dict[str, Any]


def figure(
    name: str,
    data: Sequence[Spec],
    x: Spec,
    y: Spec,
    height: int = 300,
    *,
    about: About | None,
    shapes: Sequence[Spec] = (),
    pick: Pick | None = None,
    zoom: Zoom | None = None,
) -> Figure:
    """`about` is None only for a plot that serves as a control, or lies in a box that describes it."""
    common = {"automargin": True, "gridcolor": _GRID, "zerolinecolor": _GRID, "fixedrange": zoom is None}
    layout = {
        "height": height,
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"size": 11, "family": "system-ui, sans-serif"},
        "showlegend": sum("name" in trace for trace in data) > 1,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#1f2937", "font": {"color": "#ffffff"}},
        "dragmode": "zoom" if zoom else False,
        "xaxis": common | x,
        "yaxis": common | y,
        "shapes": list(shapes),
    }
    return Figure(name, list(data), layout, pick, zoom, about=about)


def axis(title: str, **settings: Any) -> Spec:
    return {"title": {"text": title, "standoff": 6}} | settings


def index_axis(title: str, count: int, **settings: Any) -> Spec:
    """For things that are counted: left alone, Plotly would put ticks between two of a few."""
    return axis(title, **settings) | ({"dtick": 1} if count <= 12 else {})


def escaped(label: str, most: int = 14) -> str:
    """Plotly reads tags in labels."""
    return html.escape(label if len(label) <= most else label[: most - 1] + "…", quote=False)


def labelled_axis(title: str, labels: Mapping[int, str], letters: int = 14, /, **settings: Any) -> Spec:
    """Integer positions with text ticks: Plotly would merge equal categories."""
    texts = [escaped(label, letters) for label in labels.values()]
    ticks = {"tickmode": "array", "tickvals": list(labels), "ticktext": texts}
    return axis(title, showgrid=False, zeroline=False) | ticks | settings


def token_axis(title: str, tokens: Sequence[Token], positions: range, *, down: bool = False) -> Spec:
    span = [positions.start - 0.5, positions.stop - 0.5]
    settings: Spec = {"range": span[::-1]} if down else {"range": span, "tickangle": -60}
    if len(positions) > LABELLED_TOKENS:
        return axis(f"{title} (position)", showgrid=False, zeroline=False, range=settings["range"])
    size = {"tickfont": {"size": 11 if len(positions) <= 26 else 8}}
    return labelled_axis(title, {position: tokens[position].label for position in positions}, **settings, **size)


def token_at(along: str, count: int) -> str:
    """For a hover text. There Plotly writes a tick's label if the axis has one, and otherwise the number."""
    return f"position %{{{along}}}" if count > LABELLED_TOKENS else f"“%{{{along}}}”"


def layer_axis(indices: Sequence[int]) -> Spec:
    """Rows of a heatmap, named by each layer's true index."""
    every = max(1, len(indices) // 10)
    return labelled_axis("layer", {row: str(index) for row, index in enumerate(indices) if row % every == 0})


def heatmap(values: np.ndarray, hover: str, *, top: float | None = None, signed: bool = False, **settings: Any) -> Spec:
    top = top or float(np.abs(values).max(initial=0)) or 1
    packed = base64.b64encode(np.ascontiguousarray(values, dtype="<f4").tobytes()).decode()
    return {
        "type": "heatmap",
        "z": {"dtype": "f4", "bdata": packed, "shape": f"{values.shape[0]}, {values.shape[1]}"},
        "zmin": -top if signed else 0,
        "zmax": top,
        "colorscale": DIVERGING if signed else SEQUENTIAL,
        "colorbar": {"thickness": 8, "outlinewidth": 0, "xpad": 4},
        "hovertemplate": f"{hover}<extra></extra>",
    } | settings


def values_of(heatmap: Mapping[str, Any]) -> np.ndarray:
    """[rows, columns]"""
    shape = [int(size) for size in heatmap["z"]["shape"].split(",")]
    return np.frombuffer(base64.b64decode(heatmap["z"]["bdata"]), "<f4").reshape(shape)


def cells(name: str, start: int, size: int) -> Spec:
    """Places pooled cells of `size` positions on the x or y axis."""
    return {f"{name}0": start + (size - 1) / 2, f"d{name}": size}


def line(
    x: Sequence[float], y: Sequence[float] | np.ndarray, colour: str = BLUE, dash: str = "solid", **settings: Any
) -> Spec:
    style = {"line": {"color": colour, "width": 2, "dash": dash}, "marker": {"size": 5}}
    return {"type": "scatter", "mode": "lines+markers", "x": list(x), "y": np.asarray(y).tolist()} | style | settings


def between(x: Sequence[float], lows: Sequence[float], highs: Sequence[float], colour: str, of: str) -> Spec:
    """The band of an interval around the line named `of`."""
    shade = {"fill": "toself", "fillcolor": colour.replace("rgb", "rgba").replace(")", ",0.16)"), "line": {"width": 0}}
    outline = line([*x, *reversed(x)], [*highs, *reversed(lows)], mode="lines", hoverinfo="skip", showlegend=False)
    return outline | shade | {"meta": of}


def bars(values: Sequence[float] | np.ndarray, **settings: Any) -> Spec:
    heights = np.asarray(values).tolist()
    colours = [BLUE if value >= 0 else ORANGE for value in heights]
    return {"type": "bar", "x": list(range(len(heights))), "y": heights, "marker": {"color": colours}} | settings


def outline(x: tuple[float, float], y: tuple[float, float], colour: str = ORANGE) -> Spec:
    """A frame around the cells from x[0] to x[1] and from y[0] to y[1]."""
    corners = {"x0": x[0] - 0.5, "x1": x[1] + 0.5, "y0": y[0] - 0.5, "y1": y[1] + 0.5}
    return {"type": "rect", "line": {"color": colour, "width": 1.5}} | corners


def band(low: float, high: float, along: str = "x") -> Spec:
    """Shades a stretch of one axis."""
    other = "y" if along == "x" else "x"
    edges = {f"{along}0": low, f"{along}1": high, f"{other}ref": "paper", f"{other}0": 0, f"{other}1": 1}
    return {"type": "rect", "line": {"width": 0}, "fillcolor": _GRID, "layer": "below"} | edges
