"""How far rounding can move a comparison. Below float32 that is measured, since it differs by model and by token."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.teacher_forcing import logprobs
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network

_FLOAT32_ERROR = 1e-4  # nats
_DEVIATIONS = 3
_WATCHED_TOKENS = 32


def logit_noise(network: Network, prompt: Encoded, reply: Sequence[int], logp: Tensor) -> Tensor:
    """[reply]: the spread of the likeliest tokens' logits between two passes that differ only in how they round.

    `logp` is from the first. The second changes the last bit of some embeddings, and so every rounding after them.
    """
    if network.model.is_exact:
        return logp.new_zeros(len(reply))
    last_bit = torch.finfo(torch.float16 if network.model.dtype == torch.float16 else torch.bfloat16).eps

    def jittered(embeddings: Tensor) -> Tensor:
        uniform = torch.rand(embeddings.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        return (embeddings * (1 + last_bit * (uniform.to(embeddings.device) - 0.5))).to(embeddings.dtype)

    with Hooks() as hooks:
        hooks.on_output(network.module.get_input_embeddings(), jittered)
        again = logprobs(network, prompt, reply)
    likeliest = logp.topk(min(_WATCHED_TOKENS, logp.shape[-1])).indices
    return (again - logp).gather(-1, likeliest).square().mean(dim=-1).sqrt()


def logp_error(noise: Tensor, lowest_logp: Tensor) -> Tensor:
    """[reply], in nats: a bound for a token's log-probabilities, and for a difference between two of them.

    A log-probability moves by 1 - p times its logit, so a token that is all but certain is all but exact.
    """
    return _FLOAT32_ERROR + _DEVIATIONS * noise * (1 - lowest_logp.exp())


def attention_error(model: Model) -> float:
    """For the total variation between two rows of attention."""
    return 0.005 if model.is_exact else 0.05


def probability_error(model: Model) -> float:
    """For a token's change of probability, summed along a reply."""
    return 1e-4 if model.is_exact else 0.05
