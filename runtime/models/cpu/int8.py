"""The "int8" quantisation. The owner chooses it by name, so `tuned_cpu` does not switch it."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

_INT8_ROWS = 16


def _product(rows: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    """[rows, inputs] to [rows, outputs]. The int8 kernel is quick only in bfloat16, and only on few rows."""
    if len(rows) > _INT8_ROWS:
        return functional.linear(rows, (codes * scales.float()[:, None]).to(rows.dtype))
    return torch._weight_int8pack_mm(rows.bfloat16().contiguous(), codes, scales).to(rows.dtype)


class Int8Linear(nn.Module):
    """Weights in int8 with a scale for each row. Activations stay floating-point, since they have large outliers."""

    codes: Tensor
    scales: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        scales = (linear.weight.abs().amax(dim=1) / 127).clamp(min=1e-12).bfloat16()
        self.register_buffer("codes", (linear.weight / scales[:, None]).round().clamp(-127, 127).to(torch.int8))
        self.register_buffer("scales", scales)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        return self.codes * self.scales.float()[:, None]

    def forward(self, inputs: Tensor) -> Tensor:
        product = _product(inputs.reshape(-1, inputs.shape[-1]), self.codes, self.scales)
        product = product.view(*inputs.shape[:-1], -1)
        return product if self.bias is None else product + self.bias


def joined(linears: Sequence[Int8Linear]) -> Callable[[Tensor], Tensor]:
    """Layers of the same input, as one product. Their codes become views of one tensor."""
    codes = torch.cat([linear.codes for linear in linears])
    for linear, rows in zip(linears, codes.split([len(linear.codes) for linear in linears]), strict=True):
        linear.codes = rows
    return partial(_product, codes=codes, scales=torch.cat([linear.scales for linear in linears]))


def quantize_int8(module: nn.Module) -> None:
    for path, part in list(module.named_modules()):
        # The int8 kernel reads 16 inputs at a time.
        if type(part) is nn.Linear and part.in_features % 16 == 0:
            module.set_submodule(path, Int8Linear(part))
