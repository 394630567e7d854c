"""SVG as plain lists, which the browser builds without parsing any markup."""

import html
import re
from typing import Any

Node = list[Any]  # a tag, its attributes, and then its texts and nodes

LETTER = 6.6  # pixels, of an average one at the plots' size

_MARKUP = re.compile(r'(</?b>|</span>|<span style="color:[^"]*">)')


def node(tag: str, /, *children: Node | str, **attributes: object) -> Node:
    return [tag, {name.replace("_", "-"): value for name, value in attributes.items()}, *children]


def markup(given: Node | str) -> str:
    if isinstance(given, str):
        return html.escape(given)
    tag, attributes, *children = given
    written = "".join(f' {name}="{html.escape(str(value))}"' for name, value in attributes.items())
    return f"<{tag}{written}>{''.join(map(markup, children))}</{tag}>"


def percent(share: float) -> str:
    return f"{round(100 * share, 2):g}%"


def pinned(share: float, y: float, *children: Node) -> Node:
    """Its children keep their size, and count their pixels from this share of the width."""
    return node("svg", *children, x=percent(share), y=round(y, 1), overflow="visible")


def plain(label: str) -> str:
    """A label is in Plotly's markup, where a user's own text is escaped. XML cannot hold control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in html.unescape(_MARKUP.sub("", label)))


def text(label: str, x: float | str, y: float, anchor: str = "middle", **attributes: object) -> Node:
    open_nodes = [node("text", x=x, y=round(y, 1), text_anchor=anchor, **attributes)]
    for piece in filter(None, _MARKUP.split(label)):
        if not _MARKUP.fullmatch(piece):
            open_nodes[-1].append(plain(piece))
        elif piece.startswith("</"):
            open_nodes.pop()
        else:
            colour = piece.partition("color:")[2].removesuffix('">')
            open_nodes[-1].append(node("tspan", fill=colour) if colour else node("tspan", font_weight=600))
            open_nodes.append(open_nodes[-1][-1])
    return open_nodes[0]
