"""Finds and keeps the cache of a text's beginning, where that gives the model's plain results."""

from collections.abc import Hashable
from typing import Any

from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.models import caches
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.vision import image_token_id
from tokenglass.runtime.serving.prefix_cache import Prefix
from tokenglass.runtime.serving.result_cache import fingerprint


def can_extend(network: Network, tokens: int) -> bool:
    """Past LongRoPE's switch, every earlier key changes."""
    switch = network.model.anatomy.rope_switch
    return network.shortcuts.extends and (switch is None or tokens <= switch)


def end_of_pictures(network: Network, encoded: Encoded) -> int:
    """Pictures are read in one piece, with all that stands before them."""
    if not encoded.pictures:
        return 0
    return len(encoded) - encoded.ids[::-1].index(image_token_id(network.model))


def find(network: Network, edits: bytes, encoded: Encoded, most: int) -> tuple[Any, int]:
    """A cache of at most `most` of its first tokens, and how many that is. `edits` is what is applied to the model."""
    if network.prefixes is None:
        return None, 0
    best = None
    longest = 0
    for prefix in network.prefixes.like(network.model.id, _context(edits, encoded)):
        pairs = enumerate(zip(prefix.ids, encoded.ids[:most], strict=False))
        shared = next((at for at, (old, new) in pairs if old != new), min(len(prefix.ids), most))
        if shared > longest and (shared == len(prefix.ids) or caches.is_whole(prefix.cache)):
            best = prefix
            longest = shared
    if best is None or longest < end_of_pictures(network, encoded) or not can_extend(network, len(encoded)):
        return None, 0
    return caches.cut_back(best.cache, len(best.ids) - longest), longest


def keep(network: Network, edits: bytes, encoded: Encoded, cache: Any) -> None:
    if network.prefixes is not None and cache is not None and can_extend(network, len(encoded)):
        context = _context(edits, encoded)
        network.prefixes.keep(
            Prefix(network.model.id, context, encoded.ids, caches.duplicate(cache), caches.nbytes(cache))
        )


def _context(edits: bytes, encoded: Encoded) -> Hashable:
    return edits, fingerprint(encoded.pictures)
