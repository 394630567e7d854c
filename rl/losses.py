"""The losses. The preview differentiates them by log-probability, and the real update by weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from rl.advantages import Gae, gae, group_advantages
from rl.objectives import token_ratio
from rl.requests import AnySettings, GrpoSettings, PpoSettings, Settings


@dataclass(frozen=True)
class Batch:
    """What stays fixed while the policy moves. Float64 [rollouts, tokens], but for the first two."""

    rewards: Tensor  # 0 where there is none
    scored: Tensor  # whether a rollout has a reward
    old_logp: Tensor
    ref_logp: Tensor
    values: Tensor
    mask: Tensor
    max_new_tokens: int
    groups: int = 1  # of equal size, one after another

    @property
    def scored_tokens(self) -> Tensor:
        return self.mask & self.scored[:, None]

    def listed_rewards(self) -> list[float | None]:
        return [reward if known else None for reward, known in zip(self.rewards.tolist(), self.scored, strict=True)]


def joined(batches: Sequence[Batch]) -> Batch:
    """Several groups as one batch, over which the loss then runs."""
    longest = max(batch.mask.shape[1] for batch in batches)

    def by_token(name: str) -> Tensor:
        return torch.cat(
            [functional.pad(getattr(batch, name), (0, longest - batch.mask.shape[1])) for batch in batches]
        )

    return Batch(
        rewards=torch.cat([batch.rewards for batch in batches]),
        scored=torch.cat([batch.scored for batch in batches]),
        old_logp=by_token("old_logp"),
        ref_logp=by_token("ref_logp"),
        values=by_token("values"),
        mask=by_token("mask"),
        max_new_tokens=batches[0].max_new_tokens,
        groups=len(batches),
    )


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


def k3(logp: Tensor, ref_logp: Tensor) -> Tensor:
    """Schulman's estimate of the KL from the reference, which is never negative."""
    gap = logp - ref_logp
    return torch.expm1(-gap) + gap


def terms(logp: Tensor, batch: Batch, settings: AnySettings) -> Terms:
    logp = logp * batch.mask
    return _grpo(logp, batch, settings) if isinstance(settings, GrpoSettings) else _ppo(logp, batch, settings)


def pushes(logp: Tensor, batch: Batch, settings: AnySettings) -> tuple[Terms, Tensor]:
    """The terms, and -dLoss/dlogp for each token."""
    with torch.enable_grad():
        logp = logp.detach().requires_grad_()
        result = terms(logp, batch, settings)
        return result, 0.0 - torch.autograd.grad(result.loss, logp)[0]  # 0.0 - x never gives a negative zero


def _grpo(logp: Tensor, batch: Batch, settings: GrpoSettings) -> Terms:
    by_group = batch.rewards.view(batch.groups, -1), batch.scored.view(batch.groups, -1)
    advantage = group_advantages(*by_group, settings.normalize).view(-1, 1) * batch.mask
    kl = k3(logp, batch.ref_logp)
    if settings.kl_estimator == "k3_weighted":
        kl = kl * token_ratio(logp - batch.old_logp, batch.mask)
    result = _policy_terms(logp, batch, settings, advantage, kl)
    if not settings.kl_weight:
        return result
    return replace(result, loss=(result.weight * (result.policy + settings.kl_weight * kl)).sum())


def _ppo(logp: Tensor, batch: Batch, settings: PpoSettings) -> Terms:
    """The KL enters through the rewards, and so through the advantages."""
    kl = batch.old_logp - batch.ref_logp
    estimate = gae(batch.rewards, batch.values, kl, batch.scored_tokens, settings)
    return replace(_policy_terms(logp, batch, settings, estimate.advantage, kl), gae=estimate)


def _policy_terms(logp: Tensor, batch: Batch, settings: Settings, advantage: Tensor, kl: Tensor) -> Terms:
    objective = settings.formula
    ratio = objective.ratio(logp - batch.old_logp, batch.mask)
    policy, clipped = objective.term(ratio, advantage, logp, settings.bounds)
    weight = objective.weight(batch.mask, batch.max_new_tokens)
    loss = (weight * policy).sum()
    return Terms(loss, advantage=advantage, ratio=ratio, clipped=clipped, kl=kl, policy=policy, weight=weight)
