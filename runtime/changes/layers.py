"""Writes each layer's output of one model into another, at all positions, and reads the reply's log-probabilities."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.changes.sides import Side
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.teacher_forcing import forced_logits, logprobs, of_tokens
from tokenglass.runtime.interventions.applying import intervening, reading
from tokenglass.runtime.interventions.kinds import Patch
from tokenglass.runtime.interventions.resuming import can_resume, resumed
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, float32_logits
from tokenglass.runtime.models.self_check import some_text

_PROBE_TOKENS = 7


def row_bytes(model: Model, tokens: int, reply: int) -> int:
    return memory.layer_bytes(model, tokens) + memory.logits_bytes(model, reply)


def patched_logp(into: Side, outputs: Mapping[int, Tensor], prompt: Encoded, reply: Sequence[int]) -> Tensor:
    """[layers, reply]. `outputs` are the other model's, on the prompt and all but the last token of the reply."""
    network = into.network
    layers = range(len(network.layers))
    if not (prompt.pictures or into.adapter.steering) and can_resume(network, "output", joining=True):
        ids = torch.tensor([[*prompt.ids, *reply[:-1]]])
        size = max(1, int(memory.batch_bytes(network.model) // row_bytes(network.model, ids.shape[1], len(reply))))
        found = []
        for start in layers[::size]:
            group = {layer: outputs[layer] for layer in layers[start : start + size]}
            with into.active(), float32_logits(network), resumed(network, "output", group):
                logits = forced_logits(network, ids, len(reply)).float()  # [group, reply, vocabulary]
            found.append(of_tokens(logits, reply) - logits.logsumexp(dim=-1))
        return torch.cat(found)
    everywhere = torch.ones(1, 1, 1, dtype=torch.bool)
    rows = []
    for layer in layers:
        with into.active(), intervening(network, [Patch(layer, outputs[layer], everywhere, site="output")]):
            rows.append(of_tokens(logprobs(network, prompt, reply), reply))
    return torch.stack(rows)


@torch.no_grad()
def why_unreachable(network: Network) -> str:
    """Empty where every layer's output can be read and written."""
    try:
        with reading(network, "output") as outputs:
            network.forward(torch.tensor([some_text(network, _PROBE_TOKENS)]))
    except Refusal as refusal:
        return refusal.message
    is_whole = len(outputs) == len(network.layers)
    return "" if is_whole else f"Tokenglass cannot reach the output of every layer in {network.model.id}."
