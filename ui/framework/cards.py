"""Cards of results. Each can be embedded alone, and each figure in it embedded or downloaded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Box, Button, Fold, Text
from tokenglass.ui.framework.blocks import Child


def result_card(name: str, title: str, *children: Child, style: str = "card") -> Box:
    """`name` stands in links, so it never changes."""
    content = blocks.present([Text(title, "title"), *children])
    figure = next(iter(figures_in(content)), None)
    chosen = {"way": "download" if figure else "embed", "card": name, "figure": figure}
    share = Button("Share", command="share", args=chosen, style="tool", hint=f"Share “{title}”")
    return Box(style, [*content, blocks.box("tools", share)], name=name, card=name)


def result_fold(name: str, title: str, opened: Mapping[str, bool], content: Callable[[], Iterable[Child]]) -> Fold:
    return blocks.fold(name, title, opened, lambda: [result_card(name, title, *content(), style="card folded")])


def figures_in(children: Sequence[Block]) -> dict[str, Block]:
    """The blocks that can stand alone, by name."""
    return {block.about.name: block for block in walk(children) if block.about}


def figures_of(view: Sequence[Block], card: str | None) -> dict[str, Block]:
    found = named(view).get(card or "")
    return figures_in(found.children) if found else {}


def with_method(block: Block, sentence: str) -> Block:
    """Its figures also say this, which on the page stands around them."""

    def told(each: Block) -> Block:
        about = each.about and replace(each.about, method=f"{sentence} {each.about.method}")
        return replace(each, about=about)

    return mapped(block, told)


def mapped(block: Block, change: Callable[[Block], Block]) -> Block:
    if isinstance(block, Box | Fold):
        block = replace(block, children=[mapped(child, change) for child in block.children])
    return change(block)


def walk(children: Iterable[Block]) -> Iterator[Block]:
    for block in children:
        yield block
        if isinstance(block, Box | Fold):
            yield from walk(block.children)


def named(view: Sequence[Block]) -> dict[str, Box]:
    return {block.card: block for block in walk(view) if isinstance(block, Box) and block.card}


def alone(card: Box) -> Box:
    return replace(card, style="card")
