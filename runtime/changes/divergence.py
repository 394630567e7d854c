"""Two models reading the same reply."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from runtime.base.errors import require_finite
from runtime.generation.prompts import Encoded
from runtime.generation.sampling import GREEDY, sample
from runtime.models.network import Network, float32_logits


def jensen_shannon(logp: Tensor, logq: Tensor) -> Tensor:
    """In nats, between 0 and ln 2, along the last dimension. Equal distributions give exactly 0."""
    middle = torch.where(logp == logq, logp, torch.logaddexp(logp, logq) - math.log(2))
    terms = logp.exp() * (logp - middle) + logq.exp() * (logq - middle)
    return (terms.nan_to_num(0).sum(dim=-1, dtype=torch.float64) / 2).clamp(0, math.log(2))


def greedy_reply(network: Network, prompt: Encoded, most: int) -> tuple[int, ...]:
    return tuple(step.tokens[0] for step in sample(network, [prompt], GREEDY, most))


def distributions(network: Network, prompt: Encoded, reply: Sequence[int]) -> Tensor:
    """[reply, vocabulary]: the log-probabilities from which each of its tokens is chosen."""
    with float32_logits(network):
        logits = network.as_sampled(torch.tensor([[*prompt.ids, *reply[:-1]]]), prompt.pictures, keep=len(reply))
    require_finite(logits)
    return logits[0].float().log_softmax(dim=-1)


def of_tokens(logp: Tensor, reply: Sequence[int]) -> Tensor:
    """From [..., reply, vocabulary] to [..., reply]."""
    return logp[..., range(len(reply)), list(reply)]
