"""CUDA's rules without a GPU. The numbers stay in the CPU's memory, but each tensor knows where it is meant to be.

As on a real device, mixing the two places, reading a device tensor as numpy and drawing with the CPU's generator are
errors. Kernels, memory and timing are not simulated.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")

_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}
_COPYING = {Tensor.copy_, Tensor.data.__set__, torch._has_compatible_shallow_copy_type}


def _storage(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):  # inside vmap
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(_storage(tensor), "on_gpu", False)


def _placed(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            _storage(tensor).on_gpu = True
    return result


def _moved(tensor, to_gpu, dtype=None, copy=False):
    result = tensor.to(dtype or tensor.dtype, copy=copy or to_gpu != on_gpu(tensor))
    return _placed(result) if to_gpu else result


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor):
        return _moved(tensor, on_gpu(args[0]), dtype, copy)
    if device is not None and device.type == "meta":
        return tensor.to(device, dtype)
    return _moved(tensor, on_gpu(tensor) if device is None else device.type == "cuda", dtype, copy)


def _reading(function):
    def read(tensor, *args, **kwargs):
        if on_gpu(tensor):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return function(tensor, *args, **kwargs)

    return read


_REPLACED = {
    Tensor.device.__get__: lambda tensor: GPU if on_gpu(tensor) else tensor.device,
    Tensor.to: _to,
    Tensor.type_as: _to,
    Tensor.cpu: lambda tensor: _moved(tensor, False),
    Tensor.numpy: _reading(Tensor.numpy),
    Tensor.__array__: _reading(Tensor.__array__),
}


class FakeGpu(TorchFunctionMode):
    """It holds for the thread that enters it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in _REPLACED:
            return _REPLACED[function](*args, **kwargs)
        if function in _COPYING or function is torch._C._nn._parse_to:
            return function(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        there = any(map(on_gpu, tensors))
        if kwargs.get("device") is not None:
            if there := torch.device(kwargs["device"]).type == "cuda":
                kwargs = kwargs | {"device": CPU}
        elif there:
            # A device tensor takes indices from the CPU, and any operation takes its scalars.
            strict = tensors[:1] if function in _INDEXING else [tensor for tensor in tensors if tensor.dim()]
            if not all(map(on_gpu, strict)):
                raise RuntimeError(f"Expected all tensors to be on the same device in {function.__name__}")
        if there and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = function(*args, **kwargs)
        return _placed(result) if there else result
