"""Ridge regression from sums, so that no row has to be kept."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tokenglass.runtime.models.network import to_numpy

_LEAST_DEVIATION = 1e-6  # of the largest. An input that varies less is constant but for rounding.


@dataclass(frozen=True)
class Linear:
    """A map of standardised inputs. On those, half precision is enough for its weights."""

    mean: np.ndarray  # [inputs]
    deviation: np.ndarray  # [inputs]
    weight: np.ndarray  # [inputs, outputs], in float16
    intercept: np.ndarray  # [outputs]

    def __call__(self, inputs: Tensor) -> Tensor:
        parts = (self.mean, self.deviation, self.weight, self.intercept)
        mean, deviation, weight, intercept = (torch.from_numpy(part).to(inputs.device).float() for part in parts)
        return ((inputs.float() - mean) / deviation) @ weight + intercept


class NormalEquations:
    """The sums are taken around the first rows' means. In float32, a large mean would drown the variance."""

    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        """From the first rows: [rows, inputs] and [rows, outputs], in float32."""
        self._input_shift = inputs.mean(dim=0)
        self._target_shift = targets.mean(dim=0)
        self._rows = 0
        self._input_sum = torch.zeros_like(self._input_shift)
        self._target_sum = torch.zeros_like(self._target_shift)
        self._gram = inputs.new_zeros(inputs.shape[1], inputs.shape[1])
        self._cross = inputs.new_zeros(inputs.shape[1], targets.shape[1])
        self.add(inputs, targets)

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        inputs = inputs - self._input_shift
        targets = targets - self._target_shift
        self._rows += len(inputs)
        self._input_sum += inputs.sum(dim=0)
        self._target_sum += targets.sum(dim=0)
        self._gram.addmm_(inputs.T, inputs)
        self._cross.addmm_(inputs.T, targets)

    def solve(self, penalty: float) -> Linear:
        """The least mean squared error plus `penalty` times the squared weights. The intercept is free."""
        input_mean = self._input_sum.double() / self._rows
        target_mean = self._target_sum.double() / self._rows
        covariance = self._gram.double() / self._rows - torch.outer(input_mean, input_mean)
        cross = self._cross.double() / self._rows - torch.outer(input_mean, target_mean)
        deviation = covariance.diagonal().clamp(min=0).sqrt()
        deviation = torch.where(deviation > _LEAST_DEVIATION * deviation.max(), deviation, 1)
        correlation = covariance / torch.outer(deviation, deviation)
        correlation.diagonal().add_(penalty)
        weight = torch.linalg.solve(correlation, cross / deviation[:, None])
        return Linear(
            mean=to_numpy(input_mean + self._input_shift),
            deviation=to_numpy(deviation),
            weight=weight.half().contiguous().cpu().numpy(),
            intercept=to_numpy(target_mean + self._target_shift),
        )
