"""GRPO (Shao and others, 2024; arXiv:2402.03300): a rollout is credited by how it compares with its group.

Its variants are rows of `rl/objectives.py`.
"""

import torch
from torch import Tensor

from tokenglass.rl.advantages import group_advantages
from tokenglass.rl.algorithms.base import Algorithm, Credit, TokenLoss, Tokens
from tokenglass.rl.batch import RolloutBatch
from tokenglass.rl.settings import GrpoSettings


def k3(logp: Tensor, ref_logp: Tensor) -> Tensor:
    """Schulman's estimate of the KL from the reference, which is never negative."""
    gap = logp - ref_logp
    return torch.expm1(-gap) + gap


class Grpo(Algorithm[GrpoSettings]):
    title = "GRPO"
    settings_type = GrpoSettings

    @property
    def method(self) -> str:
        return self.settings.formula.title + ("" if self.settings.kl_weight else " without KL")

    def credit(self, batch: RolloutBatch) -> Credit:
        rewards = batch.rewards.view(batch.groups, -1)  # [groups, rollouts]
        scored = batch.scored.view(batch.groups, -1)
        of_rollout = group_advantages(rewards, scored, self.settings.normalize).view(-1, 1)
        weight = self.settings.formula.weight(batch.loss_mask, batch.max_new_tokens)
        return Credit(advantage=of_rollout * batch.loss_mask, weight=weight)

    def token_loss(self, tokens: Tokens) -> TokenLoss:
        settings = self.settings
        log_ratio = tokens.logp - tokens.old_logp
        ratio = settings.formula.ratio(log_ratio, tokens.loss_mask)
        policy, clipped = settings.formula.term(ratio, tokens.advantage, tokens.logp, settings.bounds)
        kl = k3(tokens.logp, tokens.ref_logp)
        if settings.kl_estimator == "k3_weighted":
            kl = kl * log_ratio.exp()
        loss = policy + settings.kl_weight * kl if settings.kl_weight else policy
        return TokenLoss(loss, policy=policy, ratio=ratio, clipped=clipped, kl=kl)
