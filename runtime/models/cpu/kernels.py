"""Faster layers for decoding on a CPU."""

import platform
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

_HALF_ROWS = 8
_CPU_DESCRIPTION = Path("/proc/cpuinfo")


@cache
def _rows_to_split() -> range:
    """Where splitting beats MKL's own product. By maker and not by timing, so that a machine always rounds alike."""
    if not torch.backends.mkl.is_available():
        return range(0)
    processor = _CPU_DESCRIPTION.read_text() if _CPU_DESCRIPTION.exists() else platform.processor()
    return range(1, 257) if "AuthenticAMD" in processor else range(4, 49)


def split_matmul(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T`, where it pays as a batch of one slice of the weight for each thread.

    With few rows MKL can leave all but one core idle, while a batched product uses them all. Nothing is copied.
    """
    outputs, width = weight.shape
    parts = torch.get_num_threads()
    if inputs.numel() // width not in _rows_to_split() or parts == 1 or outputs % parts:
        return functional.linear(inputs, weight)
    columns = inputs.reshape(-1, width).T.expand(parts, -1, -1)
    product = torch.bmm(weight.view(parts, -1, width), columns)
    return product.view(outputs, -1).T.contiguous().view(*inputs.shape[:-1], outputs)


class _SplitLinear(nn.Linear):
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
            part.__class__ = _SplitLinear if part.weight.dtype == torch.float32 else _WideningLinear
