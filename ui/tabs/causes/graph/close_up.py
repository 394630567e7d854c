"""Beside the circuit: the node that is chosen, or else the strongest edges. Its lists reach every edge by keyboard."""

from collections.abc import Iterator, Sequence

from tokenglass.runtime.causes.nodes import Node
from tokenglass.runtime.causes.records import CircuitHead, ScoredEdge
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import About, Block, Button, Strip, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.tabs.causes.graph import names, sentences
from tokenglass.ui.tabs.causes.graph.records import DrawnCircuit
from tokenglass.ui.tabs.causes.state import CausesState
from tokenglass.ui.tabs.causes.writers import by_position_button, token_list

_STRONGEST = 8
_ROLES = {
    "embed": "It turns each token into a vector. This is where the two prompts begin to differ.",
    "mlp": "It works on each token alone, and moves nothing between positions.",
    "attention": "This layer has no heads that can be told apart, so it counts as one part.",
    "logits": "They are the scores of the next token. An edge that ends here writes the answer directly.",
}


def draw(state: CausesState, found: DrawnCircuit, edges: Sequence[ScoredEdge]) -> Iterator[Child]:
    read = [edge for edge in edges if names.node_of(edge.reader).owner.name == state.node]
    written = [edge for edge in edges if edge.source == state.node]
    if not (state.node and (read or written)):
        yield from _edges(state, "The strongest edges", edges[:_STRONGEST])
        return
    node = names.node_of(state.node)
    head = next((head for head in found.heads if head.name == node.name), None)
    yield blocks.box(
        "row spread",
        Text(names.title(node) + (f": {head.behaviour}" if head and head.behaviour else ""), "subtitle"),
        Button("Close", assign={"node": None}, style="tool", hint=f"Close the view of {names.label(node)}"),
    )
    if node.head is None:
        yield Text(_ROLES[node.role])
    else:
        yield from _head(found, node, head)
    yield from _edges(state, "It reads", read)
    yield from _edges(state, "It is read by", written)


def _head(found: DrawnCircuit, node: Node, head: CircuitHead | None) -> Iterator[Child]:
    if head and (head.behaviour or head.attention):
        yield Text(sentences.behaviour(head))
    if head and head.attention:
        yield _attention(found.tokens, node, head)
        yield caption(sentences.attention(head, found.tokens))
        yield token_list("Promotes", head.up)
        yield token_list("Suppresses", head.down)
    else:
        yield caption("Its attention and its tokens did not fit in the link. Find the circuit again to see them.")
    place = {"layer": node.layer, "head": node.head, "query": head.position if head else None}
    yield blocks.box(
        "row actions",
        Button("Open in Attention", "open_attention", place, style="quiet"),
        by_position_button(node.layer or 0, node.head or 0),
    )


def _attention(tokens: Sequence[str], node: Node, head: CircuitHead) -> Block:
    weights = head.attention + [0.0] * (len(tokens) - len(head.attention))
    top = max(map(abs, weights)) or 1
    about = About(
        "attention",
        f"Where head {names.label(node)} looks from “{tokens[head.position]}”",
        "Its attention in the first prompt, from the position where it matters most to the circuit.",
        "Darker is more weight. The frame marks the token that looks.",
        top,
    )
    return Strip(
        "Its attention where it matters",
        tokens,
        [""] * len(tokens),
        [round(100 * weight / top) for weight in weights],
        selected=head.position,
        numbers={"weight": weights},
        about=about,
    )


def edge_button(state: CausesState, edge: ScoredEdge, label: str) -> Button:
    own = names.edge_id(edge)
    chosen = list(map(names.edge_id, state.chosen_edges()))
    toggled = [other for other in chosen if other != own] if own in chosen else [*chosen, own]
    return Button(label, assign={"chosen": toggled}, style="chip", pressed=own in chosen)


def _edges(state: CausesState, title: str, edges: Sequence[ScoredEdge]) -> Iterator[Block]:
    if not edges:
        return
    every = dict.fromkeys(map(names.edge_id, [*state.chosen_edges(), *edges]))
    choose = Button("Choose all", assign={"chosen": list(every)}, style="quiet") if len(edges) > 1 else None
    yield blocks.box("row spread", Text(title, "heading"), choose)
    rows: blocks.Rows = [[edge_button(state, edge, names.edge_label(edge)), f"{edge.score:+.3g}"] for edge in edges]
    yield blocks.table(title, ["Edge", "Score"], rows)
