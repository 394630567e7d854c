"""A norm with its scale frozen is a linear map, through which each part of a sum can be sent alone."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_PROBE = 64.0  # large enough for a norm's epsilon not to count


@dataclass(frozen=True)
class Frozen:
    factor: Tensor  # [rows, 1, hidden]: the gain over each row's scale
    centres: bool
    bias: Tensor

    def __call__(self, parts: Tensor) -> Tensor:
        """[rows, parts, hidden], without the bias."""
        parts = parts.to(self.factor)
        return (parts - parts.mean(dim=-1, keepdim=True) if self.centres else parts) * self.factor


def freeze(norm: Any, inputs: Tensor, dtype: torch.dtype) -> Frozen:
    """Read from how the norm behaves, since families keep their gain in many ways. `inputs` is [rows, hidden]."""

    def through(values: Tensor) -> Tensor:
        return norm(values[None].to(dtype))[0].float()

    signs = 1 - 2 * (torch.arange(inputs.shape[1], device=inputs.device) % 2).float()
    bias, alternating, level = through(_PROBE * torch.stack([0 * signs, signs, signs.abs()]))
    gain = (alternating - bias) * signs
    centres = bool((level - bias).norm() < 0.5 * gain.norm())
    unscaled = Frozen(gain, centres, bias)(inputs)
    scale = (unscaled * (through(inputs) - bias)).sum(dim=1) / unscaled.square().sum(dim=1).clamp(min=1e-30)
    return Frozen((scale[:, None] * gain)[:, None], centres, bias)
