"""Markdown as the nodes of a `Prose` block. No HTML is read, no image is fetched, and a link is http or https."""

import html
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any
from xml.etree.ElementTree import Element

import pygments.token
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.texmath import texmath_plugin
from pygments.lexers import get_all_lexers, get_lexer_by_name

from tokenglass.ui.framework.block_types import Block, Prose, Text

Node = Any
Linker = Callable[[str], dict[str, Any] | None]  # from an address to a link's attributes

# Beyond these, text is shown as it is: a link can bring any text, and a parser's time grows faster than its length.
_MOST_TEXT = 30_000
_MOST_CODE = 8_000
_MOST_FORMULA = 1_000
_MOST_DEPTH = 12
# A step is a mark that the parser stops at, or a node that it makes. A few characters can make many of either.
_TEXT_STEPS = 20_000
_DRAWING_STEPS = 50_000
_LANGUAGE_STEPS = 2000  # to build its lexer
_CHARACTERS_A_STEP = 20  # that are put out
_MOST_LANGUAGES = 6  # in one text
_MARKS = re.compile(r"[!$&*<>\[\\\]_`|~]")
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


class _TooMuch(Exception):
    pass


@dataclass
class _Cost:
    steps: int = 0
    languages: set[str] = field(default_factory=set)

    def add(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _TEXT_STEPS:
            raise _TooMuch


class _CountedTokens(list[Token]):
    """Stops the parser inside a table whose short rows it fills up to thousands of cells."""

    def __init__(self, cost: _Cost) -> None:
        super().__init__()
        self._cost = cost

    def append(self, token: Token) -> None:
        self._cost.add(1)
        super().append(token)


def _count_tokens(state: StateCore) -> None:
    state.tokens = _CountedTokens(state.env["cost"])


def _count_line(state: StateBlock, *_: object) -> bool:
    """A rule that matches nothing. The parser tries it on a line once for each quote or list around that line."""
    state.env["cost"].add(1)
    return False


_drawing: ContextVar[_Cost | None] = ContextVar("drawing", default=None)


@contextmanager
def one_drawing() -> Iterator[None]:
    """All prose inside shares one budget. What comes after it is spent is shown as it was written."""
    before = _drawing.set(_Cost())
    try:
        yield
    finally:
        _drawing.reset(before)


@cache
def _parser(breaks: bool) -> MarkdownIt:
    options = {"html": False, "breaks": breaks, "maxNesting": _MOST_DEPTH}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
    parser.core.ruler.before("block", "count_tokens", _count_tokens)
    parser.block.ruler.before("table", "count_line", _count_line, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, allow_labels=False, double_inline=True)
    return parser.use(texmath_plugin, delimiters="brackets")


def on_the_web(address: str) -> dict[str, Any] | None:
    return {"href": address} if re.match(r"https?://", address, re.IGNORECASE) else None


def prose(text: str, style: str = "message", linker: Linker = on_the_web) -> Block:
    """In a message, a line break is one."""
    spent = _drawing.get() or _Cost()
    if len(text) > _MOST_TEXT or spent.steps + _LANGUAGE_STEPS * len(spent.languages) > _DRAWING_STEPS:
        return Text(text, style)
    block, cost = _prose(text, style, linker)
    spent.steps += cost.steps  # also when it was at hand, so that a state is always drawn the same
    spent.languages |= cost.languages
    return block


@lru_cache(512)
def _prose(text: str, style: str, linker: Linker) -> tuple[Block, _Cost]:
    breaks = style == "message"
    cost = _Cost()
    try:
        # At a bracket the parser looks ahead for its partner, through all that are nested in it.
        cost.add(len(_MARKS.findall(text)) + 3 * text.count("["))
        tree = SyntaxTreeNode(_parser(breaks).parse(text, {"cost": cost}))
        return Prose(_Writer(linker, breaks, cost).nodes(tree), style), cost
    except (_TooMuch, RecursionError):  # the latter for thousands of nested emphases
        return Text(text, style), cost


class _Writer:
    def __init__(self, linker: Linker, breaks: bool, cost: _Cost) -> None:
        self._linker = linker
        self._breaks = breaks
        self._cost = cost

    def nodes(self, parent: SyntaxTreeNode, depth: int = 0) -> list[Node]:
        if depth > 3 * _MOST_DEPTH:
            raise RecursionError
        self._cost.add(len(parent.children))
        nodes: list[Node] = []
        before = None
        for child in parent.children:
            inner = self.nodes(child, depth + 1)
            is_a_product = child.type in ("em", "strong") and _ends_inside_a_word(before)  # 2*3*4
            nodes += [child.markup, *inner, child.markup] if is_a_product else self._written(child, inner)
            before = child
        return nodes

    def _written(self, node: SyntaxTreeNode, inner: list[Node]) -> list[Node]:
        match node.type:
            case "text":
                self._cost.add(len(node.content) // _CHARACTERS_A_STEP)
                return [node.content]
            case "softbreak" | "hardbreak":
                return [["br", {}, []] if self._breaks or node.type == "hardbreak" else " "]
            case "code_inline":
                return [["code", {}, [node.content]]]
            case "fence" | "code_block":
                return [["pre", {}, _highlighted(node.content.removesuffix("\n"), node.info, self._cost)]]
            case "heading":  # below the page's own
                return [[f"h{min(6, int(node.tag[1]) + 2)}", {}, inner]]
            case "hr":
                return [["hr", {}, []]]
            case "link" | "image":
                address = str(node.attrs.get("href") or node.attrs.get("src") or "")
                self._cost.add(len(address) // _CHARACTERS_A_STEP)  # a reference repeats it at each use
                inner = ["[image: ", *inner, "]"] if node.type == "image" else inner
                return [["a", attributes, inner]] if (attributes := self._linker(address)) else inner
            case kind if kind.startswith("math_"):
                self._cost.add(2 + min(len(node.content), _MOST_FORMULA) // 2)
                return [_formula(node.content.strip(), is_block=kind != "math_inline"), node.info and f" ({node.info})"]
        if node.tag not in _CONTAINERS or node.hidden:
            return inner
        return [[node.tag, {name: value for name, value in node.attrs.items() if name == "start"}, inner]]


def _ends_inside_a_word(node: SyntaxTreeNode | None) -> bool:
    return node is not None and node.type == "text" and bool(re.fullmatch(r"[0-9A-Za-z)]", node.content[-1:]))


@cache
def _languages() -> frozenset[str]:
    """Asked for any other, Pygments would search every installed package."""
    return frozenset(alias for _, aliases, *_ in get_all_lexers(plugins=False) for alias in aliases)


def _highlighted(code: str, info: str, cost: _Cost) -> list[Node]:
    language = info.strip().partition(" ")[0].lower()
    if language not in _languages() or len(code) > _MOST_CODE or len(cost.languages | {language}) > _MOST_LANGUAGES:
        return [code]
    cost.languages.add(language)
    cost.add(5 + len(code) // 4 + len(code) ** 2 // 25_000)  # some lexers look ahead from every word
    lexer = get_lexer_by_name(language, stripnl=False, ensurenl=False)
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
