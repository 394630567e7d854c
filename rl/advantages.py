"""From rewards to advantages. Tensors are float64 [rollouts, tokens], zero beyond a rollout's end."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.rl.settings import PpoSettings


def group_advantages(rewards: Tensor, scored: Tensor, normalize: bool) -> Tensor:
    """GRPO: how much better each rollout did than its group. Here tensors are [groups, rollouts].

    A rollout without a reward takes no part in the mean and the spread, and has no advantage.
    """
    count = scored.sum(dim=1, keepdim=True)
    first = rewards.gather(1, scored.int().argmax(dim=1, keepdim=True))
    shifted = (rewards - first) * scored  # so that equal rewards give exact zeros, whatever the mean rounds to
    centred = (shifted - shifted.sum(dim=1, keepdim=True) / count.clamp(min=1)) * scored + 0.0
    spread = (centred.square().sum(dim=1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    return centred / (spread + 1e-4) if normalize else centred


@dataclass(frozen=True)
class Gae:
    reward: Tensor  # for each token: the KL penalty, and the rollout's reward on its last
    value: Tensor
    delta: Tensor
    unwhitened: Tensor
    returns: Tensor
    advantage: Tensor


def gae(rewards: Tensor, values: Tensor, kl: Tensor, loss_mask: Tensor, settings: PpoSettings) -> Gae:
    """Generalised advantage estimation (Schulman and others, 2016; arXiv:1506.02438), over the trained tokens alone.

    With the loss mask [1, 1, 0, 0, 1, 0], the reward lands on token 4, and token 1 is followed by token 4. A rollout
    without a reward is left out of `loss_mask`.
    """
    # Each row's trained tokens move to its front, so that the holes close.
    order = (~loss_mask).int().argsort(dim=1, stable=True)
    mask = loss_mask.gather(1, order)
    values = values.gather(1, order) * mask
    is_last = mask & ~functional.pad(mask[:, 1:], (0, 1))
    token_rewards = rewards[:, None] * is_last - settings.kl_weight * kl.gather(1, order) * mask
    next_values = functional.pad(values[:, 1:], (0, 1))
    delta = token_rewards + settings.gamma * next_values - values
    # A_t = delta_t + gamma lambda A_(t+1), unrolled into one product.
    steps = torch.arange(mask.shape[1], dtype=torch.float64)
    discount = ((settings.gamma * settings.gae_lambda) ** (steps[:, None] - steps).clamp(min=0)).tril()
    advantage = delta @ discount
    whitened = whiten(advantage, mask) if settings.normalize else advantage
    columns = (token_rewards, values, delta, advantage, advantage + values, whitened)
    return Gae(*(torch.zeros_like(column).scatter(1, order, column) for column in columns))


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    real = values[mask]
    if len(real) < 2:
        return torch.zeros_like(values)
    return (values - real.mean()) / torch.sqrt(real.var() + 1e-8) * mask
