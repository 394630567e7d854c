"""Gives the plots of a view their sketches, with which the browser draws them without Plotly."""

from collections.abc import Iterable
from dataclasses import replace

from tokenglass.ui.framework import cards, plots
from tokenglass.ui.framework.block_types import Block, Figure


def sketched(view: Iterable[Block]) -> list[Block]:
    return [cards.mapped(block, _with_sketch) for block in view]


def _with_sketch(block: Block) -> Block:
    return replace(block, sketch=vars(plots.sketch(block))) if isinstance(block, Figure) else block
