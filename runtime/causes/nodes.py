"""The names of a circuit's sources and readers, such as `a9.h6`, `a9.h6.q` and `m3`."""

import math
import re
from typing import Literal, NamedTuple, cast

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.causes.requests import Edge
from tokenglass.runtime.models.model import Model

Role = Literal["embed", "attention", "mlp", "logits"]
INLETS = ("q", "k", "v")
_NUMBER = r"(0|[1-9][0-9]{0,5})"
_BLOCK = re.compile(rf"([am]){_NUMBER}(?:\.h{_NUMBER}(?:\.([qkv]))?)?")


class Node(NamedTuple):
    role: Role
    layer: int | None = None  # None for the embedding and the logits
    head: int | None = None  # None for a block that is one node: an MLP, or attention that has no heads to tell apart
    inlet: str | None = None  # one of `INLETS`, for a head as a reader

    @property
    def name(self) -> str:
        if self.layer is None:
            return self.role
        head = "" if self.head is None else f".h{self.head}"
        inlet = f".{self.inlet}" if self.inlet else ""
        return f"{self.role[0]}{self.layer}{head}{inlet}"

    @property
    def depth(self) -> float:
        """Grows from the embedding to the logits. A layer's MLP comes after its attention."""
        if self.layer is None:
            return -1 if self.role == "embed" else math.inf
        return self.layer + (0.5 if self.role == "mlp" else 0)

    @property
    def owner(self) -> "Node":
        """The head that a reader belongs to. Any other node is its own."""
        return self._replace(inlet=None)


EMBED = Node("embed")
LOGITS = Node("logits")


def parse_node(name: str) -> Node | None:
    if name in (EMBED.name, LOGITS.name):
        return Node(cast(Role, name))
    match = _BLOCK.fullmatch(name)
    if match is None or (match[1] == "m" and match[3]):
        return None
    head = None if match[3] is None else int(match[3])
    return Node("attention" if match[1] == "a" else "mlp", int(match[2]), head, match[4])


def read_edge(model: Model, edge: Edge, field: str) -> tuple[Node, Node]:
    """Its source and its reader, as far as they can be checked without the weights."""
    source = parse_node(edge.source)
    reader = parse_node(edge.reader)
    if source is None or source.inlet or source == LOGITS:
        raise Refusal(f"{edge.source!r} is no source. Write embed, a9.h6 or m3.", field=f"{field}.source")
    if reader is None or (reader.head is not None and not reader.inlet) or reader == EMBED:
        raise Refusal(
            f"{edge.reader!r} is no reader. Write a9.h6.q, a9.h6.k, a9.h6.v, m3 or logits.", field=f"{field}.reader"
        )
    layers = model.anatomy.layers
    for side, node in (("source", source), ("reader", reader)):
        if node.layer is not None and (
            node.layer >= len(layers) or (node.head and node.head >= layers[node.layer].heads)
        ):
            raise Refusal(f"{model.id} has no {node.name}; layers and heads count from 0.", field=f"{field}.{side}")
    if source.depth >= reader.depth:
        raise Refusal(f"{reader.name} cannot read {source.name}, which does not come before it.", field=field)
    return source, reader
