"""What a piece of work will need of the device's memory, in bytes, estimated before it runs."""

import sys
from pathlib import Path

import psutil
import torch

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import GIGABYTE, MEGABYTE
from tokenglass.runtime.models.model import Model

_USABLE_SHARE = 0.9
_FLOAT = 4
_ZEROGPU_SLICE = 48 * GIGABYTE
_WHOLE_CARD_ABOVE = 42 * 2**30  # of packed weights, for which `spaces` asks for more than a slice


def device_bytes(model: Model, packed_bytes: float) -> int:
    """`packed_bytes` are the weights of all models that ZeroGPU keeps ready."""
    if not model.on_cpu:
        devices = range(torch.cuda.device_count()) if model.spec.device_map else [model.spec.device]
        card = sum(torch.cuda.get_device_properties(device).total_memory for device in devices)
        gets_a_slice = model.on_zerogpu and packed_bytes <= _WHOLE_CARD_ABOVE
        return min(card, int(_ZEROGPU_SLICE)) if gets_a_slice else card  # `spaces` reports the whole card
    container = Path("/sys/fs/cgroup/memory.max")  # a Space sees its host's memory, but may use only this much
    allowed = container.read_text().strip() if container.exists() else ""
    return min(psutil.virtual_memory().total, int(allowed) if allowed.isdigit() else sys.maxsize)


def batch_bytes(model: Model) -> float:
    """What the rows of one batch may take."""
    return MEGABYTE * (model.limits.batch_mb_cpu if model.on_cpu else model.limits.batch_mb_gpu)


def cache_bytes(model: Model, tokens: int) -> int:
    return tokens * len(model.anatomy.layers) * model.anatomy.cached_values * model.dtype.itemsize


def logits_bytes(model: Model, positions: int) -> int:
    """The logits, with their softmax and what is computed from it."""
    return 3 * positions * model.anatomy.vocabulary * _FLOAT


def layer_bytes(model: Model, tokens: int) -> int:
    """What one layer makes in a pass. Without a gradient it is freed before the next."""
    anatomy = model.anatomy
    matrices = 0 if anatomy.has_interface else 3 * anatomy.layers[0].heads * tokens**2 * _FLOAT
    return tokens * (14 * anatomy.hidden + 5 * anatomy.mlp) * model.dtype.itemsize + matrices


def graph_bytes(model: Model, tokens: int) -> int:
    """What a pass keeps for its gradient."""
    return len(model.anatomy.layers) * layer_bytes(model, tokens)


def backward_bytes(model: Model, tokens: int) -> float:
    """Past the size of a batch, only each layer's input is kept."""
    inputs = tokens * len(model.anatomy.layers) * model.anatomy.hidden * model.dtype.itemsize
    return max(min(graph_bytes(model, tokens), batch_bytes(model)), inputs + 2 * layer_bytes(model, tokens))


def _weights_on_device(model: Model, packed_bytes: float) -> float:
    """A ZeroGPU worker holds every packed model, whichever it was called for."""
    if not model.on_zerogpu:
        return model.weight_bytes
    return packed_bytes + (0 if model.spec.packed else model.weight_bytes)


def require_memory(model: Model, working_bytes: float, packed_bytes: float) -> None:
    room = _USABLE_SHARE * device_bytes(model, packed_bytes) - _weights_on_device(model, packed_bytes)
    if working_bytes > room:
        raise Refusal(
            f"This would need about {working_bytes / GIGABYTE:.3g} GB of memory beside the model's weights, and there "
            f"is room for {max(room, 0) / GIGABYTE:.3g}. Try a shorter text or a smaller model.",
            "trim",
        )
