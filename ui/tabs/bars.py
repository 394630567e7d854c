"""Large labelled bars, made of plain blocks so that they need no Plotly."""

from collections.abc import Iterable

from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Meter, Text
from tokenglass.ui.framework.blocks import Child


def bar(label: str | Block, meter: Meter, remark: str = "") -> Block:
    name = Text(label, "label") if isinstance(label, str) else label
    return blocks.box("labelled", blocks.box("stack", name, blocks.caption(remark) if remark else None), meter)


def bars(rows: Iterable[Child], about: About) -> Block:
    return blocks.box("bars", *rows, about=about)


def signed(value: float, top: float, label: str) -> Meter:
    """A bar to the right or the left of the middle. `top` reaches the edge."""
    return Meter(value / top if top else 0.0, label, signed=True)
