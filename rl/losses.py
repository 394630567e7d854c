"""The losses. The preview differentiates them by log-probability, and the real update by weight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rl.advantages import Gae, gae, group_advantages
from rl.requests import GrpoSettings, PpoSettings, Settings


@dataclass(frozen=True)
class Batch:
    """What stays fixed while the policy moves. Float64 [rollouts, tokens], but for `rewards`."""

    rewards: Tensor
    old_logp: Tensor
    ref_logp: Tensor
    values: Tensor
    mask: Tensor
    max_new_tokens: int


@dataclass(frozen=True)
class Terms:
    loss: Tensor
    advantage: Tensor
    ratio: Tensor
    clipped: Tensor
    kl: Tensor
    policy: Tensor  # each token's policy term, before its weight
    weight: Tensor
    gae: Gae | None = None


def clipped_term(ratio: Tensor, advantage: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """-min(ratio A, clip(ratio) A), and where the clip takes its gradient away."""
    if not settings.clipping:
        return -ratio * advantage, torch.zeros_like(ratio, dtype=torch.bool)
    low, high = settings.clip_range
    clipped = ((advantage > 0) & (ratio > high)) | ((advantage < 0) & (ratio < low))
    return -torch.where(clipped, ratio.clamp(low, high), ratio) * advantage, clipped


def terms(logp: Tensor, batch: Batch, settings: GrpoSettings | PpoSettings) -> Terms:
    logp = logp * batch.mask
    return _grpo(logp, batch, settings) if isinstance(settings, GrpoSettings) else _ppo(logp, batch, settings)


def pushes(logp: Tensor, batch: Batch, settings: GrpoSettings | PpoSettings) -> tuple[Terms, Tensor]:
    """The terms, and -dLoss/dlogp for each token."""
    with torch.enable_grad():
        logp = logp.detach().requires_grad_()
        result = terms(logp, batch, settings)
        return result, 0.0 - torch.autograd.grad(result.loss, logp)[0]  # 0.0 - x never gives a negative zero


def _grpo(logp: Tensor, batch: Batch, settings: GrpoSettings) -> Terms:
    mask = batch.mask
    rollouts, lengths = len(mask), mask.sum(dim=1, keepdim=True)
    advantage = group_advantages(batch.rewards, settings.normalize)[:, None] * mask
    log_ratio = logp - batch.old_logp
    ratio = token_ratio = log_ratio.exp()
    if settings.objective == "gspo":
        ratio = (log_ratio.sum(dim=1, keepdim=True) / lengths).exp().expand_as(logp)

    if settings.objective == "cispo":
        capped = ratio.clamp(max=settings.cispo_cap) if settings.clipping else ratio
        policy, clipped = -capped.detach() * advantage * logp, torch.zeros_like(mask)
    else:
        policy, clipped = clipped_term(ratio, advantage, settings)

    x = logp - batch.ref_logp
    kl = torch.expm1(-x) + x
    if settings.kl_estimator == "k3_weighted":
        kl = kl * token_ratio

    divisors: dict[str, Tensor | int] = {
        "grpo": rollouts * lengths,
        "gspo": rollouts * lengths,
        "dapo": lengths.sum(),
        "cispo": lengths.sum(),
        "dr_grpo": rollouts * batch.max_new_tokens,
    }
    weight = mask.double() / divisors[settings.objective]
    penalty = settings.kl_weight * kl if settings.kl_weight else 0
    return Terms((weight * (policy + penalty)).sum(), advantage, ratio, clipped, kl, policy, weight)


def _ppo(logp: Tensor, batch: Batch, settings: PpoSettings) -> Terms:
    kl = batch.old_logp - batch.ref_logp
    estimate = gae(batch.rewards, batch.values, kl, batch.mask, settings)
    ratio = (logp - batch.old_logp).exp()
    policy, clipped = clipped_term(ratio, estimate.advantage, settings)
    weight = batch.mask.double() / batch.mask.sum()
    return Terms((weight * policy).sum(), estimate.advantage, ratio, clipped, kl, policy, weight, estimate)
