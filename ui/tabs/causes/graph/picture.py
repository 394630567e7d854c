"""A circuit as SVG marks. Each x is a percentage, so that the picture can narrow while its words keep their size."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from tokenglass.runtime.causes.nodes import Node
from tokenglass.runtime.causes.records import Behaviour, FoundCircuit, ScoredEdge
from tokenglass.ui.framework import figures
from tokenglass.ui.framework.block_types import Graph, GraphEdge, GraphNode, KeyEntry, Mark
from tokenglass.ui.tabs.causes.graph import names
from tokenglass.ui.tabs.causes.graph.layout import (
    INLET_HEIGHT,
    NODE_WIDTH,
    Layout,
    Link,
    Point,
    Row,
    height_of,
    inlet_offset,
    lay_out,
)

# For a file. On the page, the style sheet gives each class the theme's colours.
_INK = "#1f2937"
_FAINT = "#566070"
_FILLS = {"head": "#ffffff", "named": "#e3eefd", "block": "#eceef1", "end": _INK, "inlet": _FAINT, "band": "#f6f7f9"}
_SHORT = {"embed": "input", "logits": "logits", "mlp": "m", "attention": "a"}
_STRAIGHT = 0.02  # a change of slope that cannot be seen


def links_of(edges: Sequence[ScoredEdge]) -> tuple[Link, ...]:
    """Scores span orders of magnitude, so a strength follows the root of one."""
    top = max(abs(edge.score) for edge in edges) or 1
    return tuple(
        Link(names.node_of(edge.source), names.node_of(edge.reader), 0.05 + 0.95 * (abs(edge.score) / top) ** 0.5)
        for edge in edges
    )


def picture(found: FoundCircuit, edges: Sequence[ScoredEdge]) -> Graph:
    links = links_of(edges)
    readers = {link.reader for link in links}
    layout = lay_out(links)
    behaviours = {head.name: head.behaviour for head in found.heads}
    nodes = [_node(layout, row, node, behaviours.get(node.name), readers) for row in layout.rows for node in row.nodes]
    lines = [_edge(*each) for each in zip(edges, links, layout.routes, strict=True)]
    shown = {behaviours.get(node.id) for node in nodes}
    return Graph(
        "The circuit",
        layout.width,
        layout.height,
        list(_layers(layout)),
        lines[::-1],  # the strongest lie on top
        nodes,
        list(_key([name for name in names.BEHAVIOURS if name in shown])),
        node_field="node",
        edge_field="chosen",
        numbers=_table(edges, behaviours),
    )


def _table(edges: Sequence[ScoredEdge], behaviours: dict[str, Behaviour | None]) -> list[Sequence[object]]:
    rows: list[Sequence[object]] = [("rank", "source", "reader", "score", "source behaviour", "reader behaviour")]
    for rank, edge in enumerate(edges, 1):
        ends = (behaviours.get(name) or "" for name in (edge.source, names.node_of(edge.reader).owner.name))
        rows.append((rank, edge.source, edge.reader, edge.score, *ends))
    return rows


def _across(layout: Layout, pixels: float) -> str:
    return f"{100 * pixels / layout.width:.2f}%"


def _text(words: str, x: str | float, y: float, size: float, style: str, ink: str = _INK) -> Mark:
    return Mark("text", style, {"x": x, "y": y, "font-size": size, "text-anchor": "middle", "fill": ink}, words)


def _box(style: str, x: str | float, y: float, width: str | float, height: float) -> Mark:
    radius = {"inlet": 2, "band": 0, "head": 4, "named": 4}.get(style, height / 2)
    outline = {"stroke": _FAINT} if style in ("head", "named", "block") else {}
    place = {"x": x, "y": y, "width": width, "height": height, "rx": radius}
    return Mark("rect", style, place | {"fill": _FILLS[style]} | outline)


def _layers(layout: Layout) -> Iterator[Mark]:
    """A band for the rows of each layer, or of a few layers that share a row."""

    def span(row: Row) -> str:
        layers = sorted({node.layer for node in row.nodes if node.layer is not None})
        return "–".join(map(str, dict.fromkeys([*layers[:1], *layers[-1:]])))

    bands = [(name, list(rows)) for name, rows in groupby(layout.rows, span) if name]
    margin = layout.rows[-1].top
    for at, (name, rows) in enumerate(bands):
        top = rows[-1].top - margin
        if at % 2 == 0:
            yield _box("band", 0, top, "100%", rows[0].bottom + margin - top)
        yield _text(name, 17, top + 11, 10, "faint", _FAINT)
    yield _text("layer", 17, bands[-1][1][-1].top - margin - 5 if bands else 10, 10, "faint", _FAINT)


def _node(layout: Layout, row: Row, node: Node, behaviour: Behaviour | None, readers: set[Node]) -> GraphNode:
    middle = layout.x[node]
    x = _across(layout, middle)
    height = height_of(node)
    style = "end" if node.layer is None else "block" if node.head is None else "named" if behaviour else "head"
    marks = [_box(style, _across(layout, middle - NODE_WIDTH / 2), row.top, _across(layout, NODE_WIDTH), height)]
    baseline = row.top + height / 2 + 4
    if node.head is None:
        short = _SHORT[node.role] + ("" if node.layer is None else str(node.layer))
        ink = ("inverse", "#ffffff") if style == "end" else ("ink", _INK)
        marks.append(_text(names.label(node), x, baseline, 11.5, f"{ink[0]} roomy", ink[1]))
        marks.append(_text(short, x, baseline, 10, f"{ink[0]} cramped", ink[1]))
    else:
        marks.append(_text(names.label(node), x, baseline - 5.5 * bool(behaviour), 12, "ink number"))
    if behaviour:
        marks.append(_text(behaviour, x, baseline + 6, 9.5, "ink roomy"))
        marks.append(_text(names.BEHAVIOURS[behaviour].short, x, baseline + 6, 9.5, "ink cramped"))
    for inlet in names.INLET_NAMES:
        if node._replace(inlet=inlet) in readers:
            place = middle + inlet_offset(inlet)
            top = row.top + height
            marks.append(_box("inlet", _across(layout, place - 11), top, _across(layout, 22), INLET_HEIGHT))
            marks.append(_text(inlet.upper(), _across(layout, place), top + 8.5, 9, "inverse", "#ffffff"))
    about = names.title(node) + (f": {behaviour}" if behaviour else "")
    return GraphNode(node.name, about, middle, row.top, marks)


def _line(path: str, strength: float, *, is_against: bool) -> Mark:
    width = round(0.4 + 5 * strength**1.35, 1)
    look: dict[str, str | float] = {
        "stroke": figures.ORANGE if is_against else figures.BLUE,
        "stroke-width": max(width, 0.7),
        "opacity": round(min(0.95, 0.2 + 1.1 * strength), 2),
    }
    dashes = {"stroke-dasharray": f"{3 + 1.5 * width:.0f} {2 + width / 2:.0f}"} if is_against else {}
    return Mark("path", "line" if is_against else "line for", {"d": path} | look | dashes)


def _edge(edge: ScoredEdge, link: Link, route: list[Point]) -> GraphEdge:
    about = f"{names.edge_label(edge)}: score {edge.score:+.3g}"
    line = _line(_curve(route), link.strength, is_against=edge.score < 0)
    return GraphEdge(names.edge_id(edge), about, link.source.name, link.reader.owner.name, line)


def _curve(route: list[Point]) -> str:
    """A spline that leaves and arrives upright, and never swings past its points (Fritsch and Butland, 1984)."""
    slopes = [(x1 - x0) / (y1 - y0) for (x0, y0), (x1, y1) in pairwise(route)]
    inner = (2 * below * above / (below + above) if below * above > 0 else 0 for below, above in pairwise(slopes))
    tangents = [0, *inner, 0]
    path = [f"M{route[0][0]:.0f} {route[0][1]:.0f}"]
    start = 0
    for end in range(1, len(route)):
        passed = tangents[start : end + 2] + slopes[start : end + 1]
        if end + 1 < len(route) and max(passed) - min(passed) < _STRAIGHT:
            continue
        x0, y0 = route[start]
        x1, y1 = route[end]
        third = (y1 - y0) / 3
        numbers = (x0 + tangents[start] * third, y0 + third, x1 - tangents[end] * third, y1 - third, x1, y1)
        path.append("C" + " ".join(f"{round(number, 1):g}" for number in numbers))
        start = end
    return "".join(path)


def _key(behaviours: Sequence[Behaviour]) -> Iterator[KeyEntry]:
    stroke = "M0 7H30"
    yield KeyEntry([_line(stroke, 0.6, is_against=False)], "works for the right answer")
    yield KeyEntry([_line(stroke, 0.6, is_against=True)], "works against it")
    widths = [_line(f"M0 {y}H30", strength, is_against=False) for y, strength in ((2, 0.2), (10, 1))]
    yield KeyEntry(widths, "thicker: a larger score")
    yield KeyEntry([_box("head", 0.5, 0.5, 29, 13), _text("3.5", 15, 10.5, 10, "ink")], "head 5 of layer 3")
    labels = [_text("MLP 3", 15, 10, 8, "ink roomy"), _text("m3", 15, 10.5, 10, "ink cramped")]
    yield KeyEntry([_box("block", 0.5, 0.5, 29, 13), *labels], "MLP of layer 3")
    inlets = [_box("inlet", 0, 1, 30, 12), _text("Q K V", 15, 10, 9, "inverse", "#ffffff")]
    yield KeyEntry(inlets, "enters its query, key or value")
    for name in behaviours:
        meaning = names.BEHAVIOURS[name]
        sample = [_box("named", 0.5, 0.5, 29, 13), _text(meaning.short, 15, 10, 9.5, "ink cramped")]
        yield KeyEntry(sample, f"{name}: looks at {meaning.looks_at}")
