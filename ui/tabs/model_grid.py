"""A number for each head, on a picture of the model: a column for each layer."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Heads

Grid = Sequence[Sequence[float]]


def ranked(grid: Grid) -> list[tuple[float, int, int]]:
    """Each cell's value, layer and index, the highest first."""
    return sorted(((value, layer, at) for layer, row in enumerate(grid) for at, value in enumerate(row)), reverse=True)


def model_grid(
    name: str,
    heads: Grid,
    field: str | None,
    selected: tuple[int, int | str],
    marked: Collection[tuple[int, int]] = (),
    mlp: Sequence[float] = (),
    *,
    about: About,
) -> Heads:
    """A click sets `layer` and `head` inside `field`. An MLP is head -1."""
    cells = {(layer, head): value for layer, row in enumerate(heads) for head, value in enumerate(row)}
    cells |= {(layer, -1): value for layer, value in enumerate(mlp)}
    values = np.array(list(cells.values()))
    shades = np.rint(100 * blocks.scaled(values)).astype(int).tolist()
    return Heads(
        list(cells),
        selected,
        [at for at, place in enumerate(cells) if place in marked],
        values=[f"{value:z.{2 if abs(value) < 9.995 else 1}f}" for value in values],
        shades=shades,
        name=name,
        numbers=values.tolist(),
        field=field,
        about=replace(about, top=float(np.abs(values).max())),
    )
