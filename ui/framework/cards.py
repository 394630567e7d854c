"""Cards of results. Each can be embedded alone, and each figure in it downloaded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Box, Button, Figure, Fold, Heads, Menu, Strip, Text
from tokenglass.ui.framework.blocks import Child

Path = tuple[int, ...]  # of children, from a card down
_FORMATS = ("SVG", "PNG", "CSV")


def result_card(name: str, title: str, *children: Child, style: str = "card") -> Box:
    """`name` stands in links, so it never changes."""
    content = blocks.present([Text(title, "title"), *children])
    downloads = [_download_row(name, label, path) for label, path in figures_in(content)]
    embed = Button("Embed", command="share", args={"embed": True, "card": name}, style="tool", hint=f"Embed “{title}”")
    tools = blocks.box("tools", Menu("Download", downloads) if downloads else None, embed)
    return Box(style, [*content, tools], name=name, card=name)


def result_fold(name: str, title: str, opened: Mapping[str, bool], content: Callable[[], Iterable[Child]]) -> Fold:
    return blocks.fold(name, title, opened, lambda: [result_card(name, title, *content(), style="card folded")])


def _download_row(card: str, label: str, path: Path) -> Block:
    args = {"card": card, "path": path, "name": label}
    buttons = (
        Button(kind, command="download", args=args | {"kind": kind}, style="tool", hint=f"Download {label} as {kind}")
        for kind in _FORMATS
    )
    return blocks.box("download", Text(label), *buttons)


def figures_in(children: Sequence[Block], above: Path = ()) -> Iterator[tuple[str, Path]]:
    """Plots, grids of heads and coloured texts. A group's rollouts are one figure."""
    for at, block in enumerate(children):
        if isinstance(block, Figure) or (isinstance(block, Strip | Heads) and block.numbers):
            yield block.name or "All heads", (*above, at)
        elif isinstance(block, Box) and block.style == "rollouts":
            heading = block.children[0]
            yield heading.text if isinstance(heading, Text) else "Rollouts", (*above, at)
        elif isinstance(block, Box | Fold):
            yield from figures_in(block.children, (*above, at))


def walk(children: Iterable[Block]) -> Iterator[Block]:
    for block in children:
        yield block
        if isinstance(block, Box | Fold):
            yield from walk(block.children)


def named(view: Sequence[Block]) -> dict[str, Box]:
    return {block.card: block for block in walk(view) if isinstance(block, Box) and block.card}


def alone(card: Box) -> Box:
    return replace(card, style="card")
