"""The difference that two sets of texts make to each layer's output (Turner and others, 2023; arXiv:2308.10248)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.interventions.applying import reading
from tokenglass.runtime.interventions.kinds import Steer
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, to_numpy
from tokenglass.runtime.steering.requests import Pooling

Ids = tuple[int, ...]


def encode(model: Model, text: str, pooling: Pooling) -> Ids:
    """The state at position 0 is huge, whatever token stands there. So a line break goes before one that is read."""
    ids = model.encode_raw(text)
    first_read = len(ids) - 1 if pooling == "last" else len(ids) - len(model.vocabulary.encode(text))
    return ids if first_read > 0 else model.vocabulary.encode("\n") + ids


@dataclass(frozen=True)
class Sides:
    positive: tuple[Ids, ...]
    negative: tuple[Ids, ...]
    pooling: Pooling

    @property
    def lengths(self) -> list[int]:
        return list(map(len, self.positive + self.negative))


@dataclass(frozen=True)
class Contrast:
    """Each text's pooled output, by layer: [texts, hidden]."""

    positive: dict[int, Tensor]
    negative: dict[int, Tensor]

    def vector(self, layer: int) -> Tensor:
        return self.positive[layer].mean(dim=0) - self.negative[layer].mean(dim=0)

    def steer(self, layer: int, scale: float = 1) -> Steer:
        return Steer(layer, scale * to_numpy(self.vector(layer)))

    def usual_norm(self, layer: int) -> float:
        return torch.cat([self.positive[layer], self.negative[layer]]).norm(dim=1).mean().item()

    def place_of(self, layer: int, pooled: Tensor) -> Tensor:
        """Along the vector: 0 at the negative texts' mean, and 1 at the positive texts'."""
        vector = self.vector(layer)
        return (pooled - self.negative[layer].mean(dim=0)) @ vector / vector.square().sum()


def read_contrast(network: Network, sides: Sides, layers: Sequence[int]) -> Task[Contrast]:
    """`layers` are those that it must reach."""

    def pooled(values: Tensor) -> Tensor:
        return values[0, -1 if sides.pooling == "last" else 1 :].float().mean(dim=0)

    texts = sides.positive + sides.negative
    outputs = []
    with reading(network, "output", pooled) as found:
        for number, ids in enumerate(texts):
            yield Progress("Reading the texts", number / len(texts))
            network.forward(torch.tensor([ids]))
            outputs.append(dict(found))
    if missed := [layer for layer in layers if layer not in found]:
        raise Refusal(f"Tokenglass cannot reach the output of layer {missed[0]} in {network.model.id}.", field="layer")
    rows = {layer: torch.stack([text[layer] for text in outputs]) for layer in found}
    for layer in layers:
        require_finite(rows[layer], "hidden states")
    count = len(sides.positive)
    return Contrast(
        positive={layer: values[:count] for layer, values in rows.items()},
        negative={layer: values[count:] for layer, values in rows.items()},
    )
