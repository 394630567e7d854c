"""Kept with an adapter, so that training goes on exactly as if it had never stopped."""

from dataclasses import dataclass, field

import numpy as np

from tokenglass.runtime.adapters.lora import Lora


@dataclass(frozen=True)
class StepSummary:
    step: int
    reward: float | None  # these three are None where the method does not measure them
    kl: float | None
    entropy: float | None
    length: float
    clip_fraction: float
    loss: float
    samples: tuple[tuple[str, float | None], ...]  # text and reward


@dataclass(frozen=True)
class TrainingState:
    moments: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)  # Adam's
    value_head: np.ndarray | None = None
    history: tuple[StepSummary, ...] = ()
    log_id: str | None = None  # of the run so far, if it was on a set
    reference: Lora | None = None  # the LoRA that DPO began with, or RL after another method
