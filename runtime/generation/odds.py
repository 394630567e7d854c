"""The model's own distribution where a token was chosen, before temperature, penalties and filters."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_ALTERNATIVES = 5


@dataclass(frozen=True, slots=True)
class Odds:
    prob: float
    entropy: float
    alternatives: tuple[tuple[int, float], ...]


def measure(logits: Tensor, lines: Tensor, tokens: Tensor) -> Tensor:
    """A row of numbers for each token, still on the device. `read` takes one."""
    logp = logits.float().log_softmax(dim=-1)
    probs = logp.exp()
    top = probs.topk(_ALTERNATIVES)
    entropy = -torch.linalg.vecdot(probs, logp)
    columns = probs[lines, tokens][:, None], entropy[lines, None], top.indices[lines], top.values[lines]
    return torch.cat([column.double() for column in columns], dim=1)


def read(numbers: Sequence[float]) -> Odds:
    prob, entropy, *top = numbers
    return Odds(prob, entropy, tuple(zip(map(int, top[:_ALTERNATIVES]), top[_ALTERNATIVES:], strict=True)))
