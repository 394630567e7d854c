"""Faster layers for decoding on a CPU."""

import platform
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

_HALF_ROWS = 8
_CPU_DESCRIPTION = Path("/proc/cpuinfo")


@cache
def _is_amd_with_mkl() -> bool:
    """Products are chosen by the processor and not by timing, so that a machine always rounds alike."""
    processor = _CPU_DESCRIPTION.read_text() if _CPU_DESCRIPTION.exists() else platform.processor()
    return torch.backends.mkl.is_available() and "AuthenticAMD" in processor


@cache
def _prefers_onednn() -> bool:
    """On AMD, MKL leaves AVX-512 unused, and takes twice as long."""
    is_there = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return is_there and _is_amd_with_mkl() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _rows_to_split() -> range:
    """Where splitting beats the library's own product."""
    if _is_amd_with_mkl():
        return range(1, 5 if _prefers_onednn() else 257)
    return range(4, 49) if torch.backends.mkl.is_available() else range(0)


class _OneDnnProduct(torch.autograd.Function):
    """The weight is frozen, so only the inputs get a gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, None, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _OneDnnProduct.apply(gradient, context.weight.T), None


def split_matmul(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T`, where it pays as a batch of one slice of the weight for each thread.

    With few rows MKL can leave all but one core idle, while a batched product uses them all. Nothing is copied.
    """
    outputs, width = weight.shape
    parts = torch.get_num_threads()
    rows = inputs.numel() // width
    if rows not in _rows_to_split() or parts == 1 or outputs % parts or not weight.is_contiguous():
        is_onednns = _prefers_onednn() and rows and weight.dtype == torch.float32 and not weight.requires_grad
        return _OneDnnProduct.apply(inputs, weight) if is_onednns else functional.linear(inputs, weight)
    product = torch.bmm(weight.view(parts, -1, width), inputs.reshape(-1, width).T.expand(parts, -1, -1))
    return product.view(outputs, -1).T.contiguous().view(*inputs.shape[:-1], outputs)


class _TransposedLinear(Conv1D):
    """GPT-2's linear layer."""

    def forward(self, inputs: Tensor) -> Tensor:
        return split_matmul(inputs, self.weight.T) + self.bias


class SplitLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        product = split_matmul(inputs, self.weight)
        return product if self.bias is None else product + self.bias


class _WideningLinear(nn.Linear):
    """Half precision halves what a decoding step must read, but most CPUs multiply many rows faster in float32."""

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.numel() <= _HALF_ROWS * self.in_features:
            return functional.linear(inputs, self.weight, self.bias)
        product = split_matmul(inputs.float(), self.weight.float())
        return (product if self.bias is None else product + self.bias).to(inputs.dtype)


def attend_one_query(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, mask: Tensor | None = None
) -> Tensor:
    """In float32, with the heads that share keys as one head's queries: SDPA is slow on a single half-precision row."""
    batch, heads, _, size = query.shape
    grouped = query.reshape(batch, key.shape[1], -1, size).float()
    output = functional.scaled_dot_product_attention(grouped, key.float(), value.float(), mask, scale=scale)
    return output.to(query.dtype).reshape(batch, 1, heads, -1)


def speed_up(module: nn.Module) -> None:
    for part in module.modules():
        if type(part) is nn.Linear and part.weight.is_contiguous():
            part.__class__ = SplitLinear if part.weight.dtype == torch.float32 else _WideningLinear
        elif type(part) is Conv1D and part.weight.dtype == torch.float32 and _prefers_onednn():
            part.__class__ = _TransposedLinear
