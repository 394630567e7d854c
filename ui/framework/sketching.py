"""Gives the plots of a view their sketches, with which the browser draws them without Plotly."""

from collections.abc import Iterable
from dataclasses import replace

from tokenglass.ui.framework import plots
from tokenglass.ui.framework.block_types import Block, Box, Figure, Fold


def sketched(view: Iterable[Block]) -> list[Block]:
    return list(map(_sketched, view))


def _sketched(block: Block) -> Block:
    if isinstance(block, Figure):
        return replace(block, sketch=vars(plots.sketch(block)))
    if isinstance(block, Box | Fold):
        return replace(block, children=sketched(block.children))
    return block
