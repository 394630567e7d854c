"""The record of one inspected forward pass. Every view of it is computed from here, on the CPU."""

import secrets
from dataclasses import dataclass, field

import numpy as np

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.attention.growing import Room
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.interventions.kinds import Intervention, ZeroHead
from tokenglass.runtime.models.anatomy import Kind
from tokenglass.runtime.text.tokens import Token


@dataclass(frozen=True)
class SoftmaxFactors:
    queries: np.ndarray  # [heads, tokens, size], after RoPE
    keys: np.ndarray  # [kv heads, tokens, size]
    scale: float
    cap: float | None
    sinks: np.ndarray | None  # [heads]: a score that takes part in the softmax and belongs to no token
    first: np.ndarray  # [tokens]: the first and the last key that the model's mask lets each query see
    last: np.ndarray


@dataclass(frozen=True)
class DeltaFactors:
    """A Gated DeltaNet layer, after its short convolution."""

    queries: np.ndarray  # [key heads, tokens, size], normalised and scaled
    keys: np.ndarray  # [key heads, tokens, size], normalised
    log_decay: np.ndarray  # [heads, tokens]
    strength: np.ndarray  # [heads, tokens]


MapFactors = SoftmaxFactors | DeltaFactors


@dataclass(frozen=True)
class Unavailable:
    reason: str


NO_LENS = Unavailable("This model's way from its last layer to its logits is not one that Tokenglass can repeat.")


@dataclass(frozen=True, eq=False)
class Layer:
    index: int
    kind: Kind
    heads: int
    factors: MapFactors | Unavailable

    def require_factors(self) -> MapFactors:
        if isinstance(self.factors, Unavailable):
            raise Refusal(f"layer {self.index} has no attention map. {self.factors.reason}", field="layer")
        return self.factors


@dataclass(frozen=True)
class Run:
    model: str
    encoded: Encoded
    tokens: tuple[Token, ...]
    layers: tuple[Layer, ...]
    normed: tuple[np.ndarray, ...] | Unavailable  # each layer's output after the final norm: [tokens, hidden]
    last_logits: np.ndarray
    adapter: Adapter
    interventions: tuple[Intervention, ...]
    halved: bool  # kept in float16
    room: Room
    baseline: "Run | None" = None  # the same tokens with no intervention, or else with no adapter
    key: str = field(default_factory=lambda: secrets.token_hex(8))

    def shared_bytes(self) -> dict[str, int]:
        """For the store: how much of it lies in each piece of memory that other runs may hold too."""
        maps = [layer.factors for layer in self.layers if not isinstance(layer.factors, Unavailable)]
        arrays = [array for factors in maps for array in (factors.queries, factors.keys)]
        arrays += [] if isinstance(self.normed, Unavailable) else self.normed
        own = {self.room.key: sum(array.nbytes for array in arrays)}
        return own | (self.baseline.shared_bytes() if self.baseline else {})

    def layer(self, index: int | None) -> Layer:
        return self.layers[_within(index, len(self.layers), "layer", "layers")]

    def position(self, index: int | None, name: str = "query") -> int:
        return _within(index, len(self.tokens), name, "tokens")

    @property
    def ablated(self) -> list[tuple[int, int]]:
        """The layer and head of each head that is zeroed."""
        return [(change.layer, change.head) for change in self.interventions if isinstance(change, ZeroHead)]

    @property
    def mapped_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if not isinstance(layer.factors, Unavailable)]


def _within(index: int | None, count: int, name: str, things: str) -> int:
    """None means the last."""
    if index is not None and index >= count:
        raise Refusal(f"{index} is out of range; the run has {count:,} {things}, counted from 0.", field=name)
    return count - 1 if index is None else index
