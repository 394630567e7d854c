"""Several texts in one batch, and copies of a model's cache."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils


def left_padded(texts: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor | None]:
    """The ids, and where they are no padding: None if that is everywhere."""
    longest = max(map(len, texts))
    ids = torch.tensor([[*text[:1]] * (longest - len(text)) + [*text] for text in texts])
    present = torch.arange(longest) >= torch.tensor([longest - len(text) for text in texts])[:, None]
    return ids, None if present.all() else present


def continued(present: Tensor | None, rows: Sequence[int], tokens: int) -> Tensor | None:
    """The padding of these rows, once each has so many more tokens."""
    return None if present is None else torch.nn.functional.pad(present[list(rows)], (0, tokens), value=True)


def is_plain(cache: Any) -> bool:
    """Whether it holds keys and values alone, which are replaced and never written in place."""
    kinds = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
    return type(cache) is cache_utils.DynamicCache and all(type(layer) in kinds for layer in cache.layers)


def duplicate(cache: Any) -> Any:
    """One that can grow while the original stays. A plain one shares its tensors until then."""
    if not is_plain(cache):
        return copy.deepcopy(cache)
    twin = copy.copy(cache)
    twin.layers = [copy.copy(layer) for layer in cache.layers]
    return twin


def nbytes(cache: Any) -> int:
    """Of a plain one."""
    return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers if layer.is_initialized)


def is_whole(cache: Any) -> bool:
    """Whether a plain one still holds every token, and so can be cut back."""
    return all(layer.keys.shape[2] == layer.get_seq_length() for layer in cache.layers if layer.is_initialized)


def cut_back(cache: Any, tokens: int) -> Any:
    """A copy of a plain one, less its last tokens."""
    twin = duplicate(cache)
    for layer in twin.layers:
        if tokens and layer.is_initialized:
            layer.crop(-tokens)
    return twin
