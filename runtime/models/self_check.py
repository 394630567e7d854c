"""Tries each shortcut on a freshly loaded model against plain passes, so that an unknown family is never wrong."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.models import caches
from tokenglass.runtime.models.network import Network, Shortcuts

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
    is_plain = steps and caches.is_plain(network.forward(torch.tensor([short]), cached=True)[1])
    extends = is_plain and works("extending a cache", [short, long] if pads else [long, forked], at_once=True)
    return Shortcuts(steps=steps, pads=pads, extends=extends)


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
