"""A graph as one SVG picture, with its key below it."""

from collections.abc import Iterable
from html import escape

from tokenglass.ui.framework.block_types import Graph, Mark

_KEY_LINE = 19


def _drawn(marks: Iterable[Mark]) -> str:
    elements = []
    for mark in marks:
        attributes = "".join(f' {name}="{escape(str(value))}"' for name, value in mark.attributes.items())
        if "cramped" not in mark.style:
            elements.append(f"<{mark.tag}{attributes}>{escape(mark.text)}</{mark.tag}>")
    return "".join(elements)


def svg(graph: Graph) -> str:
    lines = _drawn(edge.line for edge in graph.edges)
    nodes = _drawn(mark for node in graph.nodes for mark in node.marks)
    key = "".join(
        f'<g transform="translate(8 {graph.height + _KEY_LINE * (at + 0.5)})">{_drawn(entry.marks)}'
        f'<text x="38" y="11" font-size="12" fill="#1f2937">{escape(entry.words)}</text></g>'
        for at, entry in enumerate(graph.key)
    )
    size = f'width="{graph.width}" height="{graph.height + _KEY_LINE * (len(graph.key) + 1)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="system-ui, sans-serif">'
        f'<rect {size} fill="white"/>{_drawn(graph.ground)}<g fill="none">{lines}</g>{nodes}{key}</svg>'
    )
