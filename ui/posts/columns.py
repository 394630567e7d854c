"""Many drawings that differ little, stored by column so that they compress well. assets/web/columns.js reads them.

A drawing is cut into a shape and its leaves. A leaf is stored once, in the pool of its field's name, so sentences lie
beside sentences and shades beside shades.
"""

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.framework.block_types import Block
from tokenglass.ui.framework.events import plain

_DIGITS = 6
# The lists that are cut up, and the name of an item of each. Any other list is one leaf.
_ITEMS = {"children": "block", "rows": "cells", "cells": "cell", "data": "trace", "nodes": "node"}


class Columns:
    def __init__(self) -> None:
        self._shapes: dict[str, int] = {}
        self._places: defaultdict[str, dict[str, int]] = defaultdict(dict)  # of each leaf in its pool, by its repr
        self._pools: defaultdict[str, list[Any]] = defaultdict(list)
        self._pool_names: list[list[str]] = []  # for each shape, of each of its leaves
        self._rows: list[tuple[int, list[int]]] = []  # a shape, and the place of each of its leaves

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, row: Block | Json) -> None:
        leaves: list[tuple[str, Any]] = []
        shape = json.dumps(_shape(row, "", leaves))
        if shape not in self._shapes:
            self._shapes[shape] = len(self._shapes)
            self._pool_names.append([name for name, _ in leaves])
        self._rows.append((self._shapes[shape], [self._place(name, leaf) for name, leaf in leaves]))

    def _place(self, name: str, leaf: Any) -> int:
        places = self._places[name]
        place = places.setdefault(repr(leaf), len(places))
        if place == len(self._pools[name]):
            self._pools[name].append(shortened(leaf))
        return place

    def first(self, count: int) -> Json:
        """So many rows, with only the shapes and leaves that they use."""
        by_shape = defaultdict(list)
        for shape, places in self._rows[:count]:
            by_shape[shape].append(places)
        used: defaultdict[str, int] = defaultdict(int)
        steps = []
        for shape, rows in by_shape.items():
            table = np.array(rows, dtype=int).T  # [leaves, rows]
            for name, last in zip(self._pool_names[shape], table.max(axis=1).tolist(), strict=True):
                used[name] = max(used[name], last + 1)
            steps.append([np.trim_zeros(column, "b").tolist() for column in np.diff(table, prepend=0)])
        return {
            "shapes": list(map(json.loads, list(self._shapes)[: len(by_shape)])),
            "shape_of": [shape for shape, _ in self._rows[:count]],
            "steps": steps,
            "pools": {name: self._pools[name][:size] for name, size in used.items()},
        }


def _shape(value: Any, name: str, leaves: list[tuple[str, Any]], *, is_inner: bool = False) -> Any:
    """The value with a pool's name in place of each leaf. An object inside another object is one leaf."""
    if isinstance(value, Block):
        return {key: _shape(part, key, leaves) for key, part in value.as_json().items()}
    if isinstance(value, dict) and not is_inner:
        return {key: _shape(part, key, leaves, is_inner=True) for key, part in value.items()}
    if name in _ITEMS and isinstance(value, list | tuple):
        return [_shape(item, _ITEMS[name], leaves, is_inner=is_inner) for item in value]
    leaves.append((name, value))
    return name


def shortened(value: Any) -> Any:
    """Without the digits that nothing shows."""
    if isinstance(value, float):
        if value.is_integer():
            return int(value)
        return float(f"{value:.{_DIGITS}g}") if abs(value) < 1000 else round(value, 3)
    if isinstance(value, Mapping):
        return {key: shortened(part) for key, part in value.items()}
    return [shortened(item) for item in value] if isinstance(value, list | tuple) else value


def packed(value: Json) -> str:
    """JSON, then gzip, then base64, in which no text can be taken for HTML."""
    text = json.dumps(value, separators=(",", ":"), default=plain)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=7, mtime=0)).decode()
