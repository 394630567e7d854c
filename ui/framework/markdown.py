"""Markdown as the nodes of a `Prose` block. No HTML is read, no image is fetched, and a link is http or https."""

import html
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any
from xml.etree.ElementTree import Element

import pygments.token
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.texmath import texmath_plugin
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from ui.framework.block_types import Block, Prose, Text

Node = Any
Linker = Callable[[str], dict[str, Any] | None]  # from an address to a link's attributes

# Beyond these, text is shown as it is: a link can bring any text, and a parser's time grows faster than its length.
_MOST_TEXT, _MOST_CODE, _MOST_FORMULA, _MOST_DEPTH = 30_000, 8_000, 1_000, 12
_CONTAINERS = {"p", "ul", "ol", "li", "blockquote", "table", "thead", "tbody", "tr", "th", "td", "em", "strong", "s"}
_MATH_ATTRIBUTES = {"display", "mathvariant", "stretchy", "fence", "form", "accent", "linethickness", "notation"}
_DEFINITIONS = re.compile(r"\\((re)?new|def|Declare)")
_KINDS = {
    pygments.token.Comment: "comment",
    pygments.token.Keyword: "keyword",
    pygments.token.String: "string",
    pygments.token.Number: "number",
    pygments.token.Name.Function: "name",
    pygments.token.Name.Class: "name",
    pygments.token.Name.Builtin: "name",
}


@cache
def _parser(breaks: bool) -> MarkdownIt:
    options = {"html": False, "breaks": breaks, "maxNesting": _MOST_DEPTH}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, allow_labels=False, double_inline=True)
    return parser.use(texmath_plugin, delimiters="brackets")


def on_the_web(address: str) -> dict[str, Any] | None:
    return {"href": address} if re.match(r"https?://", address, re.IGNORECASE) else None


@lru_cache(512)
def prose(text: str, style: str = "message", linker: Linker = on_the_web) -> Block:
    """In a message, a line break is one."""
    if len(text) > _MOST_TEXT:
        return Text(text, style)
    breaks = style == "message"
    try:
        return Prose(_Writer(linker, breaks).nodes(SyntaxTreeNode(_parser(breaks).parse(text))), style)
    except RecursionError:  # thousands of nested emphases
        return Text(text, style)


class _Writer:
    def __init__(self, linker: Linker, breaks: bool) -> None:
        self._linker, self._breaks = linker, breaks

    def nodes(self, parent: SyntaxTreeNode, depth: int = 0) -> list[Node]:
        if depth > 3 * _MOST_DEPTH:
            raise RecursionError
        return [node for child in parent.children for node in self._written(child, self.nodes(child, depth + 1))]

    def _written(self, node: SyntaxTreeNode, inner: list[Node]) -> list[Node]:
        match node.type:
            case "text":
                return [node.content]
            case "softbreak" | "hardbreak":
                return [["br", {}, []] if self._breaks or node.type == "hardbreak" else " "]
            case "code_inline":
                return [["code", {}, [node.content]]]
            case "fence" | "code_block":
                return [["pre", {}, _highlighted(node.content.removesuffix("\n"), node.info)]]
            case "heading":  # below the page's own
                return [[f"h{min(6, int(node.tag[1]) + 2)}", {}, inner]]
            case "hr":
                return [["hr", {}, []]]
            case "link" | "image":
                address = str(node.attrs.get("href") or node.attrs.get("src") or "")
                inner = ["[image: ", *inner, "]"] if node.type == "image" else inner
                return [["a", attributes, inner]] if (attributes := self._linker(address)) else inner
            case "em" | "strong" if _is_inside_a_word(node):  # 2*3*4
                return [node.markup, *inner, node.markup]
            case kind if kind.startswith("math_"):
                return [_formula(node.content.strip(), is_block=kind != "math_inline"), node.info and f" ({node.info})"]
        if node.tag not in _CONTAINERS or node.hidden:
            return inner
        return [[node.tag, {name: value for name, value in node.attrs.items() if name == "start"}, inner]]


def _is_inside_a_word(node: SyntaxTreeNode) -> bool:
    before = node.previous_sibling
    return before is not None and before.type == "text" and bool(re.search(r"[0-9A-Za-z)]$", before.content))


def _highlighted(code: str, info: str) -> list[Node]:
    try:
        lexer = get_lexer_by_name(info.strip().partition(" ")[0], stripnl=False, ensurenl=False)
    except ClassNotFound:
        return [code]
    if len(code) > _MOST_CODE:
        return [code]
    nodes: list[Node] = []
    for token, text in lexer.get_tokens(code):
        kind = next((name for family, name in _KINDS.items() if token in family), None)
        nodes.append(["span", {"class": f"tg-is-{kind}"}, [text]] if kind else text)
    return nodes


def _formula(latex: str, *, is_block: bool) -> Node:
    """What cannot be set is shown as its source."""
    source = ["code", {}, [latex]]
    if len(latex) > _MOST_FORMULA or _DEFINITIONS.search(latex):
        return source
    try:
        return _math(convert_to_element(latex, display="block" if is_block else "inline"))
    except Exception:  # noqa: BLE001 (the converter's errors share no base class, and unfinished LaTeX is usual)
        return source


def _math(element: Element, depth: int = 0) -> Node:
    if depth > 4 * _MOST_DEPTH:
        raise RecursionError
    attributes = {name: value for name, value in element.attrib.items() if name in _MATH_ATTRIBUTES}
    return [element.tag, attributes, [html.unescape(element.text or ""), *(_math(one, depth + 1) for one in element)]]
