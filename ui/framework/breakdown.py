"""A reward that opens at a click, to show each of its parts and what that took for the answer."""

from collections.abc import Iterator, Sequence

from tokenglass.rl.rewards.marks import Mark, total_of
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Box, Menu, Text
from tokenglass.ui.framework.blocks import Child, caption, excerpt


def figure_of(reward: float | None) -> str:
    return "none" if reward is None else f"{reward:z.3g}"


def of_reply(label: str, marks: Sequence[Mark]) -> Block:
    """A result that was kept without its marks shows the label alone."""
    return _opening(label, list(lines(marks))) if marks else Text(label)


def of_samples(label: str, replies: Sequence[str], marked: Sequence[Sequence[Mark]]) -> Block:
    """For a mean, each reply behind it."""
    if not marked:
        return Text(label)
    samples = (
        blocks.box("stack", Text(f"{figure_of(total_of(marks))} for {excerpt(reply)}"), *lines(marks))
        for reply, marks in zip(replies, marked, strict=False)
    )
    return _opening(label, list(samples))


def lines(marks: Sequence[Mark]) -> Iterator[Block]:
    return (caption(sentence(mark)) for mark in marks)


def sentence(mark: Mark) -> str:
    part = f"The part “{mark.name}”"
    if mark.score is None:
        return f"{part} cannot score this reply."
    product = "" if mark.weight == 1 else f"{mark.weight:g} × {figure_of(mark.score)} = "
    gives = f"gives {product}{figure_of(mark.weight * mark.score)}"
    if mark.took is None:
        return f"{part} {gives}."
    return f"{part} {f'read {excerpt(mark.took, 120)}' if mark.took else 'found nothing'}, and {gives}."


def _opening(label: str, content: Sequence[Child]) -> Block:
    # The name has the browser draw it anew when its label changes.
    return Box("breakdown", [Menu(label, blocks.present(content))], name=label)
