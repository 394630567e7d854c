"""From rewards to advantages. Tensors are float64 [rollouts, tokens], zero beyond a rollout's end."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rl.requests import PpoSettings


def group_advantages(rewards: Tensor, normalize: bool) -> Tensor:
    """GRPO: how much better each rollout did than its group."""
    shifted = rewards - rewards[0]  # so that equal rewards give exact zeros, whatever the mean rounds to
    centred = shifted - shifted.mean()
    return centred / (shifted.std() + 1e-4) if normalize else centred


@dataclass(frozen=True)
class Gae:
    reward: Tensor  # for each token: the KL penalty, and the rollout's reward on its last
    value: Tensor
    delta: Tensor
    unwhitened: Tensor
    returns: Tensor
    advantage: Tensor


def gae(rewards: Tensor, values: Tensor, kl: Tensor, mask: Tensor, settings: PpoSettings) -> Gae:
    """PPO: generalised advantage estimation."""
    token_rewards = -settings.kl_weight * kl * mask
    token_rewards[torch.arange(len(mask)), mask.sum(dim=1) - 1] += rewards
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
    return (values - real.mean()) / torch.sqrt(real.var() + 1e-8) * mask
