"""Low-rank adapters, applied by forward hooks for the length of one request. The weights are never touched.

LoRA is from Hu and others (2021), arXiv:2106.09685.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.anatomy import Anatomy
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network


@dataclass(frozen=True)
class Factors:
    """Adds `scale * b @ a` to a linear layer's weight."""

    a: np.ndarray  # [rank, inputs]
    b: np.ndarray  # [outputs, rank]
    scale: float


class LiveFactors(NamedTuple):
    """Factors on the device, where an optimiser may change them between passes."""

    a: Tensor
    b: Tensor
    scale: float


Lora = dict[str, Factors]  # by module path


def validate(lora: Lora, anatomy: Anatomy) -> None:
    for path, factors in lora.items():
        if path not in anatomy.linears:
            raise Refusal(f"{path} is not a linear layer of this model.", field="adapter")
        a = factors.a
        b = factors.b
        if a.ndim != 2 or b.ndim != 2 or a.shape[0] != b.shape[1] or not a.shape[0]:
            raise Refusal(
                f"{path} has mismatched factors: lora_A is {a.shape} and lora_B is {b.shape}.", field="adapter"
            )
        if (b.shape[0], a.shape[1]) != anatomy.linears[path]:
            raise Refusal(
                f"{path} has the wrong shape: its factors make {(b.shape[0], a.shape[1])}, "
                f"and the model's layer is {anatomy.linears[path]}.",
                field="adapter",
            )
        for name, values in (("lora_A", a), ("lora_B", b), ("scale", factors.scale)):
            if not np.isfinite(values).all():
                raise Refusal(f"{path}.{name} holds non-finite values.", field="adapter")


def stack(parts: Sequence[tuple[Lora, float]]) -> Lora:
    """Several adapters, each with its strength, as one: the sum of low-rank updates is one of their summed rank."""
    stacked = {}
    for path in dict.fromkeys(path for lora, _ in parts for path in lora):
        found = [(lora[path], lora[path].scale * strength) for lora, strength in parts if path in lora]
        if len(found) == 1:
            stacked[path] = Factors(found[0][0].a, found[0][0].b, found[0][1])
        else:
            a = np.concatenate([factors.a for factors, _ in found])
            stacked[path] = Factors(a, np.concatenate([factors.b * scale for factors, scale in found], axis=1), 1.0)
    return stacked


def to_device(network: Network, lora: Lora) -> dict[str, LiveFactors]:
    validate(lora, network.model.anatomy)
    live = {}
    for path, factors in lora.items():
        part = network.part(path)
        device = next(iter([*part.parameters(), *part.buffers()])).device
        a, b = (torch.tensor(values, dtype=torch.float32, device=device) for values in (factors.a, factors.b))
        live[path] = LiveFactors(a, b, factors.scale)
    return live


@contextmanager
def hooked(network: Network, live: Mapping[str, LiveFactors]) -> Iterator[None]:
    if network.adapted:
        raise Refusal("An adapter is already active on this model; activation cannot be nested.")
    with Hooks() as hooks:
        network.adapted = True
        hooks.callback(setattr, network, "adapted", False)
        for path, factors in live.items():
            hooks.after(network.part(path), partial(_add_update, factors))
        yield


def _add_update(factors: LiveFactors, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
    update = inputs[0].to(factors.a) @ factors.a.T @ factors.b.T
    return output.add(update.to(output), alpha=factors.scale)
