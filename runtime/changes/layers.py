"""Writes each layer's output of one model into another, at all positions, and reads the reply's log-probabilities."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from runtime.adapters.adapter import Adapter
from runtime.base.errors import Refusal, summary
from runtime.changes.divergence import distributions, of_tokens
from runtime.generation.prompts import Encoded
from runtime.interventions.applying import intervening, reading
from runtime.interventions.kinds import Patch
from runtime.models import memory
from runtime.models.hooks import Hooks
from runtime.models.model import Model
from runtime.models.network import Network, float32_logits
from runtime.models.self_check import FAILURES, agree, some_text

_PROBE_TOKENS = 7
_log = logging.getLogger("tokenglass")


def row_bytes(model: Model, tokens: int, reply: int) -> int:
    return memory.layer_bytes(model, tokens) + memory.logits_bytes(model, reply)


def patched_logp(
    network: Network, into: Adapter, outputs: Mapping[int, Tensor], prompt: Encoded, reply: Sequence[int]
) -> Tensor:
    """[layers, reply]. `outputs` are the other model's, on the prompt and all but the last token of the reply."""
    layers = range(len(network.layers))
    if not (prompt.pictures or into.steering) and network.finding(_can_add_rows):
        ids = torch.tensor([[*prompt.ids, *reply[:-1]]])
        size = max(1, int(memory.batch_bytes(network.model) // row_bytes(network.model, ids.shape[1], len(reply))))
        groups = [{layer: outputs[layer] for layer in layers[start : start + size]} for start in layers[::size]]
        with into.active(network), float32_logits(network):
            logits = (_with_added_rows(network, ids, group, len(reply)).float() for group in groups)
            return torch.cat([of_tokens(rows, reply) - rows.logsumexp(dim=-1) for rows in logits])
    everywhere, rows = torch.ones(1, 1, 1, dtype=torch.bool), []
    for layer in layers:
        with into.active(network), intervening(network, [Patch(layer, outputs[layer], everywhere, site="output")]):
            rows.append(of_tokens(distributions(network, prompt, reply), reply))
    return torch.stack(rows)


def _with_added_rows(network: Network, ids: Tensor, outputs: Mapping[int, Tensor], keep: int) -> Tensor:
    """One pass for all these layers: each output joins the batch at its layer, so no row runs through those below."""
    first = min(outputs)

    def add(layer: int, rows: Tensor) -> Tensor:
        return outputs[layer].clone() if layer == first else torch.cat([rows, outputs[layer]])

    with Hooks() as hooks:
        for layer in outputs:
            hooks.on_output(network.layers[layer], partial(add, layer))
        return network.forward(ids, keep=keep)[0]


@torch.no_grad()
def _can_add_rows(network: Network) -> bool:
    """Not where a layer needs more of those below than their output, or knows the batch's size from elsewhere."""
    ids = torch.tensor([some_text(network, _PROBE_TOKENS)])
    everywhere = torch.ones(1, 1, 1, dtype=torch.bool)
    try:
        with reading(network, "output") as outputs:
            network.forward(ids.flip(1))
        found = _with_added_rows(network, ids, outputs, keep=0)
        for layer in {0, len(outputs) // 2, len(outputs) - 1}:
            with intervening(network, [Patch(layer, outputs[layer], everywhere, site="output")]):
                if not agree(network, found[layer], network.forward(ids, keep=0)[0][0]):
                    return False
    except (*FAILURES, Refusal) as error:
        _log.info("%s patches one layer in each pass: %s", network.model.id, summary(error))
        return False
    return True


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
