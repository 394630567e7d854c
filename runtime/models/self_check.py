"""Tries each shortcut on a freshly loaded model against plain passes, so that an unknown family is never wrong."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicLayer

from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.models import caches
from tokenglass.runtime.models.network import Network, Shortcuts
from tokenglass.runtime.models.packing import Pack

# How a family that does not take a shortcut may fail at it.
FAILURES = (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError)
_LENGTHS = (11, 7)
_NEW_TOKENS = 3
_log = logging.getLogger("tokenglass")


@torch.inference_mode()
def find_shortcuts(network: Network) -> Shortcuts:
    long, short = (some_text(network, length) for length in _LENGTHS)
    forked = long[:-_NEW_TOKENS] + short[-_NEW_TOKENS:]
    plain = {text: network.forward(torch.tensor([text]), keep=0)[0][0] for text in (long, forked, short)}
    common = len(long) - _NEW_TOKENS
    if not agree(network, network.forward(torch.tensor([long[:common]]), keep=0)[0][0], plain[long][:common]):
        raise Refusal("It is not a causal language model: what it predicts for a token depends on later ones.")

    def works(name: str, texts: Sequence[tuple[int, ...]], at_once: bool) -> bool:
        expected = torch.stack([plain[text][-_NEW_TOKENS:] for text in texts])
        return succeeds(network, name, partial(_through_the_cache, network, texts, at_once), expected)

    steps = works("cached steps", [long, forked], at_once=False)
    pads = steps and works("padding", [short, long], at_once=False)
    cache = network.forward(torch.tensor([short]), cached=True)[1] if steps else None
    is_plain = caches.is_plain(cache)
    extends = is_plain and works("extending a cache", [short, long] if pads else [long, forked], at_once=True)
    packs = pads and extends and _may_pack(network, cache)
    if packs:
        expected = torch.stack([logits[-_NEW_TOKENS:] for logits in plain.values()])
        packs = succeeds(network, "packing", partial(_from_a_pack, network, list(plain)), expected)
    return Shortcuts(steps=steps, pads=pads, extends=extends, packs=packs)


def _may_pack(network: Network, cache: Any) -> bool:
    """A pack's mask knows of no window, which short texts would not show. It saves arithmetic, which a CPU lacks."""
    anatomy = network.model.anatomy
    sees_all = all(type(layer) is DynamicLayer for layer in cache.layers)
    is_full = all(layer.kind == "full" for layer in anatomy.layers)
    return network.model.on_cpu and sees_all and is_full and anatomy.has_interface and anatomy.rope_switch is None


def _from_a_pack(network: Network, texts: Sequence[tuple[int, ...]]) -> Tensor:
    """The logits of each text's last tokens: the very last from the pack's cache, and the others from the pack."""
    beginnings = [text[:-1] for text in texts]
    pack = Pack(beginnings)
    wanted = [place for places in pack.places for place in places[1 - _NEW_TOKENS :]]
    early, cache = pack.read(network, wanted, cached=True)
    present = caches.continued(caches.left_padded(beginnings)[1], range(len(texts)), 1)
    last, _ = network.forward(torch.tensor([text[-1:] for text in texts]), cache=cache, present=present)
    return torch.cat([early.unflatten(0, (len(texts), -1)), last], dim=1)


def some_text(network: Network, length: int) -> tuple[int, ...]:
    words = network.model.vocabulary
    ids = words.encode("The kettle is on, and the cat sat on the mat. How are you today? " * 2)
    return tuple(token % words.size for token in ids[length : 2 * length + _NEW_TOKENS])


def _through_the_cache(network: Network, texts: Sequence[tuple[int, ...]], at_once: bool) -> Tensor:
    """The logits of each text's last tokens. As in real work, equal beginnings are read once, and rows reordered."""
    beginnings = list(dict.fromkeys(text[:-_NEW_TOKENS] for text in reversed(texts)))
    rows = [beginnings.index(text[:-_NEW_TOKENS]) for text in texts]
    ids, present = caches.left_padded(beginnings)
    cache = caches.duplicate(network.forward(ids, cached=True, present=present)[1])
    cache.reorder_cache(torch.tensor(rows))
    logits = []
    fed = 0
    for tokens in torch.tensor([text[-_NEW_TOKENS:] for text in texts]).split(_NEW_TOKENS if at_once else 1, dim=1):
        fed += tokens.shape[1]
        logits.append(network.forward(tokens, keep=0, cache=cache, present=caches.continued(present, rows, fed))[0])
    return torch.cat(logits, dim=1)


def succeeds(network: Network, name: str, compute: Callable[[], Tensor], expected: Tensor) -> bool:
    try:
        if agree(network, compute(), expected):
            return True
        reason = "its logits differ"
    except FAILURES as error:
        reason = summary(error)
    _log.info("%s runs without %s: %s", network.model.id, name, reason)
    return False


def agree(network: Network, found: Tensor, expected: Tensor) -> bool:
    found, expected = (logits.float() - logits.float().mean(dim=-1, keepdim=True) for logits in (found, expected))
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-9)
    # Rounding can change a token's experts, so in low precision single positions may differ.
    return bool(errors.max() < 2e-4) if network.model.is_exact else bool(errors.median() < 0.15)
