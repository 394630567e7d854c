"""The "int8" quantisation. The owner chooses it by name, so `tuned_cpu` does not switch it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_INT8_ROWS = 16


class _Int8Linear(nn.Module):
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
        width = inputs.shape[-1]
        if inputs.numel() > _INT8_ROWS * width:
            product = functional.linear(inputs, self.weight.to(inputs.dtype))
        else:
            rows = inputs.reshape(-1, width).bfloat16().contiguous()
            product = torch._weight_int8pack_mm(rows, self.codes, self.scales)
            product = product.to(inputs.dtype).view(*inputs.shape[:-1], -1)
        return product if self.bias is None else product + self.bias


def quantize_int8(module: nn.Module) -> None:
    for path, part in list(module.named_modules()):
        # The int8 kernel reads 16 inputs at a time.
        if type(part) is nn.Linear and part.in_features % 16 == 0:
            module.set_submodule(path, _Int8Linear(part))
