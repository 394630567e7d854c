"""PPO's learned critic: a linear head on the last hidden state. Its gradient does not reach the policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.rl.group import Rollout

# With unit-length features and a bias the curvature is at most 2, so this rate always converges.
_RATE = 0.5
_STEPS = 20


def annotate(rollouts: Sequence[Rollout], head: np.ndarray | None, features: Tensor) -> tuple[Rollout, ...]:
    """The rollouts with the head's values. `head` is the weights and then the bias; an untrained one predicts 0."""
    values = np.zeros(features.shape[:-1]) if head is None else (_with_bias(features) @ torch.tensor(head)).numpy()
    return tuple(
        replace(rollout, values=rollout.values | {"value_head": row[: len(rollout.tokens)]})
        for rollout, row in zip(rollouts, values, strict=True)
    )


def fit(head: np.ndarray | None, features: Tensor, returns: Tensor) -> np.ndarray:
    """Gradient descent on the squared error, from where the head stands."""
    inputs = _with_bias(features)
    weights = inputs.new_zeros(inputs.shape[1]) if head is None else torch.tensor(head)
    for _ in range(_STEPS):
        weights -= _RATE * inputs.T @ (inputs @ weights - returns.float()) / len(inputs)
    return weights.numpy()


def _with_bias(features: Tensor) -> Tensor:
    return functional.pad(features, (0, 1), value=1.0)
