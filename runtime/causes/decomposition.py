"""Splits a pass's logit difference into what each head and MLP wrote directly."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.attention.checking import agrees
from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.causes.frozen import Frozen, freeze
from tokenglass.runtime.causes.pairs import Answers
from tokenglass.runtime.interventions import stream
from tokenglass.runtime.interventions.applying import at_last_token, intervening, reading
from tokenglass.runtime.interventions.kinds import Intervention
from tokenglass.runtime.interventions.stream import Block
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network, to_numpy
from tokenglass.runtime.models.readout import Readout

_SITES = ("residual", "output", "attention", "mlp", "other", "head")


@dataclass(frozen=True)
class Pass:
    """The last token's values in one pass: [rows, ...]."""

    sites: dict[str, dict[int, Tensor]]
    unnormed: dict[int, Tensor]  # an attention block's output, where a norm follows it
    logits: Tensor
    is_first_token: bool


@dataclass(frozen=True)
class Parts:
    """Each is [rows] or [rows, heads], in logits."""

    logit_diff: Tensor
    heads: list[Tensor]
    mlp: list[Tensor]
    embedding: Tensor
    rest: Tensor
    vectors: list[np.ndarray]  # the first row's, after the final norm: by layer, its heads and then its MLP
    scale: float  # of the logits


def prepare(network: Network) -> None:
    """Refuses a model that cannot be split. It runs the model, so it comes before any intervention."""
    stream.layer_sums(network)
    if network.model.anatomy.final_norm is None:
        raise Refusal(f"Tokenglass cannot follow the way from the last layer of {network.model.id} to its logits.")


def record(network: Network, ids: Tensor, patches: Sequence[Intervention] = ()) -> Pass:
    unnormed: dict[int, Tensor] = {}

    def note(layer: int, values: Tensor) -> None:
        unnormed[layer] = at_last_token(values)

    with ExitStack() as stack:
        stack.enter_context(intervening(network, patches))
        sites = {site: stack.enter_context(reading(network, site, at_last_token)) for site in _SITES}
        hooks = stack.enter_context(Hooks())
        for layer, found in enumerate(stream.layer_sums(network)):
            if (block := found.blocks.get("attention")) and block.norm:
                hooks.on_input(block.norm, partial(note, layer))
        logits = network.forward(ids)[0][:, -1].float().cpu()
    require_finite(logits)
    return Pass(sites, unnormed, logits, is_first_token=ids.shape[1] == 1)


def value_biases(network: Network, zeroed: Sequence[Intervention]) -> dict[int, Tensor]:
    """[heads, size] by layer: what a head puts out whatever it looks at, which is its output for an empty input."""
    with intervening(network, zeroed), Hooks() as hooks, reading(network, "head", at_last_token) as found:
        for layer in stream.layer_sums(network):
            if block := layer.blocks.get("attention"):
                hooks.on_input(block.module, torch.zeros_like)
        network.forward(torch.zeros(1, 2, dtype=torch.long))
    return {layer: _declared_bias(network, layer, values[0]) for layer, values in found.items()}


def _declared_bias(network: Network, layer: int, measured: Tensor) -> Tensor:
    """Where a sink takes a share of the attention, less than the whole bias was measured."""
    block: Any = stream.layer_sums(network)[layer].blocks["attention"].module
    bias = getattr(getattr(block, "v_proj", None), "bias", None)
    if bias is None or not hasattr(block, "sinks"):
        return measured
    by_head = bias.float().view(-1, measured.shape[1])
    return by_head.repeat_interleave(len(measured) // len(by_head), dim=0)


def readout_with(network: Network, adapter: Adapter) -> Readout:
    factors = adapter.lora.get(network.model.anatomy.head)
    return network.readout.updated(factors.a, factors.b * factors.scale) if factors else network.readout


def split(network: Network, adapter: Adapter, seen: Pass, answers: Answers, biases: dict[int, Tensor]) -> Parts:
    """With the adapter still active, and no other intervention."""
    sums = stream.layer_sums(network)
    model = network.model
    norm = network.part(model.anatomy.final_norm or "")
    last = seen.sites["output"][len(sums) - 1]
    final = freeze(norm, last, network.module.dtype)
    normed = (final(last[:, None])[:, 0] + final.bias).cpu()
    readout = checked_readout(network, readout_with(network, adapter), normed, seen.logits)
    direction, offset = readout.difference(answers.tokens, answers.mean_weights)

    def in_logits(vectors: Tensor) -> Tensor:
        return (vectors.cpu() @ direction[:, :, None])[..., 0]

    heads = []
    mlp = []
    vectors = []
    rest = offset + direction @ final.bias.cpu()
    carry = 1.0  # what later layers leave of something that this one writes
    for layer, found in reversed(list(enumerate(sums))):
        for steer in adapter.steering:
            if steer.layer == layer and not seen.is_first_token:
                rest += in_logits(final(carry * torch.tensor(steer.vector).expand(len(last), 1, -1)))[:, 0]
        written = _written(network, layer, seen, biases.get(layer))
        of_heads, of_mlp, others = (final(carry * part) for part in written)
        heads.append(in_logits(of_heads))
        mlp.append(in_logits(of_mlp)[:, 0])
        rest += in_logits(others).sum(dim=1)
        vectors.append(to_numpy(torch.cat([of_heads[0], of_mlp[0]])))
        carry *= found.carry
    embedding = in_logits(final(carry * seen.sites["residual"][0][:, None]))[:, 0]
    logit_diff = offset + (direction * normed).sum(dim=1)
    return Parts(logit_diff, heads[::-1], mlp[::-1], embedding, rest, vectors[::-1], readout.scale)


def require_sum(network: Network, parts: Parts) -> None:
    terms = torch.cat([*parts.heads, torch.stack([*parts.mlp, parts.embedding, parts.rest], dim=1)], dim=1)
    tolerance = (1e-4 if network.model.is_exact else 3e-2) * terms.abs().sum(dim=1) + 1e-5
    if not ((terms.sum(dim=1) - parts.logit_diff).abs() <= tolerance).all():
        raise Refusal(f"The parts of {network.model.id} do not add up to its logit difference, so none are given.")


def checked_readout(network: Network, readout: Readout, normed: Tensor, logits: Tensor) -> Readout:
    if normed.shape[1] == readout.weight.shape[1] and logits.shape[1] == len(readout.weight):
        for candidate in (readout, readout.fitted(normed[0], logits[0])):
            if agrees(network.model, candidate(normed), logits, 1e-4):
                return candidate
    raise Refusal(f"Tokenglass cannot follow the way from the last layer of {network.model.id} to its logits.")


def _written(network: Network, layer: int, seen: Pass, value_bias: Tensor | None) -> Iterator[Tensor]:
    """[rows, parts, hidden] three times: what the heads, the MLP, and all else add to this layer's output."""
    blocks = stream.layer_sums(network)[layer].blocks
    nothing = torch.zeros_like(seen.sites["output"][layer][:, None])
    whole = {role: block.weight * seen.sites[role][layer][:, None] for role, block in blocks.items()}
    heads = nothing[:, :0]
    others = [whole.get("other", nothing), whole.get("attention", nothing)]
    if value_bias is not None:
        heads, others[1] = _heads(network, layer, blocks["attention"], seen, value_bias)
    mlp_bias = _output_bias(blocks["mlp"], nothing) if "mlp" in blocks else nothing
    yield from (heads, whole.get("mlp", nothing) - mlp_bias, torch.cat([*others, mlp_bias], dim=1))


def _heads(network: Network, layer: int, block: Block, seen: Pass, value_bias: Tensor) -> tuple[Tensor, Tensor]:
    """Each head's part and the biases', through the model's own projection, so that an adapter on it counts."""
    outputs = seen.sites["head"][layer] - value_bias
    dtype = network.module.dtype
    project = partial(_projected, stream.head_projection(network, layer), dtype)
    alone = torch.eye(len(value_bias), device=outputs.device)[None, :, :, None] * outputs[:, None]
    parts = torch.cat([project(alone) - project(0 * alone[:1, :1]), project(value_bias.expand_as(alone[:, :1]))], dim=1)
    if block.norm:
        frozen: Frozen = freeze(block.norm, seen.unnormed[layer], dtype)
        parts = frozen(parts)
        parts[:, -1] += frozen.bias
    return block.weight * parts[:, :-1], block.weight * parts[:, -1:]


def _projected(projection: Any, dtype: torch.dtype, heads: Tensor) -> Tensor:
    return projection(heads.flatten(2).to(dtype)).float()


def _output_bias(block: Block, nothing: Tensor) -> Tensor:
    names = ("", "c_proj", "down_proj", "dense_4h_to_h", "fc2", "fc_out")
    last: Iterator[Any] = (getattr(block.module, name, None) if name else block.module for name in names)
    bias = next((part.bias for part in last if isinstance(getattr(part, "bias", None), Tensor)), None)
    if bias is None or block.norm or bias.shape != nothing.shape[2:]:
        return nothing
    return nothing + block.weight * bias.float()
