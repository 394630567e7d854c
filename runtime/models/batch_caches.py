"""Joins the caches of several texts into one that is padded on the left, and takes rows out of it again."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import cache_utils

_SPARE_TOKENS = 128
_KINDS = ("DynamicLayer", "DynamicSlidingWindowLayer", "LinearAttentionLayer", "DummyLayer")
_STATES = ("conv_states", "recurrent_states")


class RoomyLayer(cache_utils.DynamicLayer):
    """Writes a new token in place. transformers' own layer copies the whole cache for each."""

    keys: Tensor
    values: Tensor

    def __init__(self, layer: Any) -> None:
        self.__dict__ = dict(vars(layer))
        self._room: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        used = self.keys.shape[2]
        count = keys.shape[2]
        if not self._room or used + count > self._room[0].shape[2]:
            self._room = [functional.pad(old, (0, 0, 0, count + _SPARE_TOKENS)) for old in (self.keys, self.values)]
        all_keys, all_values = self._room
        all_keys.narrow(2, used, count).copy_(keys)
        all_values.narrow(2, used, count).copy_(values)
        self.keys = all_keys.narrow(2, 0, used + count)
        self.values = all_values.narrow(2, 0, used + count)
        return self.keys, self.values


def is_known(cache: Any) -> bool:
    return type(cache) is cache_utils.DynamicCache and all(type(layer).__name__ in _KINDS for layer in cache.layers)


def roomy(cache: Any) -> Any:
    """For a cache that is nobody else's."""
    cache.layers = [
        RoomyLayer(layer) if type(layer) is cache_utils.DynamicLayer and layer.is_initialized else layer
        for layer in cache.layers
    ]
    return cache


def gathered(parts: Sequence[tuple[Any, Sequence[int]]], width: int) -> Any:
    """A new cache of these rows of these caches, which ends where they all end and is `width` tokens long."""
    cache = copy.copy(parts[0][0])
    rows = [list(chosen) for _, chosen in parts]
    cache.layers = [_layer(layers, rows, width) for layers in zip(*(old.layers for old, _ in parts), strict=True)]
    return cache


def _layer(layers: Sequence[Any], rows: list[list[int]], width: int) -> Any:
    def together(tensors: Sequence[Any], length: int | None = None) -> Tensor:
        chosen = [tensor[its_rows] for tensor, its_rows in zip(tensors, rows, strict=True)]
        if length is not None:  # a negative padding cuts
            chosen = [functional.pad(tensor, (0, 0, length - tensor.shape[2], 0)) for tensor in chosen]
        return torch.cat(chosen)

    layer = copy.copy(layers[0])
    if isinstance(layer, cache_utils.LinearAttentionLayer):
        vars(layer).update({name: dict(value) for name, value in vars(layer).items() if isinstance(value, dict)})
        layer.cumulative_length_linear = torch.full_like(layer.cumulative_length_linear, width)
        for name in _STATES:
            for at in [at for at, state in getattr(layer, name).items() if state is not None]:
                getattr(layer, name)[at] = together([getattr(each, name)[at] for each in layers])
    elif isinstance(layer, cache_utils.DynamicLayer) and layer.is_initialized:
        if isinstance(layer, RoomyLayer):
            del layer._room
            layer.__class__ = cache_utils.DynamicLayer
        length = min(width, layer.sliding_window - 1) if layer.is_sliding else width
        layer.keys = together([each.keys for each in layers], length)
        layer.values = together([each.values for each in layers], length)
        if layer.is_sliding:
            layer.cumulative_length = width
    return layer
