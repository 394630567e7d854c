"""Turns a capture into a Run, on the CPU.

Weights rebuilt from a layer's record, times V, must give what the layer really put out. A layer that fails is marked
unavailable, so a family with an unknown twist never shows a wrong map.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from runtime.adapters.adapter import Adapter
from runtime.attention import maps
from runtime.attention.capture import Capture, Evidence
from runtime.attention.record import NO_LENS, Layer, MapFactors, Run, Unavailable
from runtime.interventions.kinds import Intervention
from runtime.models.model import Model
from runtime.text.tokens import Source

FULL_PRECISION_TOKENS = 1024

_HALF_RANGE = 6e4
_NOT_CALLED = Unavailable("It mixes tokens in a way that does not go through transformers' attention interface.")
_NOT_REBUILT = Unavailable(
    "Its attention has a term beyond q.k that Tokenglass does not know, so a map would be wrong."
)


def least_bytes(model: Model, tokens: int) -> int:
    """A low estimate of a run's size: each layer's output, and as much again for its queries and keys."""
    return 2 * model.anatomy.hidden * len(model.anatomy.layers) * tokens * (2 if tokens > FULL_PRECISION_TOKENS else 4)


def checked(
    model: Model, captured: Capture, sources: Sequence[Source], adapter: Adapter, interventions: Sequence[Intervention]
) -> Run:
    """Empties the capture as it goes, so that the two are never held whole together."""
    encoded, normed = captured.encoded, captured.normed
    halve = len(encoded) > FULL_PRECISION_TOKENS
    layers = []
    for facts in model.anatomy.layers:
        factors: MapFactors | Unavailable = _NOT_CALLED
        if facts.index in captured.layers:
            factors = _factors(model, captured.layers.pop(facts.index), len(encoded), halve)
        layers.append(Layer(facts.index, facts.kind, facts.heads, factors))
    for index, values in enumerate(normed):
        normed[index] = _compact(values, halve and index < len(normed) - 1)
    has_lens = [len(values) for values in normed] == [len(encoded)] * len(layers)
    return Run(
        model=model.id,
        encoded=encoded,
        tokens=tuple(model.vocabulary.spell(encoded.ids, sources)),
        layers=tuple(layers),
        normed=tuple(normed) if has_lens else NO_LENS,
        last_logits=captured.last_logits,
        adapter=adapter,
        interventions=tuple(interventions),
        halved=halve,
    )


def agrees(model: Model, rebuilt: Tensor, actual: Tensor, exact_tolerance: float = 2e-3) -> bool:
    tolerance = exact_tolerance if model.is_exact else 0.15
    return bool((rebuilt - actual).norm() <= tolerance * actual.norm() + 1e-6)


def _factors(model: Model, evidence: Evidence | None, tokens: int, halve: bool) -> MapFactors | Unavailable:
    if evidence is None or evidence.values.shape[1] != tokens:
        return _NOT_REBUILT
    factors = _with_precision(evidence.factors, halve=False)
    values, outputs = torch.from_numpy(evidence.values), torch.from_numpy(evidence.outputs)
    weights = maps.head_weights(factors, range(len(outputs)), evidence.queries)
    rebuilt = weights.reshape(len(values), -1, weights.shape[2]) @ values[:, : weights.shape[2]]
    return _with_precision(factors, halve) if agrees(model, rebuilt.view_as(outputs), outputs) else _NOT_REBUILT


def _with_precision(factors: MapFactors, halve: bool) -> MapFactors:
    return replace(factors, queries=_compact(factors.queries, halve), keys=_compact(factors.keys, halve))


def _compact(values: np.ndarray, halve: bool) -> np.ndarray:
    """In float32, or in float16 if that is asked for and holds the values."""
    tensor = torch.from_numpy(values)
    tensor = (tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor).float()
    return (tensor.half() if halve and tensor.abs().max() < _HALF_RANGE else tensor).numpy()
