"""A circuit as the page holds it. It may come from a stranger's link, so all that the drawing relies on is checked."""

import json
from collections.abc import Collection, Iterator
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.causes.records import Faithfulness, FoundCircuit, PatchedEdges, ScoredEdge
from tokenglass.ui.tabs.causes.graph import names
from tokenglass.ui.tabs.causes.graph.layout import depth

MOST_EDGES = 400  # more cannot be told apart in one picture
EdgeIds = Annotated[list[Annotated[str, Field(max_length=60)]], Field(max_length=MOST_EDGES)]

_COLUMNS = ("source", "reader", "score")
_HEAD_DECIMALS = 3
_OPENING_EDGES = 100
ENOUGH = 0.8  # of faithfulness, to count as most of the answer


class DrawnCircuit(FoundCircuit):
    edges: Annotated[list[ScoredEdge], Field(min_length=1, max_length=MOST_EDGES)]
    curve: Annotated[list[Faithfulness], Field(min_length=1, max_length=MOST_EDGES)]

    @field_validator("edges", mode="before")
    @classmethod
    def _unpacked(cls, edges: object) -> object:
        if not isinstance(edges, dict):
            return edges
        columns = [str(edges.get(name)).split() for name in _COLUMNS]
        return [dict(zip(_COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]

    @model_validator(mode="after")
    def _drawable(self) -> Self:
        for edge in self.edges:
            source = names.node_of(edge.source)
            reader = names.node_of(edge.reader)
            if source.inlet or depth(source) >= depth(reader):
                raise ValueError("an edge must lead to a later part")
        if not all(0 < point.edges <= len(self.edges) for point in self.curve):
            raise ValueError("its curve does not fit its edges")
        if not all(len(head.attention) <= head.position + 1 <= len(self.tokens) for head in self.heads):
            raise ValueError("its heads do not fit its tokens")
        return self

    def place(self, size: int | None) -> int:
        """On the curve. It opens on the smallest circuit that explains most, among those that are easy to read."""
        if size is not None:
            return min(size, len(self.curve) - 1)
        readable = [at for at, point in enumerate(self.curve) if point.edges <= _OPENING_EDGES] or [0]
        return next((at for at in readable if self.curve[at].faithfulness >= ENOUGH), readable[-1])

    def packed(self) -> Json:
        """For a link: the edges as three columns of words, and the heads' numbers as exact as the page shows them."""
        columns = {name: " ".join(str(getattr(edge, name)) for edge in self.edges) for name in _COLUMNS}
        heads = json.dumps([head.model_dump() for head in self.heads])
        rounded = json.loads(heads, parse_float=lambda number: round(float(number), _HEAD_DECIMALS))
        return self.model_dump() | {"edges": columns, "heads": rounded}

    def edges_at(self, size: int | None) -> list[ScoredEdge]:
        return self.edges[: self.curve[self.place(size)].edges]

    def ever_smaller(self, size: int | None, node: str | None) -> Iterator[tuple[Self, str]]:
        """For a link, each with what it lacks. All draw the same picture at this size."""
        edges = self.edges_at(size)
        drawn = {names.node_of(name).owner.name for edge in edges for name in (edge.source, edge.reader)}
        curve = self.curve[: self.place(size) + 1]
        cut = self.model_copy(update={"edges": edges, "curve": curve, "kept": curve[-1].value})
        details = "the attention and the tokens of the circuit's heads"
        larger = f"circuits of more than {len(edges):,} edges"
        yield self, ""
        if len(edges) < len(self.edges):
            yield self._with_details_of(drawn), f"{details} beyond the {len(edges):,} edges that are drawn"
            yield cut._with_details_of(drawn), larger
        yield self._with_details_of({node}), details
        if len(edges) < len(self.edges):
            yield cut._with_details_of({node}), f"{details}, or {larger}"

    def _with_details_of(self, kept: Collection[str | None]) -> Self:
        """The other heads keep only their behaviour."""
        bare: Json = {"attention": [], "up": [], "down": [], "shares": {}}
        heads = [head if head.name in kept else head.model_copy(update=bare) for head in self.heads]
        return self.model_copy(update={"heads": [head for head in heads if head.attention or head.behaviour]})


class EdgeTest(PatchedEdges):
    ids: EdgeIds
