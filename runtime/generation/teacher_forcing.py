"""Reads a text that is given, and tells what the model predicted at each of its tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.models.network import Network, float32_logits
from tokenglass.runtime.models.vision import Picture


def forced_logits(
    network: Network,
    ids: Tensor,
    keep: int,
    pictures: tuple[Picture, ...] = (),
    *,
    cache: Any = None,
    present: Tensor | None = None,
) -> Tensor:
    """[rows, keep, vocabulary]: the logits that each of the last `keep` positions had when the text ended there.

    LongRoPE turns every earlier token by other angles once a text passes its switch, so such a text takes two passes.
    It cannot go on from a `cache`.
    """
    switch = network.model.anatomy.rope_switch
    length = ids.shape[1]
    if cache is not None or switch is None or not length - keep < switch < length:
        return network.forward(ids, pictures, keep=keep, cache=cache, present=present)[0]
    early, _ = network.forward(ids[:, :switch], pictures, keep=switch - (length - keep))
    late, _ = network.forward(ids, pictures, keep=length - switch)
    return torch.cat([early, late], dim=1)


def logprobs(network: Network, prompt: Encoded, reply: Sequence[int]) -> Tensor:
    """[reply, vocabulary] in float32: the log-probabilities from which each of the reply's tokens is chosen."""
    ids = torch.tensor([[*prompt.ids, *reply[:-1]]])
    with float32_logits(network):
        logits = forced_logits(network, ids, len(reply), prompt.pictures)
    require_finite(logits)
    return logits[0].float().log_softmax(dim=-1)


def of_tokens(logp: Tensor, reply: Sequence[int]) -> Tensor:
    """From [..., reply, vocabulary] to [..., reply]."""
    return logp[..., range(len(reply)), list(reply)]
