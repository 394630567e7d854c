"""Every kind of intervention."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model


@dataclass(frozen=True)
class Intervention(ABC):
    skips_first_token: ClassVar[bool] = False

    layer: int
    site: str = field(kw_only=True)  # a key of `SITES`

    @abstractmethod
    def edit(self, values: Tensor) -> Tensor:
        """The site's values with the change made. The tensor that is given stays as it is."""


@dataclass(frozen=True)
class ZeroHead(Intervention):
    head: int
    site: str = field(default="attention output", kw_only=True)

    def edit(self, values: Tensor) -> Tensor:
        return values.index_fill(2, torch.tensor([self.head], device=values.device), 0)


@dataclass(frozen=True)
class Steer(Intervention):
    """Adds a vector to a layer's output. The first token is where attention rests, and changing it garbles a text."""

    skips_first_token = True

    vector: np.ndarray
    site: str = field(default="output", kw_only=True)

    def edit(self, values: Tensor) -> Tensor:
        return values + torch.tensor(self.vector).to(values)


@dataclass(frozen=True)
class Patch(Intervention):
    """Writes in other values. The batch holds the same prompts once for each variant, and each variant has its places.

    Tokens that follow the prompts are left alone, unless they get zeros at a place that has no position.
    """

    written: Tensor | None  # [prompts, tokens, ...]; None is zeros
    places: Tensor  # true or false: [variants, tokens or 1, ...]

    def edit(self, values: Tensor) -> Tensor:
        by_variant = values.unflatten(0, (len(self.places), -1))
        places = self.places.to(values.device)
        if self.written is None and places.shape[1] == 1:
            return by_variant.masked_fill(places[:, None], 0).flatten(0, 1)
        known = places.shape[1] if self.written is None else self.written.shape[1]
        later = (0, 0) * (values.ndim - 2) + (0, values.shape[1] - known)
        places = functional.pad(places.expand(-1, known, *places.shape[2:]), later)
        written = 0 if self.written is None else functional.pad(self.written, later)
        return torch.where(places[:, None], written, by_variant).flatten(0, 1)


def ablations(model: Model, pairs: list[list[int]]) -> tuple[ZeroHead, ...]:
    layers = model.anatomy.layers
    for layer, head in pairs:
        if layer >= len(layers) or head >= layers[layer].heads:
            raise Refusal(
                f"the model {model.id} has no head {head} in layer {layer}; both count from 0.", field="ablate"
            )
        if layers[layer].kind == "linear" and not layers[layer].delta_net:
            raise Refusal(f"Tokenglass cannot reach the heads of layer {layer}.", field="ablate")
    return tuple(ZeroHead(layer, head) for layer, head in sorted({(layer, head) for layer, head in pairs}))
