"""A fitted lens, and its file: a linear shortcut from each layer to the last (Yom Din and others, 2023)."""

from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from torch import Tensor

from tokenglass.runtime.base.files import check_version, parse_json
from tokenglass.runtime.layers.ridge import Linear
from tokenglass.runtime.models.anatomy import Anatomy

_VERSION = 1
_PARTS = [part.name for part in fields(Linear)]


class Fit(BaseModel):
    """What a lens was fitted on, and how well it reads other text."""

    version: Literal[1] = 1
    weights: str  # the model's revision and precision
    tokens: int
    held_out_tokens: int
    kl: list[float]  # by layer, from the model's own prediction
    plain_kl: list[float]


@dataclass(frozen=True, eq=False)
class Lens:
    fit: Fit
    maps: tuple[Linear, ...]  # for every layer but the last, which needs none

    def __call__(self, layer: int, normed: Tensor) -> Tensor:
        """From a layer's output after the final norm to a guess at the last layer's."""
        return self.maps[layer](normed) if layer < len(self.maps) else normed.float()


def lens_bytes(anatomy: Anatomy) -> int:
    return (len(anatomy.layers) - 1) * anatomy.hidden**2 * np.dtype(np.float16).itemsize


def write(lens: Lens) -> bytes:
    arrays = {f"{layer}.{name}": getattr(one, name) for layer, one in enumerate(lens.maps) for name in _PARTS}
    return safetensors.numpy.save(arrays | {"facts": np.frombuffer(lens.fit.model_dump_json().encode(), np.uint8)})


def read(content: bytes) -> Lens:
    arrays = safetensors.numpy.load(content)
    facts = parse_json(arrays["facts"].tobytes().decode(), "The lens")
    fit = Fit.model_validate(check_version(facts, _VERSION, "The lens"))
    maps = (Linear(*(arrays[f"{layer}.{name}"] for name in _PARTS)) for layer in range(len(fit.kl) - 1))
    return Lens(fit, tuple(maps))
