"""A drawing as a file can show it. What can be chosen stays, and what needs the app becomes text or goes."""

import base64
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from tokenglass.ui.framework import blocks, cards, plots
from tokenglass.ui.framework.block_types import (
    Block,
    Box,
    Button,
    Chip,
    Control,
    Figure,
    Fold,
    Graph,
    Menu,
    Slot,
    Strip,
    Table,
    Text,
    Tick,
    Upload,
)
from tokenglass.ui.framework.fields import value_at
from tokenglass.ui.framework.state import State
from tokenglass.ui.posts.offers import OPTION, Offer

ZOOMING = "zooming"
CELL_VALUES = "the value of each cell of a large map"
CELL_CLICKS = "clicks on a large map"

_APPS_OWN = {"inputs", "actions", "tools"}  # styles of box
_MOST_VALUES = 64 * 64
_INVITATION = re.compile(
    r"(“[^”]*”)"  # somebody's own words, which stay
    r"|(?:^|(?<=[.?] ))(?:Click|Drag|Press|Tap)\b[^.“]*\.(?: Then [^.]*\.)? ?"
    r"|(?:[:;]|, (?:and|or)) (?:click|drag)\b[^.“]*"
)


class Trimming:
    """Trims one drawing, and notes what it offers and lacks."""

    def __init__(self, state: State, answered: Callable[[Block], Offer | None]) -> None:
        """`answered` gives a block's offer if the file will answer it."""
        self.offers: dict[frozenset[str], Offer] = {}  # those that set the same fields, as one
        self.own: dict[str, str] = {}  # the fields that the browser follows by itself, each with its noun
        self.left_out: set[str] = set()
        self._buttons_gone: set[str] = set()  # their labels
        self._state = state
        self._answered = answered

    def of(self, view: Iterable[Block]) -> list[Block]:
        return blocks.present(map(self._block, view))

    def _block(self, block: Block) -> Block | None:
        match block:
            case Slot() | Upload() | Tick():
                return None
            case Box():
                return self._box(block)
            case Fold() | Menu():
                children = self.of(block.children)
                if children and isinstance(block, Fold):
                    self.own[block.field] = OPTION
                return replace(block, children=children) if children else None
            case Table():
                return self._table(block)
            case Text(style=style) if "caption" in style:
                words = without_invitations(block.text, frozenset(self._buttons_gone))
                return Text(words, style) if words else None
            case Figure():
                return self._figure(block)
            case Graph():
                # Sets of edges are too many to draw. Beside the author's set, the card is drawn for none.
                self.own[block.edge_field] = "edge"
                self._take(Button("", assign={block.edge_field: []}))
            case Button(action=None) if block.assign and block.assign.keys() <= self.own.keys():
                return block
        return block if self._take(block) else self._without_its_click(block)

    def _take(self, block: Block) -> bool:
        offer = self._answered(block)
        if offer:
            known = self.offers.get(offer.fields)
            self.offers[offer.fields] = replace(known, assigns=[*known.assigns, *offer.assigns]) if known else offer
        return bool(offer)

    def _without_its_click(self, block: Block) -> Block | None:
        match block:
            case Control(options=[_, *_]) if block.field.partition(".")[0] in self._state.owners.selection:
                return None  # it would change nothing here
            case Control():
                words = self._setting(block)
                return Text(words, "setting") if words else None
            case Button() if block.pressed or block.label.endswith(" ✕"):  # it also says what is in force
                return Text(block.label.removesuffix(" ✕"), "setting")
            case Button():
                if " " in block.label:  # one word in quotation marks may be a token
                    self._buttons_gone.add(block.label)
                return None
            case Strip():
                return replace(block, field=None, assign=None)
            case Chip():
                return replace(block, assign=None, hint=None if block.assign else block.hint)
        return block

    def _box(self, box: Box) -> Block | None:
        if _APPS_OWN.intersection(box.style.split()) or (box.card and is_waiting(box)):
            return None
        children = self.of(box.children)
        return replace(box, children=children, follow=None) if children else None

    def _table(self, table: Table) -> Block:
        def cell(content: blocks.Cell, heading: str) -> blocks.Cell:
            if isinstance(content, str):
                return content
            return self._block(content) or (content.label if heading and isinstance(content, Button) else "")

        rows = [list(map(cell, row, table.header)) for row in table.rows]
        kept = [at for at, heading in enumerate(table.header) if heading or any(any(row[at : at + 1]) for row in rows)]
        return replace(
            table,
            header=[table.header[at] for at in kept],
            rows=[[row[at] for at in kept if at < len(row)] for row in rows],
        )

    def _figure(self, figure: Figure) -> Block:
        if figure.zoom:
            self.left_out.add(ZOOMING)
        pick = figure.pick if self._take(figure) else None
        data = list(map(self._trace, figure.data))
        return replace(figure, data=data, pick=pick, zoom=None, sketch=vars(plots.sketch(figure)))

    def _trace(self, trace: Mapping[str, Any]) -> Mapping[str, Any]:
        """A heatmap's colours are in its sketch, so its values need only the digits that the pointer shows."""
        if trace["type"] != "heatmap":
            return trace
        z = {"shape": trace["z"]["shape"]}
        if values := _as_shown(trace["z"]["bdata"], trace.get("hovertemplate", "")):
            z["values"] = values
        else:
            self.left_out.add(CELL_VALUES)
        return {**trace, "z": z}

    def _setting(self, control: Control) -> str:
        """A control as its label and its value."""
        given = value_at(self._state, control.field)
        value = control.fallback if given is None or control.disabled else given
        words = next((name for option, name in control.options or () if option == value), None) or _in_words(value)
        if control.options and value is None:
            return ""
        if given is not None and control.field.partition(".")[0] in self._state.owners.edits:
            words += " (edited)"
        if control.bare:
            return words or (control.placeholder or "" if control.kind == "number" else "")
        return words and f"{control.label}: {words}"


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:z.4g}"
    return "" if value is None else str(value)


@lru_cache(64)
def _as_shown(bdata: str, hover: str) -> str | None:
    """The numbers with a space between them, or None if they are too many."""
    values = np.frombuffer(base64.b64decode(bdata), "<f4")
    if len(values) > _MOST_VALUES:
        return None
    digits = re.search(r"%\{z:\+?(\.\d[efg])\}", hover)
    return " ".join(format(value, digits[1] if digits else ".6g") if value else "0" for value in values.tolist())


def is_waiting(card: Box) -> bool:
    """Whether a card has no result, but only a button that would make one."""
    content = list(cards.walk(child for child in card.children if getattr(child, "style", "") != "tools"))
    words = [block for block in content if isinstance(block, Text)]
    has_button = any(isinstance(block, Button) and block.action for block in content)
    is_bare = all(isinstance(block, Box | Fold | Slot | Text | Button | Control | Upload) for block in content)
    return has_button and is_bare and all(text.style in ("title", "subtitle", "caption") for text in words)


@lru_cache(1024)
def without_invitations(caption: str, buttons_gone: frozenset[str] = frozenset()) -> str:
    """The app's "Click a token" may not hold in a file, which says by itself what can be chosen."""
    for label in buttons_gone:
        caption = re.sub(rf"(?:^|(?<=\. ))“{re.escape(label)}” [^.]*\. ?", "", caption)
    return _INVITATION.sub(lambda match: match[1] or "", caption).strip()
