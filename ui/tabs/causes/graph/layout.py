"""Where a circuit's nodes stand, and which way its edges take around them.

The steps are those of Sugiyama, Tagawa and Toda (1981): rows, then the order within each row, then the lines.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np

from tokenglass.runtime.causes.nodes import INLETS, Node
from tokenglass.ui.tabs.causes.graph.columns import COLUMNS, place

SLOT = 96
GUTTER = 48  # for the layers' numbers
NODE_WIDTH = 80
INLET_HEIGHT = 11

_HEAD_HEIGHT = 28
_BLOCK_HEIGHT = 20
_ROW_GAP = 28
_LEAST_COLUMNS = 5
_BANDS = 8  # a row spans no more layers than the model's depth divided by this
_TIGHTENING_ROUNDS = 200

Point = tuple[float, float]


@dataclass(frozen=True)
class Link:
    source: Node
    reader: Node
    strength: float  # from 0 to 1


@dataclass(frozen=True)
class Row:
    nodes: list[Node]
    top: float
    bottom: float  # below any inlets


@dataclass(frozen=True)
class Layout:
    """In pixels, with y growing downwards. The first row is the lowest."""

    width: float
    height: float
    rows: list[Row]
    x: dict[Node, float]  # of each node's middle
    routes: list[list[Point]]  # for each link, from its source up to its reader


def depth(node: Node) -> tuple[float, bool]:
    """Sorts nodes as the model computes them. The heads of one layer are level."""
    layer = {"embed": -np.inf, "logits": np.inf}.get(node.role, node.layer or 0)
    return layer, node.role == "mlp"


def height_of(node: Node) -> int:
    return _BLOCK_HEIGHT if node.head is None else _HEAD_HEIGHT


def inlet_offset(inlet: str) -> float:
    return (INLETS.index(inlet) - 1) * NODE_WIDTH / len(INLETS)


@lru_cache(32)
def lay_out(links: tuple[Link, ...]) -> Layout:
    """The strongest link comes first. Each one's source must be computed before its reader."""
    grouped = _in_rows(links)
    columns = _columns(grouped, links)
    first = min(columns.values())
    used = max(columns.values()) - first + 1
    spare = max(0, _LEAST_COLUMNS - used)
    x = {node: GUTTER + SLOT * (column - first + (1 + spare) / 2) for node, column in columns.items()}
    width = GUTTER + SLOT * (used + spare)
    rows = _stacked(grouped)
    return Layout(width, rows[0].bottom + _ROW_GAP / 2, rows, x, _routes(rows, x, width, links))


def _in_rows(links: Sequence[Link]) -> list[list[Node]]:
    """A layer's heads, or its MLP, join the row before them if that is near, has room, and feeds none of them."""
    sources: dict[Node, set[Node]] = {}
    for link in links:
        sources.setdefault(link.source, set())
        sources.setdefault(link.reader.owner, set()).add(link.source)
    reach = max(1, max(node.layer or 0 for node in sources) // _BANDS)
    rows: list[list[Node]] = []
    for _, level in groupby(sorted(sources, key=lambda node: (depth(node), node.head or 0)), depth):
        nodes = list(level)
        row = rows[-1] if rows else []
        is_near = bool(row) and depth(nodes[0])[0] - depth(row[0])[0] <= reach
        if is_near and len(row) + len(nodes) <= COLUMNS and all(sources[node].isdisjoint(row) for node in nodes):
            row += nodes
        else:
            count = math.ceil(len(nodes) / COLUMNS)
            rows += [nodes[start::count] for start in range(count)]
    return rows


def _columns(rows: list[list[Node]], links: Sequence[Link]) -> dict[Node, int]:
    nodes = [node for row in rows for node in row]
    columns = place(
        row=np.array([at for at, row in enumerate(rows) for _ in row]),
        ends=np.array([(nodes.index(link.source), nodes.index(link.reader.owner)) for link in links]),
        strength=np.array([link.strength for link in links]),
        fixed=np.array([node.layer is None for node in nodes]),
    )
    return dict(zip(nodes, columns, strict=True))


def _stacked(grouped: list[list[Node]]) -> list[Row]:
    rows = []
    top = _ROW_GAP / 2
    for nodes in reversed(grouped):
        has_inlets = any(node.head is not None for node in nodes)
        bottom = top + max(map(height_of, nodes)) + INLET_HEIGHT * has_inlets
        rows.append(Row(nodes, top, bottom))
        top = bottom + _ROW_GAP
    return rows[::-1]


def _routes(rows: list[Row], x: dict[Node, float], width: float, links: Sequence[Link]) -> list[list[Point]]:
    """Each edge is a string that is pulled tight, through the gap in each row that is nearest to its straight line."""
    row_of = {node: at for at, row in enumerate(rows) for node in row.nodes}
    levels = np.array([(row.bottom, row.top) for row in rows]).ravel()
    gaps = [_gaps(row, x, width) for row in rows]
    bounds = np.zeros((len(links), len(levels), 2))  # the least and the greatest x at each level
    spans = []
    for at, link in enumerate(links):
        first = 2 * row_of[link.source] + 1
        last = 2 * row_of[link.reader.owner]
        start, end = _ends(link, x)
        bounds[at, : first + 1] = start
        bounds[at, last:] = end
        clearance = 0.25 + 0.75 * (0.618 * at % 1)  # it differs, so that edges pass a node side by side
        for level in range(first + 1, last, 2):
            straight = start + (end - start) * (level + 0.5 - first) / (last - first)
            bounds[at, level : level + 2] = _lane(gaps[level // 2], straight + 0.5 - clearance, clearance)
        spans.append((first, last))
    strings = _tightened(bounds, levels)
    return [
        _route(link, strings[at, first : last + 1], levels[first : last + 1], rows[last // 2])
        for at, (link, (first, last)) in enumerate(zip(links, spans, strict=True))
    ]


def _gaps(row: Row, x: dict[Node, float], width: float) -> list[Point]:
    middles = sorted(x[node] for node in row.nodes)
    lefts = [GUTTER - SLOT / 8, *(middle + NODE_WIDTH / 2 for middle in middles)]
    return list(zip(lefts, [*(middle - NODE_WIDTH / 2 for middle in middles), width], strict=True))


def _ends(link: Link, x: dict[Node, float]) -> Point:
    """Edges fan out along a node's side, each towards its other end. A head's all meet at its inlets."""
    start = x[link.source]
    end = x[link.reader.owner]
    lean = 0.4 * NODE_WIDTH * np.tanh((end - start) / (2 * SLOT))
    return start + lean, end + (inlet_offset(link.reader.inlet) if link.reader.inlet else -lean)


def _lane(gaps: list[Point], wanted: float, clearance: float) -> Point:
    left, right = min(gaps, key=lambda gap: max(gap[0] - wanted, wanted - gap[1]))
    margin = clearance * min((right - left) / 2, SLOT / 4)
    return left + margin, right - margin


def _tightened(bounds: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[edges, levels]. Each point moves onto the line between its neighbours, as far as its bounds allow."""
    strings = bounds.mean(axis=2)
    share = (levels[1:-1] - levels[:-2]) / (levels[2:] - levels[:-2])
    for _ in range(_TIGHTENING_ROUNDS):
        between = strings[:, :-2] + share * (strings[:, 2:] - strings[:, :-2])
        strings[:, 1:-1] = between.clip(bounds[:, 1:-1, 0], bounds[:, 1:-1, 1])
    return strings


def _route(link: Link, string: np.ndarray, levels: np.ndarray, row: Row) -> list[Point]:
    points = list(zip(string.tolist(), levels.tolist(), strict=True))
    underside = row.top + height_of(link.reader) + INLET_HEIGHT * bool(link.reader.inlet)
    return points if underside == row.bottom else [*points, (points[-1][0], underside)]
