"""Records a forward pass as a Run: queries and keys, never attention matrices.

Each layer's record is checked on the spot: weights rebuilt from it, times V, must give what the layer really put out.
A layer that fails is marked unavailable, so a family with an unknown twist never shows a wrong map.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runtime.adapters.lora import Lora, applied
from runtime.attention import maps
from runtime.attention.lens import readout_for
from runtime.attention.record import DeltaFactors, Layer, MapFactors, Run, SoftmaxFactors, Unavailable
from runtime.base.errors import require_finite
from runtime.generation.prompts import Encoded
from runtime.interventions.applying import intervening
from runtime.interventions.kinds import Intervention
from runtime.models.anatomy import LayerFacts, setting
from runtime.models.attention_function import Call, tapped
from runtime.models.hooks import Hooks, hidden_of
from runtime.models.model import Model
from runtime.models.network import Network, to_numpy
from runtime.text.tokens import Source

FULL_PRECISION_TOKENS = 1024

_HALF_RANGE = 6e4
_NOT_CALLED = Unavailable("It mixes tokens in a way that does not go through transformers' attention interface.")
_NOT_REBUILT = Unavailable(
    "Its attention has a term beyond q.k that Tokenglass does not know, so a map would be wrong."
)
_NO_LENS = Unavailable("This model's way from its last layer to its logits is not one that Tokenglass can repeat.")


def capture(
    network: Network, encoded: Encoded, sources: Sequence[Source], lora: Lora, interventions: Sequence[Intervention]
) -> Run:
    model = network.model
    recorder = _Recorder(network, halve=len(encoded) > FULL_PRECISION_TOKENS)
    with applied(network, lora), intervening(network, interventions), recorder.listening():
        logits, _ = network.forward(torch.tensor([encoded.ids]), encoded.pictures)
    require_finite(logits)
    last_logits = to_numpy(logits[0, -1])

    normed: tuple[np.ndarray, ...] | Unavailable = tuple(recorder.normed)
    if not recorder.normed or not recorder.agrees(
        readout_for(network, lora)(torch.from_numpy(recorder.normed[-1][-1])), logits[0, -1]
    ):
        normed = _NO_LENS
    layers = tuple(
        Layer(facts.index, facts.kind, facts.heads, recorder.factors.get(facts.index, _NOT_CALLED))
        for facts in model.anatomy.layers
    )
    return Run(
        model=model.id,
        encoded=encoded,
        tokens=tuple(model.vocabulary.spell(encoded.ids, sources)),
        layers=layers,
        normed=normed,
        last_logits=last_logits,
        lora=lora,
        interventions=tuple(interventions),
        halved=recorder.halve,
    )


def least_bytes(model: Model, tokens: int) -> int:
    """A low estimate of a run's size: each layer's output, and as much again for its queries and keys."""
    hidden = setting(model.config.get_text_config(), "hidden_size")
    return 2 * hidden * len(model.anatomy.layers) * tokens * (2 if tokens > FULL_PRECISION_TOKENS else 4)


class _Recorder:
    def __init__(self, network: Network, halve: bool) -> None:
        self.halve = halve
        self.factors: dict[int, MapFactors | Unavailable] = {}
        self.normed: list[np.ndarray] = []
        self._network = network
        exact = network.module.dtype == torch.float32 and not network.model.spec.quantization
        self._tolerance = 2e-3 if exact else 0.15

    @contextmanager
    def listening(self) -> Iterator[None]:
        network, anatomy = self._network, self._network.model.anatomy
        with Hooks() as hooks, tapped(self._softmax):
            for facts, layer in zip(anatomy.layers, network.layers, strict=True):
                if anatomy.final_norm:
                    hooks.after(layer, partial(self._output, network.part(anatomy.final_norm), facts))
                if facts.delta_net:
                    self._listen_to_delta(hooks, network.part(facts.delta_net), facts)
            yield

    def agrees(self, rebuilt: Tensor, actual: Tensor) -> bool:
        actual = actual.to("cpu", torch.float32)
        return bool((rebuilt - actual).norm() <= self._tolerance * actual.norm() + 1e-6)

    def _output(self, norm: Any, facts: LayerFacts, _: Any, output: Any) -> None:
        # Normed now: that needs the model's weights, and the result is small enough for float16.
        values = to_numpy(norm(hidden_of(output))[0])
        is_last = facts is self._network.model.anatomy.layers[-1]
        self.normed.append(values if is_last else self._compact(values))

    def _softmax(self, call: Call, output: Tensor) -> Tensor:
        index = self._network.layer_of.get(call.module)
        if index is not None:
            bounds, sinks = _bounds(call), call.options.get("s_aux")
            self.factors[index] = _NOT_REBUILT
            if bounds is not None and call.query.shape[1] == self._network.model.anatomy.layers[index].heads:
                scale = call.options.get("scaling") or call.query.shape[-1] ** -0.5
                factors = SoftmaxFactors(
                    queries=to_numpy(call.query[0].contiguous()),
                    keys=to_numpy(call.key[0].contiguous()),
                    scale=float(scale),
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
        count, heads, _ = output.shape
        probes = np.unique([count // 2, count - 1])
        weights = maps.head_weights(factors, range(heads), probes).to(values.device)
        rebuilt = weights.reshape(len(values), -1, weights.shape[2]) @ values[:, : weights.shape[2]].float()
        if self.agrees(rebuilt.view(heads, len(probes), -1).cpu(), output[probes.tolist()].transpose(0, 1)):
            compact = {"queries": self._compact(factors.queries), "keys": self._compact(factors.keys)}
            self.factors[index] = replace(factors, **compact)  # type: ignore[arg-type]
        else:
            self.factors[index] = _NOT_REBUILT

    def _compact(self, values: np.ndarray) -> np.ndarray:
        tensor = torch.from_numpy(values)
        return tensor.half().numpy() if self.halve and tensor.abs().max() < _HALF_RANGE else values


def _unit(vectors: Tensor) -> Tensor:
    return vectors * torch.rsqrt(vectors.square().sum(dim=-1, keepdim=True) + 1e-6)


def _bounds(call: Call) -> tuple[np.ndarray, np.ndarray] | None:
    """Each query's first and last key, read from the mask itself; None if what it sees is not one stretch."""
    count = call.query.shape[2]
    if call.key.shape[2] != count:
        return None
    if call.mask is None:
        return np.zeros(count, dtype=np.int64), np.arange(count)
    visible = (call.mask if call.mask.dtype == torch.bool else call.mask == 0)[0, 0].to(torch.uint8)
    first, last = visible.argmax(dim=1), count - 1 - visible.flip(1).argmax(dim=1)
    if not torch.equal(visible.sum(dim=1), last - first + 1):
        return None
    return first.cpu().numpy(), last.cpu().numpy()
