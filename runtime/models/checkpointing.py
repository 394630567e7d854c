"""Trades time for memory in a long backward pass: each layer is computed again when its gradient is due."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.checkpoint import checkpoint
from transformers import Cache

from tokenglass.runtime.models import memory
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.serving.heap import return_freed_pages

# Layers. What each keeps pins the heap above its freed activations, which would add up to what checkpoints save.
_FREE_EVERY = 4


@contextmanager
def checkpointed(network: Network, tokens: int) -> Iterator[None]:
    """For a pass of so many tokens from position 0. One that fits a batch is left alone."""
    with Hooks() as hooks:
        if memory.graph_bytes(network.model, tokens) > memory.batch_bytes(network.model):
            for at, layer in enumerate(network.layers):
                hooks.instead(layer, _recomputed(layer.forward, frees=network.model.on_cpu and at % _FREE_EVERY == 0))
        yield


def _recomputed(forward: Callable[..., Any], *, frees: bool) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        def compute() -> Any:
            nonlocal args, options
            if frees:
                return_freed_pages()
            given = args
            named = options
            # Only the first time may write to the cache.
            args = tuple(map(_unless_cache, args))
            options = {name: _unless_cache(value) for name, value in options.items()}
            return forward(*given, **named)

        return checkpoint(compute, use_reentrant=False, preserve_rng_state=False)

    return call


def _unless_cache(value: Any) -> Any:
    return None if isinstance(value, Cache) else value
