"""Turns a capture into a Run, on the CPU.

Weights rebuilt from a layer's record, times V, must give what the layer really put out. A layer that fails is marked
unavailable, so a family with an unknown twist never shows a wrong map.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.attention import maps
from tokenglass.runtime.attention.capture import Capture, Evidence
from tokenglass.runtime.attention.growing import Room
from tokenglass.runtime.attention.record import NO_LENS, Layer, MapFactors, Run, SoftmaxFactors, Unavailable
from tokenglass.runtime.interventions.kinds import Intervention
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.text.tokens import Source

FULL_PRECISION_TOKENS = 1024

_HALF_RANGE = 6e4
_NOT_CALLED = Unavailable("It mixes tokens in a way that does not go through transformers' attention interface.")
_NOT_REBUILT = Unavailable(
    "Its attention has a term beyond q.k that Tokenglass does not know, so a map would be wrong."
)


def least_bytes(model: Model, tokens: int) -> int:
    """A low estimate of a run's size: each layer's output, and as much again for its queries and keys."""
    return 2 * model.anatomy.hidden * len(model.anatomy.layers) * tokens * (2 if is_halved(tokens) else 4)


def is_halved(tokens: int) -> bool:
    return tokens > FULL_PRECISION_TOKENS


def checked(
    model: Model,
    captured: Capture,
    sources: Sequence[Source],
    adapter: Adapter,
    interventions: Sequence[Intervention],
    earlier: Run | None = None,
) -> Run:
    """Empties the capture as it goes, so that the two are never held whole together.

    `earlier` has the tokens before the capture's start.
    """
    encoded = captured.encoded
    normed = captured.normed
    start = captured.start
    halve = is_halved(len(encoded))
    earlier = earlier if start else None
    shares = earlier is not None and len(earlier.tokens) == start and earlier.room.claim(start, len(encoded))
    room = earlier.room if earlier and shares else Room.for_tokens(len(encoded))

    def kept(new: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        if old is None:
            return room.filled(new)
        return room.extended(old, new) if shares else room.filled(old[..., :start, :], new)

    layers = []
    for facts in model.anatomy.layers:
        factors: MapFactors | Unavailable = _NOT_CALLED
        if facts.index in captured.layers:
            factors = _factors(model, captured.layers.pop(facts.index), len(encoded))
        old = earlier.layers[facts.index].factors if earlier else None
        layers.append(Layer(facts.index, facts.kind, facts.heads, _joined(old, factors, start, halve, kept)))
    earlier_normed = earlier.normed if earlier else [None] * len(normed)
    lens: tuple[np.ndarray, ...] | Unavailable = NO_LENS
    if list(map(len, normed)) == [len(encoded) - start] * len(layers) and not isinstance(earlier_normed, Unavailable):
        for index, values in enumerate(normed):
            normed[index] = kept(_compact(values, halve and index < len(normed) - 1), earlier_normed[index])
        lens = tuple(normed)
    return Run(
        model=model.id,
        encoded=encoded,
        tokens=tuple(model.vocabulary.spell(encoded.ids, sources)),
        layers=tuple(layers),
        normed=lens,
        last_logits=captured.last_logits,
        adapter=adapter,
        interventions=tuple(interventions),
        halved=halve,
        room=room,
    )


def _joined(
    old: MapFactors | Unavailable | None,
    new: MapFactors | Unavailable,
    start: int,
    halve: bool,
    kept: Callable[[np.ndarray, np.ndarray | None], np.ndarray],
) -> MapFactors | Unavailable:
    if isinstance(old, Unavailable):
        return old
    if isinstance(new, Unavailable):
        return new
    queries = kept(_compact(new.queries, halve), old.queries if old else None)
    keys = kept(_compact(new.keys[:, start:], halve), old.keys if old else None)
    if isinstance(old, SoftmaxFactors) and isinstance(new, SoftmaxFactors):
        new = replace(new, first=np.append(old.first[:start], new.first), last=np.append(old.last[:start], new.last))
    return replace(new, queries=queries, keys=keys)


def agrees(model: Model, rebuilt: Tensor, actual: Tensor, exact_tolerance: float = 2e-3) -> bool:
    tolerance = exact_tolerance if model.is_exact else 0.15
    return bool((rebuilt - actual).norm() <= tolerance * actual.norm() + 1e-6)


def _factors(model: Model, evidence: Evidence | None, tokens: int) -> MapFactors | Unavailable:
    if evidence is None or evidence.values.shape[1] != tokens:
        return _NOT_REBUILT
    factors = evidence.factors
    factors = replace(factors, queries=_compact(factors.queries, False), keys=_compact(factors.keys, False))
    values = torch.from_numpy(evidence.values)
    outputs = torch.from_numpy(evidence.outputs)
    weights = maps.head_weights(factors, range(len(outputs)), evidence.queries)
    rebuilt = weights.reshape(len(values), -1, weights.shape[2]) @ values[:, : weights.shape[2]]
    return factors if agrees(model, rebuilt.view_as(outputs), outputs) else _NOT_REBUILT


def _compact(values: np.ndarray, halve: bool) -> np.ndarray:
    """In float32, or in float16 if that is asked for and holds the values."""
    tensor = torch.from_numpy(values)
    tensor = (tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor).float()
    return (tensor.half() if halve and tensor.abs().max() < _HALF_RANGE else tensor).numpy()
