"""GRPO and its variants. Tensors are [rollouts, tokens], and `mask` is true where the loss covers a token."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Bounds:
    """What holds a ratio back."""

    low: float
    high: float
    cap: float | None = None


def _counts(mask: Tensor) -> Tensor:
    """[rollouts, 1], to divide by."""
    return mask.sum(dim=1, keepdim=True).clamp(min=1)


def token_ratio(log_ratio: Tensor, mask: Tensor) -> Tensor:
    return log_ratio.exp()


def rollout_ratio(log_ratio: Tensor, mask: Tensor) -> Tensor:
    """The geometric mean of a rollout's ratios, for each of its tokens."""
    return (log_ratio.sum(dim=1, keepdim=True) / _counts(mask)).exp().expand_as(log_ratio)


def clipped_term(ratio: Tensor, advantage: Tensor, logp: Tensor, bounds: Bounds | None) -> tuple[Tensor, Tensor]:
    """-min(ratio A, clip(ratio) A), and where the clip takes its gradient away."""
    if bounds is None:
        return -ratio * advantage, torch.zeros_like(ratio, dtype=torch.bool)
    clipped = ((advantage > 0) & (ratio > bounds.high)) | ((advantage < 0) & (ratio < bounds.low))
    return -torch.where(clipped, ratio.clamp(bounds.low, bounds.high), ratio) * advantage, clipped


def capped_term(ratio: Tensor, advantage: Tensor, logp: Tensor, bounds: Bounds | None) -> tuple[Tensor, Tensor]:
    """-min(ratio, cap) A logp, with no gradient through the weight. No token loses its gradient."""
    weight = ratio if bounds is None else ratio.clamp(max=bounds.cap)
    return -weight.detach() * advantage * logp, torch.zeros_like(ratio, dtype=torch.bool)


def mean_of_rollouts(mask: Tensor, max_new_tokens: int) -> Tensor:
    return mask.double() / (len(mask) * _counts(mask))


def mean_of_tokens(mask: Tensor, max_new_tokens: int) -> Tensor:
    return mask.double() / mask.sum().clamp(min=1)


def fixed_length(mask: Tensor, max_new_tokens: int) -> Tensor:
    return mask.double() / (len(mask) * max_new_tokens)


@dataclass(frozen=True)
class Objective:
    title: str
    trl_loss_type: str
    weight: Callable[[Tensor, int], Tensor]  # each token's share of the loss
    ratio: Callable[[Tensor, Tensor], Tensor] = token_ratio
    term: Callable[[Tensor, Tensor, Tensor, Bounds | None], tuple[Tensor, Tensor]] = clipped_term
    preset: Mapping[str, Any] = field(default_factory=dict)  # the settings in which its paper departs from GRPO's

    @property
    def is_capped(self) -> bool:
        return self.term is capped_term

    @property
    def has_rollout_ratio(self) -> bool:
        return self.ratio is rollout_ratio


OBJECTIVES = {
    "grpo": Objective("GRPO", "grpo", mean_of_rollouts),
    # Yu and others (2025), arXiv:2503.14476
    "dapo": Objective("DAPO", "dapo", mean_of_tokens, preset={"epsilon_high": 0.28, "kl": False}),
    # Liu and others (2025), arXiv:2503.20783
    "dr_grpo": Objective("Dr. GRPO", "dr_grpo", fixed_length, preset={"normalize": False, "kl": False}),
    # Zheng and others (2025), arXiv:2507.18071. A mean of ratios stays far closer to 1, hence the narrow range.
    "gspo": Objective(
        "GSPO",
        "grpo",
        mean_of_rollouts,
        ratio=rollout_ratio,
        preset={"epsilon": 3e-4, "epsilon_high": 4e-4, "kl": False},
    ),
    # MiniMax (2025), arXiv:2506.13585
    "cispo": Objective("CISPO", "cispo", mean_of_tokens, term=capped_term, preset={"kl": False}),
}
PPO = Objective("PPO", "", mean_of_tokens)
