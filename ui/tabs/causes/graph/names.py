"""What the page calls a circuit's nodes, edges and behaviours."""

from typing import NamedTuple

from tokenglass.runtime.causes.nodes import Node, parse_node
from tokenglass.runtime.causes.records import Behaviour, ScoredEdge

INLET_NAMES = {"q": "query", "k": "key", "v": "value"}


class Meaning(NamedTuple):
    short: str  # for a narrow picture
    looks_at: str


BEHAVIOURS: dict[Behaviour, Meaning] = {
    "previous token": Meaning("prev.", "the token just before"),
    "duplicate token": Meaning("dup.", "an earlier copy of the same token"),
    "induction": Meaning("ind.", "what followed the same token earlier"),
    "copies": Meaning("copy", "a token that it then makes more likely"),
    "suppresses": Meaning("supp.", "a token that it then makes less likely"),
}


def node_of(name: str) -> Node:
    node = parse_node(name)
    if node is None:
        raise ValueError(f"{name[:20]!r} is no part of a model")
    return node


def label(node: Node) -> str:
    """As it stands in the picture."""
    if node.layer is None:
        return "embedding" if node.role == "embed" else "logits"
    if node.head is not None:
        return f"{node.layer}.{node.head}"
    return f"{'MLP' if node.role == 'mlp' else 'attention'} {node.layer}"


def title(node: Node) -> str:
    if node.layer is None:
        return f"The {label(node)}"
    if node.head is not None:
        return f"Head {label(node)}"
    return f"The {'MLP' if node.role == 'mlp' else 'attention'} of layer {node.layer}"


def edge_id(edge: ScoredEdge) -> str:
    return f"{edge.source}>{edge.reader}"


def edge_label(edge: ScoredEdge) -> str:
    reader = node_of(edge.reader)
    inlet = f"{INLET_NAMES[reader.inlet]} of " if reader.inlet else ""
    return f"{label(node_of(edge.source))} → {inlet}{label(reader)}"
