"""The rollouts of one training step as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.rl.group import Group, padded


@dataclass(frozen=True)
class RolloutBatch:
    """What stays fixed while the policy moves, in float64 on the CPU."""

    rewards: Tensor  # [rollouts]; 0 where there is none
    scored: Tensor  # [rollouts]: whether a rollout has a reward
    old_logp: Tensor  # [rollouts, tokens], as are the next four: under the policy that sampled
    ref_logp: Tensor  # under the reference, which in distillation is the teacher
    values: Tensor  # the critic's, before each token
    mask: Tensor  # true up to each rollout's end
    loss_mask: Tensor  # true where the loss covers a token
    max_new_tokens: int
    groups: int = 1  # of equal size, one after another
    teacher_kl: Tensor | None = None  # [rollouts, tokens], once the policy has read them beside a teacher

    @property
    def scored_tokens(self) -> Tensor:
        return self.loss_mask & self.scored[:, None]

    def listed_rewards(self) -> list[float | None]:
        return [reward if known else None for reward, known in zip(self.rewards.tolist(), self.scored, strict=True)]


def of_group(group: Group, rewards: Sequence[float | None]) -> RolloutBatch:
    """With values of 0."""
    old_logp = padded(rollout.old_logp for rollout in group.rollouts)
    return RolloutBatch(
        rewards=torch.tensor([reward or 0 for reward in rewards], dtype=torch.float64),
        scored=torch.tensor([reward is not None for reward in rewards]),
        old_logp=old_logp,
        ref_logp=padded(rollout.ref_logp for rollout in group.rollouts),
        values=torch.zeros_like(old_logp),
        mask=group.mask,
        loss_mask=group.loss_mask,
        max_new_tokens=group.max_new_tokens,
    )


def joined(batches: Sequence[RolloutBatch]) -> RolloutBatch:
    """Several groups as one batch, over which the loss then runs."""
    longest = max(batch.mask.shape[1] for batch in batches)

    def by_token(name: str) -> Tensor:
        return torch.cat(
            [functional.pad(getattr(batch, name), (0, longest - batch.mask.shape[1])) for batch in batches]
        )

    return RolloutBatch(
        rewards=torch.cat([batch.rewards for batch in batches]),
        scored=torch.cat([batch.scored for batch in batches]),
        old_logp=by_token("old_logp"),
        ref_logp=by_token("ref_logp"),
        values=by_token("values"),
        mask=by_token("mask"),
        loss_mask=by_token("loss_mask"),
        max_new_tokens=batches[0].max_new_tokens,
        groups=len(batches),
    )
