"""From rewards to advantages. Tensors are float64 [rollouts, tokens], zero beyond a rollout's end."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rl.requests import PpoSettings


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


def gae(rewards: Tensor, values: Tensor, kl: Tensor, mask: Tensor, settings: PpoSettings) -> Gae:
    """PPO: generalised advantage estimation. A rollout without a reward is left out of `mask`."""
    token_rewards = -settings.kl_weight * kl * mask
    token_rewards[torch.arange(len(mask)), mask.sum(dim=1) - 1] += rewards * mask[:, 0]
    values = values * mask
    next_values = torch.nn.functional.pad(values[:, 1:], (0, 1))
    delta = token_rewards + settings.gamma * next_values - values

    # A_t = delta_t + gamma lambda A_(t+1), unrolled into one product.
    steps = torch.arange(mask.shape[1], dtype=torch.float64)
    discount = ((settings.gamma * settings.gae_lambda) ** (steps[:, None] - steps).clamp(min=0)).tril()
    advantage = delta @ discount
    whitened = whiten(advantage, mask) if settings.normalize else advantage
    return Gae(token_rewards, values, delta, advantage, advantage + values, whitened)


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    real = values[mask]
    if len(real) < 2:
        return torch.zeros_like(values)
    return (values - real.mean()) / torch.sqrt(real.var() + 1e-8) * mask
