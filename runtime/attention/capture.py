"""Copies from a forward pass what a Run is made of: queries and keys, never attention matrices.

This is all that happens while the device is held. Checking and compacting come afterwards, in `checking`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.attention.record import DeltaFactors, MapFactors, SoftmaxFactors
from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.generation import prefixes
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import Intervention
from tokenglass.runtime.models.anatomy import LayerFacts
from tokenglass.runtime.models.attention_function import Call, tapped
from tokenglass.runtime.models.hooks import Hooks, hidden_of
from tokenglass.runtime.models.network import Network, to_numpy

_SKETCH_SIZE = 8


@dataclass(frozen=True)
class Evidence:
    """A layer's factors, with what it takes to check them: its values, and its real output for two queries.

    Both are projected on a few random directions, which keeps them small. Arrays of int16 hold bfloat16's bits.
    """

    factors: MapFactors
    queries: np.ndarray
    values: np.ndarray  # [kv heads, tokens, directions]
    outputs: np.ndarray  # [heads, queries, directions]


@dataclass
class Capture:
    encoded: Encoded
    layers: dict[int, Evidence | None]  # None where attention was called in a way that cannot be rebuilt
    normed: list[np.ndarray]
    last_logits: np.ndarray
    start: int = 0  # the first token whose queries and outputs it holds. It has the keys of all.


def capture(
    network: Network, encoded: Encoded, adapter: Adapter, interventions: Sequence[Intervention], known: int = 0
) -> Capture:
    """With a record of the first `known` tokens at hand, and their cache, only the others are read and recorded."""
    edits = adapter.fingerprint(interventions)
    cache, start = prefixes.find(network, edits, encoded, known)
    if start < known or (cache is not None and not _sees_every_key(cache, len(encoded))):
        cache = None
        start = 0
    recorder = _Recorder(network, start)
    is_kept = prefixes.can_extend(network, len(encoded))
    with adapter.active(network), intervening(network, interventions), recorder.listening():
        logits, cache = network.forward(
            torch.tensor([encoded.ids[start:]]), encoded.pictures, cache=cache, cached=is_kept
        )
    require_finite(logits)
    prefixes.keep(network, edits, encoded, cache)
    return Capture(encoded, recorder.layers, recorder.normed, to_numpy(logits[0, -1]), start)


def _sees_every_key(cache: Any, tokens: int) -> bool:
    return all(tokens < layer.sliding_window for layer in cache.layers if layer.is_sliding)


def recorded_pass(network: Network, encoded: Encoded, keep: int) -> tuple[Capture, Tensor]:
    """Of the model as it is now. The logits of the last `keep` positions come with it."""
    recorder = _Recorder(network)
    with recorder.listening():
        logits, _ = network.forward(torch.tensor([encoded.ids]), encoded.pictures, keep=keep)
    require_finite(logits)
    return Capture(encoded, recorder.layers, recorder.normed, to_numpy(logits[0, -1])), logits[0]


def _copied(tensor: Tensor) -> np.ndarray:
    """In its own precision. numpy has no bfloat16."""
    copy = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
    return (copy.view(torch.int16) if copy.dtype == torch.bfloat16 else copy).numpy()


class _Recorder:
    def __init__(self, network: Network, start: int = 0) -> None:
        self._start = start
        self.layers: dict[int, Evidence | None] = {}
        self.normed: list[np.ndarray] = []
        self._network = network

    @contextmanager
    def listening(self) -> Iterator[None]:
        network = self._network
        anatomy = self._network.model.anatomy
        norm = network.part(anatomy.final_norm) if anatomy.final_norm else torch.nn.Identity()
        with Hooks() as hooks, tapped(self._softmax):
            for facts, layer in zip(anatomy.layers, network.layers, strict=True):
                hooks.after(layer, partial(self._output, norm))
                if facts.delta_net:
                    self._listen_to_delta(hooks, network.part(facts.delta_net), facts)
            yield

    def _output(self, norm: Any, _: Any, output: Any) -> None:
        # Normed now: that needs the model's weights, and the result is small enough for float16.
        hidden = hidden_of(output)
        if hidden.ndim == 3 and hidden.shape[::2] == (1, self._network.model.anatomy.hidden):
            self.normed.append(_copied(norm(hidden)[0]))

    def _softmax(self, call: Call, output: Tensor) -> Tensor:
        index = self._network.layer_of.get(call.module)
        if index is None:
            return output
        bounds = _bounds(call, self._start)
        sinks = call.options.get("s_aux")
        heads = self._network.model.anatomy.layers[index].heads
        if bounds is None or index in self.layers or call.query.shape[:2] != (1, heads):
            self.layers[index] = None
            return output
        factors = SoftmaxFactors(
            queries=_copied(call.query[0]),
            keys=_copied(call.key[0]),
            scale=float(call.options.get("scaling") or call.query.shape[-1] ** -0.5),
            cap=call.options.get("softcap"),
            sinks=None if sinks is None else to_numpy(sinks),
            first=bounds[0],
            last=bounds[1],
        )
        self._keep(index, factors, call.value[0], output[0])
        return output

    def _listen_to_delta(self, hooks: Hooks, mixer: Any, facts: LayerFacts) -> None:
        seen: dict[str, Tensor] = {}

        def note(name: str, _: Any, output: Tensor) -> None:
            seen[name] = output[0]

        def record(inputs: tuple[Any, ...]) -> None:
            count = len(seen["qkv"])
            conv = mixer.conv1d
            mixed = functional.conv1d(
                seen.pop("qkv").T, conv.weight, conv.bias, padding=conv.padding, groups=conv.groups
            )
            mixed = functional.silu(mixed[:, :count]).T.float()
            q, k, v = mixed.split([mixer.key_dim, mixer.key_dim, mixer.value_dim], dim=-1)
            q, k = (_unit(part.reshape(count, -1, mixer.head_k_dim).transpose(0, 1)) for part in (q, k))
            log_decay = -mixer.A_log.float().exp() * functional.softplus(seen.pop("a").float() + mixer.dt_bias)
            parts = q * mixer.head_k_dim**-0.5, k, log_decay.T, seen.pop("b").sigmoid().T
            factors = DeltaFactors(*(to_numpy(part.contiguous()) for part in parts))
            values = v.reshape(count, facts.heads, -1).transpose(0, 1)
            self._keep(facts.index, factors, values, inputs[0].reshape(count, facts.heads, -1))

        for name in ("qkv", "a", "b"):
            hooks.after(getattr(mixer, f"in_proj_{name}"), partial(note, name))
        hooks.before(mixer.norm, record)

    def _keep(self, index: int, factors: MapFactors, values: Tensor, output: Tensor) -> None:
        """`values` is [kv heads, tokens, size] and `output` is [tokens, heads, size]."""
        queries = np.unique([len(output) // 2, len(output) - 1])
        directions = torch.randn(values.shape[-1], _SKETCH_SIZE, generator=torch.Generator().manual_seed(0))
        directions = directions.to(values.device, torch.float32)
        outputs = output[queries.tolist()].transpose(0, 1)
        self.layers[index] = Evidence(
            factors, queries, *(to_numpy(part.float() @ directions) for part in (values, outputs))
        )


def _unit(vectors: Tensor) -> Tensor:
    return vectors * torch.rsqrt(vectors.square().sum(dim=-1, keepdim=True) + 1e-6)


def _bounds(call: Call, start: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Each query's first and last key, read from the mask itself; None if what it sees is not one stretch."""
    count = start + call.query.shape[2]
    if call.key.shape[2] != count:
        return None
    if call.mask is None:
        return np.zeros(count - start, dtype=np.int64), np.arange(start, count)
    visible = (call.mask if call.mask.dtype == torch.bool else call.mask == 0)[0, 0].to(torch.uint8)
    first = visible.argmax(dim=1)
    last = count - 1 - visible.flip(1).argmax(dim=1)
    if not torch.equal(visible.sum(dim=1), last - first + 1):
        return None
    return first.cpu().numpy(), last.cpu().numpy()
