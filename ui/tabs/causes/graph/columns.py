"""Gives each node of a layered graph a column, so that straight edges would be short, and cross little."""

import numpy as np

COLUMNS = 9  # so many heads fit side by side on a phone

_UNTANGLED = 120  # the strongest edges. The others are only kept short, which saves most of the time.
_STARTS = 6
_MOST_ROUNDS = 5
# What is avoided, with its cost for the strongest edge:
_SIDEWAYS = 0.16  # times the square of the columns that it spans
_THROUGH_A_NODE = 4.5
_CROSSING = 60  # shared among the edges, since crossings grow with the square of their number
_CLEARANCE = 0.7  # in columns, from a node's middle


class _Cost:
    """Where an edge passes a row is linear in the columns of its two ends. So each distance is a row of a matrix."""

    def __init__(self, row: np.ndarray, ends: np.ndarray, strength: np.ndarray) -> None:
        nodes = np.eye(len(row), dtype=np.float32)
        low = row[ends[:_UNTANGLED, 0]]
        high = row[ends[:_UNTANGLED, 1]]

        def passing(edges: np.ndarray, rows: np.ndarray) -> np.ndarray:
            along = ((rows - low[edges]) / (high[edges] - low[edges]))[:, None]
            return ((1 - along) * nodes[ends[edges, 0]] + along * nodes[ends[edges, 1]]).astype(np.float32)

        self.spans = nodes[ends[:, 1]] - nodes[ends[:, 0]]  # [edges, nodes]
        self.span_costs = _SIDEWAYS * strength**2

        edge, node = np.nonzero((low[:, None] < row) & (row < high[:, None]))
        self.clearances = passing(edge, row[node]) - nodes[node]  # [edge and node, nodes]
        self.clearance_costs = _THROUGH_A_NODE * strength[edge] ** 2

        # Two edges cross if they change sides between the first and the last row that both span.
        first = np.maximum.outer(low, low)
        last = np.minimum.outer(high, high)
        one, other = pairs = np.nonzero(np.triu(first < last, 1))
        self.below = passing(one, first[pairs]) - passing(other, first[pairs])  # [pair of edges, nodes]
        self.above = passing(one, last[pairs]) - passing(other, last[pairs])
        self.crossing_costs = _CROSSING / max(len(low), 40) * strength[one] * strength[other]

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """[choices], for columns as [nodes, choices]."""
        closeness = (1 - np.abs(self.clearances @ columns) / _CLEARANCE).clip(min=0)
        crosses = (self.below @ columns) * (self.above @ columns) < -1e-3
        sideways = self.span_costs @ (self.spans @ columns) ** 2
        return sideways + self.clearance_costs @ closeness + self.crossing_costs @ crosses


def place(row: np.ndarray, ends: np.ndarray, strength: np.ndarray, fixed: np.ndarray) -> list[int]:
    """`row` is each node's, and `ends` has each edge's lower and upper node, the strongest edge first.

    The nodes marked in `fixed` stand alone in their rows, and in the middle. The others are shuffled and then improved.
    """
    cost = _Cost(row, ends, strength)
    by_weight = np.argsort(-np.bincount(ends.ravel(), strength.repeat(2) ** 2), kind="stable")
    shuffling = np.random.default_rng(0)
    tried = []
    for _ in range(_STARTS if len(ends) <= _UNTANGLED else 1):
        column = np.zeros(len(row), dtype=np.float32)
        for level in np.unique(row):
            column[row == level] = shuffling.permutation(COLUMNS)[: np.sum(row == level)]
        column[fixed] = COLUMNS // 2
        tried.append(_improved(column, row, by_weight[~fixed[by_weight]], cost))
    return tried[cost(np.stack(tried, axis=1)).argmin()].astype(int).tolist()


def _improved(column: np.ndarray, row: np.ndarray, nodes: np.ndarray, cost: _Cost) -> np.ndarray:
    """Each of these nodes in turn takes its best column, and swaps with one that stands there."""
    offers = np.arange(COLUMNS)
    for _ in range(_MOST_ROUNDS):
        before = column
        for node in nodes:
            choices = np.tile(column[:, None], COLUMNS)  # [nodes, choices]
            choices[(row == row[node])[:, None] & (choices == offers)] = column[node]
            choices[node] = offers
            column = choices[:, cost(choices).argmin()]
        if (column == before).all():
            break
    return column
