"""Gives each node of a layered graph a column, so that straight edges would be short, and cross little."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

COLUMNS = 9  # so many heads fit side by side on a phone

_UNTANGLED = 120  # the strongest edges. The others are only kept short, which saves most of the time.
_STARTS = 6
_MOST_ROUNDS = 5
# What is avoided, with its cost for the strongest edge:
_SIDEWAYS = 0.16  # times the square of the columns that it spans
_THROUGH_A_NODE = 4.5
_CROSSING = 60  # shared among the edges, since crossings grow with the square of their number
_FEW_EDGES = 40  # it is shared among at least so many, or a small graph would sprawl
_CLEARANCE = 0.7  # in columns, from a node's middle


class _Terms(NamedTuple):
    """Things to avoid. Each is judged from a few distances, which are weighted sums of a few nodes' columns."""

    nodes: np.ndarray  # [terms, nodes of a term]
    weights: np.ndarray  # [terms, distances, nodes of a term]
    costs: np.ndarray  # [terms]
    severity: Callable[[np.ndarray], np.ndarray]  # from [terms, distances, choices] to [terms, choices]

    def touching(self, is_moved: np.ndarray) -> "_Terms":
        kept = is_moved[self.nodes].any(axis=1)
        return _Terms(self.nodes[kept], self.weights[kept], self.costs[kept], self.severity)


def _cost(avoided: Sequence[_Terms], columns: np.ndarray) -> np.ndarray:
    """[choices], for columns as [nodes, choices]."""
    return np.sum([terms.costs @ terms.severity(terms.weights @ columns[terms.nodes]) for terms in avoided], axis=0)


def _avoided(row: np.ndarray, ends: np.ndarray, strength: np.ndarray) -> list[_Terms]:
    low, high = row[ends[:_UNTANGLED]].T

    def passing(edges: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[edges, 2]: the weights of an edge's two ends, for where it passes a row."""
        along = (rows - low[edges]) / (high[edges] - low[edges])
        return np.column_stack([1 - along, along])

    spans = np.tile([-1.0, 1.0], (len(ends), 1, 1))
    sideways = _Terms(ends, spans, _SIDEWAYS * strength**2, lambda span: span[:, 0] ** 2)

    edge, node = np.nonzero((low[:, None] < row) & (row < high[:, None]))
    through = _Terms(
        np.column_stack([ends[edge], node]),
        np.column_stack([passing(edge, row[node]), -np.ones(len(node))])[:, None],
        _THROUGH_A_NODE * strength[edge] ** 2,
        lambda distance: (1 - np.abs(distance[:, 0]) / _CLEARANCE).clip(min=0),
    )

    # Two edges cross if they change sides between the first and the last row that both span.
    first = np.maximum.outer(low, low)
    last = np.minimum.outer(high, high)
    one, other = pairs = np.nonzero(np.triu(first < last, 1))
    sides = [np.hstack([passing(one, rows[pairs]), -passing(other, rows[pairs])]) for rows in (first, last)]
    crossing = _Terms(
        np.hstack([ends[one], ends[other]]),
        np.stack(sides, axis=1),
        _CROSSING / max(len(low), _FEW_EDGES) * strength[one] * strength[other],
        lambda side: side[:, 0] * side[:, 1] < -1e-9,
    )
    return [sideways, through, crossing]


def place(row: np.ndarray, ends: np.ndarray, strength: np.ndarray, fixed: np.ndarray) -> list[int]:
    """`row` is each node's, and `ends` has each edge's lower and upper node, the strongest edge first.

    The nodes marked in `fixed` stand alone in their rows, and in the middle. The others are shuffled and then improved.
    """
    avoided = _avoided(row, ends, strength)
    by_row = [[terms.touching(row == level) for terms in avoided] for level in range(row.max() + 1)]
    by_weight = np.argsort(-np.bincount(ends.ravel(), strength.repeat(2) ** 2), kind="stable")
    shuffling = np.random.default_rng(0)
    tried = []
    for _ in range(_STARTS if len(ends) <= _UNTANGLED else 1):
        column = np.zeros(len(row))
        for level in range(len(by_row)):
            column[row == level] = shuffling.permutation(COLUMNS)[: np.sum(row == level)]
        column[fixed] = COLUMNS // 2
        tried.append(_improved(column, row, by_weight[~fixed[by_weight]], by_row))
    return tried[_cost(avoided, np.stack(tried, axis=1)).argmin()].astype(int).tolist()


def _improved(column: np.ndarray, row: np.ndarray, nodes: np.ndarray, by_row: Sequence[Sequence[_Terms]]) -> np.ndarray:
    """Each of these nodes in turn takes its best column, and swaps with one that stands there."""
    offers = np.arange(COLUMNS)
    for _ in range(_MOST_ROUNDS):
        before = column
        for node in nodes:
            choices = np.tile(column[:, None], COLUMNS)  # [nodes, choices]
            choices[(row == row[node])[:, None] & (choices == offers)] = column[node]
            choices[node] = offers
            column = choices[:, _cost(by_row[row[node]], choices).argmin()]
        if (column == before).all():
            break
    return column
