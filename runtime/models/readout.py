"""A model's unembedding on the CPU, for the lens."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model

_WIDENED_VALUES = 2**22


@dataclass(frozen=True)
class Readout:
    """The way from a normed hidden state to logits, on the CPU: outside a ZeroGPU worker the model's own is zeros."""

    weight: Tensor
    bias: Tensor | None
    scale: float
    cap: float | None
    update: tuple[Tensor, Tensor] | None = None  # a LoRA on the head
    multiply: Callable[[Tensor, Tensor], Tensor] = functional.linear

    def __call__(self, hidden: Tensor) -> Tensor:
        hidden = hidden.float()
        logits = self.multiply(hidden, self.weight)
        if self.bias is not None:
            logits += self.bias.to(logits)
        if self.update is not None:
            logits += hidden @ self.update[0].T @ self.update[1].T
        if self.scale != 1:
            logits *= self.scale
        return torch.tanh(logits / self.cap) * self.cap if self.cap else logits

    def difference(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """For [rows, tokens]: the direction and offset that give the weighted sum of their logits, before any cap."""
        rows = self.weight[tokens].to("cpu", torch.float32)
        if self.update is not None:
            rows = rows + self.update[1][tokens] @ self.update[0]
        biases = torch.zeros_like(rows[..., 0]) if self.bias is None else self.bias[tokens].to(rows)
        return self.scale * (weights[..., None] * rows).sum(dim=1), self.scale * (weights * biases).sum(dim=1)

    def fitted(self, hidden: Tensor, logits: Tensor) -> "Readout":
        """With the scale that best leads from `hidden` to `logits`. Families name theirs in many ways."""
        plain = replace(self, scale=1, cap=None)(hidden).double()
        uncapped = torch.atanh(logits.double() / self.cap) * self.cap if self.cap else logits.double()
        return replace(self, scale=float(plain @ uncapped / (plain @ plain)))

    def updated(self, a: np.ndarray, scaled_b: np.ndarray) -> "Readout":
        return replace(self, update=(torch.tensor(a), torch.tensor(scaled_b)))


def widening(hidden: Tensor, weight: Tensor) -> Tensor:
    """`hidden @ weight.T` in float32 on the CPU, for weights in any precision and place, with no copy of them all."""
    hidden = hidden.to(weight.device)
    blocks = weight.split(max(1, _WIDENED_VALUES // weight.shape[1]))
    return torch.cat([functional.linear(hidden, block.float()) for block in blocks], dim=-1).cpu()


def of_module(model: Model, module: Any) -> Readout:
    head = module.get_output_embeddings()
    weight = head.weight.detach().to("cpu", torch.float32, copy=not model.on_cpu).contiguous()
    bias = None if getattr(head, "bias", None) is None else head.bias.detach().to("cpu", torch.float32, copy=True)
    return Readout(weight, bias, model.anatomy.logit_scale, model.anatomy.logit_cap)


def of_checkpoint(model: Model) -> Readout:
    """Without loading the rest. A checkpoint may name its tensors otherwise than the model, or hold a tied one once."""
    anatomy = model.anatomy
    head = model.anatomy.head.rpartition(".")[2]
    tables = model.checkpoint.tensors_shaped(anatomy.linears.get(anatomy.head, ()))
    if not tables:
        raise Refusal(f"The lens needs the weights of {model.id}, which are not loaded.")
    name = next((name for name in tables if name.split(".")[-2:-1] == [head]), next(iter(tables)))
    bias = model.checkpoint.tensors_shaped((anatomy.vocabulary,)).get(name.removesuffix("weight") + "bias")
    weight = tables[name].to(model.dtype).float()
    return Readout(weight, None if bias is None else bias.float(), anatomy.logit_scale, anatomy.logit_cap)
