"""A model that its user has in memory, as a network of ours.

We run a twin: the same classes around the same weights' memory. Our hooks, attention function, mode and gradient
settings go on the twin alone, so the user's object is never written to, however a call ends.
"""

import copy
from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tokenglass.runtime.base.config import ModelSpec
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.models import attention_function, cpu, readout
from tokenglass.runtime.models.hub import Checkpoint
from tokenglass.runtime.models.loading import make_stoppable
from tokenglass.runtime.models.model import Model, describe
from tokenglass.runtime.models.network import Network

_SAMPLED = 64


def without_peft(module: Any) -> Any:
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def twin_of(module: Any) -> Any:
    """Without PEFT's layers, and without the user's hooks."""
    module = without_peft(module)
    shared: dict[int, Any] = {id(buffer): buffer.detach() for buffer in module.buffers()}
    shared |= {id(weight): _frozen(weight) for weight in module.parameters()}
    for part in module.modules():
        hooks = (value for name, value in vars(part).items() if "_hooks" in name and isinstance(value, dict))
        shared |= {id(table): OrderedDict() for table in hooks}
        # What a forward pass has left on a module may hold a graph, which cannot be copied.
        shared |= {id(value): value.detach() for value in vars(part).values() if isinstance(value, Tensor)}
    for part in module.modules():
        if hasattr(part, "modules_to_save") and hasattr(part, "original_module"):
            raise Refusal("This PEFT model also trains whole modules. Merge it first, with merge_and_unload().")
        if hasattr(part, "get_base_layer"):
            shared[id(part)] = copy.deepcopy(part.get_base_layer(), shared)
    twin = copy.deepcopy(module, shared)
    for part in twin.modules():
        vars(part).pop("_output_capturing_hooks_installed", None)  # transformers' own hooks, which it adds as needed
        if not hasattr(part, "_hf_hook"):  # accelerate moves tensors between devices in a `forward` of its own
            vars(part).pop("forward", None)  # such as a Trainer's, which casts the precision
    return twin.eval()


def _frozen(weight: nn.Parameter) -> Tensor:
    frozen = Tensor._make_subclass(type(weight), weight.detach(), False)
    vars(frozen).update(vars(weight))  # a quantised weight's scales
    return frozen


def borrow(name: str, module: Any, tokenizer: Any, folder: Path, limits: Limits) -> Network:
    """`folder` gets the config and the tokenizer, and is what the rest of the app takes for the checkpoint."""
    twin = twin_of(module)
    device = twin.get_input_embeddings().weight.device
    if any(weight.is_meta for weight in twin.parameters()) and not hasattr(twin, "_hf_hook"):
        raise Refusal("This model has no weights: they are on the meta device.")
    twin.config.to_json_file(folder / "config.json")
    if generation := getattr(twin, "generation_config", None):
        generation.to_json_file(folder / "generation_config.json")
    tokenizer.save_pretrained(folder)
    spec = ModelSpec(id=name).model_copy(update={"device": str(device), "dtype": str(twin.dtype).split(".")[1]})
    model = describe(spec, Checkpoint(folder), limits, twin)
    attention_function.install(twin)
    revision = partial(_revision, name, twin)
    network = Network(model, twin, _readout(model, twin), memory_bytes=0, revision=revision, is_borrowed=True)
    make_stoppable(network)
    if device.type == "cpu":
        cpu.tune(network, is_spread=hasattr(twin, "_hf_hook"))
    return network


def _revision(name: str, twin: Any) -> str:
    return f"{name} with the checksum {checksum_of(twin)}"


def _readout(model: Model, twin: Any) -> readout.Readout:
    head = twin.get_output_embeddings()
    bias = getattr(head, "bias", None)
    return readout.Readout(
        head.weight, bias, model.anatomy.logit_scale, model.anatomy.logit_cap, multiply=readout.widening
    )


def _own_tensors(module: Any) -> Iterator[tuple[nn.Module, Tensor]]:
    """Not a LoRA's, which may train while the base model stays as it is."""
    for name, part in without_peft(module).named_modules():
        if "lora_" not in name:
            for tensor in chain(part._parameters.values(), part._buffers.values()):
                if tensor is not None:
                    yield part, tensor


def stamps(module: Any) -> tuple[int, int]:
    """One for where the weights lie, and one for how often they were written to in ways that torch counts."""
    tensors = list(_own_tensors(module))
    places = [(id(part), each.data_ptr(), each.dtype, each.shape) for part, each in tensors]
    return hash(tuple(places)), sum(each._version for _, each in tensors if not each.is_inference())


@torch.no_grad()
def checksum(tensors: Iterator[Tensor]) -> int:
    """Of their bits. It also sees what was written through `.data`, and costs about one decoding step.

    A sum that wraps around can miss that a whole tensor was doubled, negated or reordered, so a few values go in too.
    """
    whole = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    numbers: list[int] = []
    for each in tensors:
        if not each.is_meta:
            bits = each.view(whole[each.element_size()]).reshape(-1)
            sample = bits[:: 1 + len(bits) // _SAMPLED]
            numbers += torch.cat([bits.sum(dtype=bits.dtype)[None], sample]).tolist()
    return hash(tuple(numbers))


def checksum_of(module: Any) -> int:
    return checksum(tensor.detach() for _, tensor in _own_tensors(module))
