"""Finds a model's wiring, and tries it on a real pass before it is trusted."""

import torch

from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.causes.edges import wiring
from tokenglass.runtime.causes.edges.passes import Graph, Recording, patched
from tokenglass.runtime.causes.edges.wiring import Wiring
from tokenglass.runtime.interventions import stream
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import FAILURES, agree, some_text

_PROBE_TOKENS = 6


def checked_wiring(network: Network) -> Wiring:
    """Ask before any intervention is applied: the first time, it runs the model."""
    stream.layer_sums(network)
    found = network.probed(_probe)
    if isinstance(found, str):
        raise Refusal(f"{network.model.id} cannot be split into edges: {found}.")
    return found


def _probe(network: Network) -> Wiring | str:
    """The wiring, or why there is none."""
    try:
        graph = Graph(network, wiring.find(network))
        text = torch.tensor([some_text(network, _PROBE_TOKENS)])
        ids = torch.cat([text, text.roll(1), text.flip(1)])
        corrupt = Recording(graph, ids.roll(1, dims=0))
        clean = corrupt.logits.roll(-1, dims=0)
        if not agree(network, patched(graph, ids, corrupt, graph.wiring.edges, keep=True), clean):
            return "what its blocks read is not the sum of what the earlier ones wrote"
        if not agree(network, patched(graph, ids, corrupt, graph.wiring.edges, keep=False), corrupt.logits):
            return "its prompt reaches the logits by some way outside the residual stream"
    except Refusal as refusal:
        return refusal.message.rstrip(".")
    except FAILURES as error:
        return f"its blocks cannot be run on inputs of their own ({summary(error)})"
    return graph.wiring
