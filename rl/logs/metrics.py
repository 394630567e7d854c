"""Numbers that a trainer logs once in a step, and what each trainer calls those that we know."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Metric:
    steps: np.ndarray  # ascending; only those at which it was logged
    values: np.ndarray  # NaN or infinity only where the trainer logged that


@dataclass(frozen=True)
class Known:
    title: str
    names: str  # the trainers' names for it, the most telling first
    is_share: bool = False


KNOWN = {
    "reward": Known("Reward", "reward critic/score/mean critic/rewards/mean env/all/reward/total"),
    "evaluation": Known("Evaluation reward", "eval_reward test/env/all/reward/total"),
    "spread": Known("Spread within groups", "reward_std"),
    "length": Known("Length", "completions/mean_length completion_length response_length/mean"),
    "cut_off": Known("Cut off", "completions/clipped_ratio response_length/clip_ratio", is_share=True),
    "level": Known("Groups with equal rewards", "frac_reward_zero_std", is_share=True),
    "entropy": Known("Entropy", "entropy actor/entropy"),
    "kl": Known("KL from the reference", "kl actor/kl_loss actor/reward_kl_penalty"),
    "grad_norm": Known("Gradient norm", "grad_norm actor/grad_norm"),
    "clipped": Known("Clip fraction", "clip_ratio/region_mean actor/pg_clipfrac", is_share=True),
    "learning_rate": Known("Learning rate", "learning_rate actor/lr optim/lr"),
    "loss": Known("Loss", "loss actor/pg_loss"),
    "sampler_weight": Known("Mean importance weight", "sampling/importance_sampling_ratio/mean"),
    "sampler_ess": Known("Effective sample size", "rollout_corr/rollout_is_eff_sample_size", is_share=True),
    "sampler_kl": Known("KL from the sampler", "rollout_corr/kl"),
}
_PART = re.compile(r"rewards/(.+?)(?:/mean)?(?<!/std)")


def known_among(names: Iterable[str]) -> dict[str, str]:
    """The trainer's name for each key of `KNOWN` that it logged."""
    logged = set(names)
    found = {ours: [name for name in known.names.split() if name in logged] for ours, known in KNOWN.items()}
    return {ours: theirs[0] for ours, theirs in found.items() if theirs}


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """The trainer's name for the mean of each part of the reward."""
    return {part[1]: name for name in names if (part := _PART.fullmatch(name))}
