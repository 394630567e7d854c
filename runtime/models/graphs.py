"""A decoding step on a static cache, recorded once as a CUDA graph and then replayed in one launch."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import cache_utils

from tokenglass.runtime.base.errors import summary
from tokenglass.runtime.models import batch_caches, caches
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import FAILURES, agree, some_text

_STEPS = 256  # that a cache has room for
_PROBE_LENGTHS = (11, 7)
_PROBE_STEPS = 3
_log = logging.getLogger("tokenglass")


def record(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Recording runs nothing on the device."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        logits = step()

    def replay() -> Tensor:
        graph.replay()
        return logits.clone()

    return replay


class StaticSteps:
    """Takes over a cache of `width` tokens, whose rows have these lengths. Hooks are recorded with the step."""

    def __init__(self, network: Network, cache: Any, lengths: list[int], width: int) -> None:
        self._network = network
        self._dynamic = cache
        self._width = width
        self._done = 0
        self._cache = copy.copy(cache)
        self._cache.layers = [_static(layer, width) for layer in cache.layers]
        sizes = torch.tensor(lengths, device=network.device)[:, None]
        self._ids = torch.zeros_like(sizes)
        self._positions = sizes.clone()
        self._present = torch.arange(width + _STEPS, device=network.device) >= width - sizes
        self._replay: Callable[[], Tensor] | None = None

    @property
    def is_full(self) -> bool:
        return self._done == _STEPS

    def __call__(self, ids: Tensor) -> Tensor:
        """The first step runs as usual, which warms the kernels up for recording."""
        self._ids.copy_(ids, non_blocking=True)
        if self._done == 1:
            self._replay = record(self._step)
        self._done += 1
        return self._replay() if self._replay else self._step()

    def _step(self) -> Tensor:
        network = self._network
        network.begin_pass(self._ids)
        inputs = network.inputs_after(self._cache, self._ids)
        logits = network.module(**inputs, attention_mask=self._present, position_ids=self._positions).logits
        self._positions.add_(1)
        return logits

    def released(self) -> Any:
        """The cache as it now stands, of the kind that it was."""
        width = self._width + self._done
        self._dynamic.layers = [
            _dynamic(old, now, width) for old, now in zip(self._dynamic.layers, self._cache.layers, strict=True)
        ]
        return self._dynamic


def _static(layer: Any, width: int) -> Any:
    """Recurrent states are written in place already. A sliding layer keeps its window through its mask."""
    if not (isinstance(layer, cache_utils.DynamicLayer) and layer.is_initialized):
        return layer
    static = cache_utils.StaticLayer(width + _STEPS)
    padding = (0, 0, width - layer.keys.shape[2], _STEPS)
    static.keys = functional.pad(layer.keys, padding)
    static.values = functional.pad(layer.values, padding)
    static.device = layer.keys.device
    static.is_initialized = True
    static.is_sliding = layer.is_sliding
    static.cumulative_length = torch.tensor(width, device=static.device)
    return static


def _dynamic(old: Any, now: Any, width: int) -> Any:
    if now is old:
        return old
    layer = batch_caches.RoomyLayer(old) if isinstance(old, batch_caches.RoomyLayer) else copy.copy(old)
    start = max(0, width - old.sliding_window + 1) if old.is_sliding else 0
    layer.keys = now.keys[:, :, start:width]
    layer.values = now.values[:, :, start:width]
    if old.is_sliding:
        layer.cumulative_length = width
    return layer


def are_wanted(network: Network) -> bool:
    spec = network.model.spec
    return spec.cuda_graphs and not (network.model.on_cpu or spec.device_map) and network.probed(_give_plain_results)


@torch.inference_mode()
def _give_plain_results(network: Network) -> bool:
    texts = [some_text(network, length) for length in _PROBE_LENGTHS]
    expected = torch.cat([network.forward(torch.tensor([text]), keep=_PROBE_STEPS)[0] for text in texts])
    begun = [text[:-_PROBE_STEPS] for text in texts]
    try:
        ids, present = caches.left_padded(begun)
        cache = network.forward(ids, cached=True, present=present)[1]
        steps = StaticSteps(network, cache, list(map(len, begun)), ids.shape[1])
        fed = torch.tensor([text[-_PROBE_STEPS:] for text in texts]).split(1, dim=1)
        reason = "" if agree(network, torch.cat(list(map(steps, fed)), dim=1), expected) else "its logits differ"
    except FAILURES as error:
        reason = summary(error)
    if reason:
        _log.warning("%s runs without CUDA graphs: %s", network.model.id, reason)
    return not reason
