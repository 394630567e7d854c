"""A view, a card or one figure as it is published: under its author's title, and above their caption."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from tokenglass.runtime.base.schema import Schema
from tokenglass.ui.framework import blocks, cards, framing
from tokenglass.ui.framework.block_types import About, Block, Chip, Text
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Tab

TITLE_LETTERS = 120
CAPTION_LETTERS = 600

CardName = Annotated[str, Field(pattern=r"^[a-z]{1,40}$")]
FigureName = Annotated[str, Field(pattern=r"^[a-z-]{1,40}$")]
Title = Annotated[str, Field(max_length=TITLE_LETTERS)]
Caption = Annotated[str, Field(max_length=CAPTION_LETTERS)]


class Excerpt(Schema):
    """Each field is a parameter of a link."""

    card: CardName | None = None
    figure: FigureName | None = None  # of that card
    title: Title = ""
    caption: Caption = ""

    def parameters(self) -> dict[str, str]:
        return {name: value for name in Excerpt.model_fields if (value := getattr(self, name))}


def excerpt_of(tab: Tab[Any], state: State, excerpt: Excerpt) -> list[Block]:
    return cut_from(framing.view_of(tab, state, excerpt.card), excerpt)


def cut_from(view: list[Block], excerpt: Excerpt) -> list[Block]:
    """`view` is as `framing.view_of` draws the excerpt's card."""
    caption = Text(excerpt.caption, "own-caption") if excerpt.caption.strip() else None
    title = Text(excerpt.title, "own-title") if excerpt.title.strip() else None
    figure = cards.figures_of(view, excerpt.card).get(excerpt.figure or "")
    if figure is None or figure.about is None:
        is_missing = excerpt.figure and excerpt.card in cards.named(view)
        missing = blocks.warning(f"This card has no figure “{excerpt.figure}” now, so all of it is shown.")
        return blocks.present([title, missing if is_missing else None, *view, caption])
    about = figure.about
    subject = next((block for block in cards.walk(view) if getattr(block, "style", None) == "subject"), None)
    heading = [title, Text(about.subject, "prompt")] if title else [Text(about.subject, "own-title")]
    notes = Text(f"{about.method} {about.scale}".strip(), "notes")
    return [blocks.box("stack alone sheet", *heading, subject, figure, *_key(figure, about), caption, notes)]


def _key(figure: Block, about: About) -> Iterator[Child]:
    """Of a coloured text or grid. A plot has its own."""
    if not about.top:
        return
    is_signed = any(shade < 0 for block in cards.walk([figure]) for shade in _shades(block))
    shades = (-100, -50, 0, 50, 100) if is_signed else (0, 25, 50, 75, 100)
    yield blocks.box("key", *(Chip(f"{about.top * shade / 100:.3g}", shade) for shade in shades))


def _shades(block: Block) -> list[int]:
    return getattr(block, "shades", None) or []
