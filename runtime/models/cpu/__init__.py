"""The tuned path for a CPU. A model's `tuned_cpu` setting decides whether `tune` is called, and nothing else does."""

from dataclasses import replace

import torch

from tokenglass.runtime.models import attention_function
from tokenglass.runtime.models.cpu import kernels
from tokenglass.runtime.models.cpu.llama_step import LlamaStep
from tokenglass.runtime.models.network import Network


def tune(network: Network, *, is_spread: bool) -> None:
    """`is_spread` says that accelerate has placed the layers, whose hooks a quick step would skip."""
    if network.readout.weight.dtype == torch.float32:
        network.readout = replace(network.readout, multiply=kernels.split_matmul)
    if not network.model.on_cpu or network.module.dtype == torch.float64:  # whoever asks for that wants no shortcut
        return
    kernels.speed_up(network.module)
    attention_function.install(network.module, one_query=kernels.attend_one_query)
    if type(network.module).__name__ == "LlamaForCausalLM" and not is_spread:
        network.quick_step = LlamaStep(network.module, may_join=not network.is_borrowed)
