"""What every check is given, and what it can answer."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from tokenglass.rl.conversations import written
from tokenglass.rl.logs.digest import Digest, Weights, digest
from tokenglass.rl.logs.falls import Fall, clearest_fall
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.series import Series, series
from tokenglass.rl.logs.settings import SettingNames, names_in
from tokenglass.rl.logs.statements import Finding
from tokenglass.rl.logs.trends import LEAST_STEPS, Change, by_thirds, finite, third_of
from tokenglass.rl.logs.wording import span

SAMPLED_REPLIES = 1500  # for what must read the text itself
LEAST_REPLIES = 8  # to speak of what is usual among them


@dataclass(frozen=True)
class Fault(Finding):
    brief: str = ""  # a clause that stands for it in the message of its cause


class Lack(Enum):
    """Why a check could not be made."""

    REPLIES = auto()
    ANSWERS = auto()
    ADVANTAGES = auto()
    WEIGHTS = auto()  # the trainer had others
    FORMULA = auto()  # of the advantages
    REWARD = auto()
    PARTS = auto()
    LENGTH = auto()
    STEPS = auto()
    KL = auto()
    ENTROPY = auto()
    EVALUATION = auto()
    SAMPLER = auto()
    NO_NEED = auto()  # the fault cannot arise in such a run


Answers = Iterator[Fault | Lack]  # nothing, if all is well


@dataclass(frozen=True)
class Case:
    log: Log
    weights: Weights

    @cached_property
    def summed(self) -> Digest:
        """Only for a log with rollouts."""
        return digest(self.log, self.weights)

    @cached_property
    def series(self) -> Series:
        return series(self.log, self.weights)

    @cached_property
    def names(self) -> SettingNames:
        return names_in(self.log.format)

    @cached_property
    def curves(self) -> Mapping[str, Metric]:
        """The finite values of each known curve that has any."""
        return {name: kept for name, curve in self.series.known.items() if len((kept := finite(curve)).steps)}

    @cached_property
    def check_curves(self) -> Mapping[str, Metric]:
        """Parts that are only watched, as their names say."""
        return {name: finite(curve) for name, curve in self.series.parts.items() if re.match(r"(?i)check[._/ ]", name)}

    @cached_property
    def reward(self) -> Metric:
        """Since the last change of the reward or the problems: the steps before it are on another scale."""
        curve = self.curves.get("reward", Metric(np.zeros(0, dtype=int), np.zeros(0)))
        stages = self.log.run.stages if self.log.run else []
        tasks = [(stage.reward, stage.problems_key) for stage in stages]
        changes = [stages[at].first_step for at in range(1, len(stages)) if tasks[at] != tasks[at - 1]]
        kept = curve.steps >= max(changes, default=curve.steps.min(initial=0))
        return Metric(curve.steps[kept], curve.values[kept])

    @cached_property
    def trend(self) -> Change | None:
        return by_thirds(self.reward.values) if len(self.reward.values) >= LEAST_STEPS else None

    @cached_property
    def fall(self) -> Fall | None:
        return clearest_fall(self.reward.values)

    @cached_property
    def has_rewards(self) -> bool:
        """Of single rollouts."""
        return self.log.has_rollouts and bool(np.isfinite(self.summed.reward).any())

    @cached_property
    def reward_range(self) -> float:
        """From the lowest reward to the highest, or what the curves suggest of that."""
        if self.has_rewards:
            return float(np.ptp(self.summed.reward[np.isfinite(self.summed.reward)]))
        spread = 2 * self.curves["spread"].values.mean() if "spread" in self.curves else 0.0
        return float(max(np.ptp(self.reward.values), abs(self.reward.values.mean()), spread))

    @property
    def has_texts(self) -> bool:
        return self.log.has_rollouts and self.log.has_texts

    @property
    def has_a_critic(self) -> bool:
        if self.log.run:
            return any(stage.recipe.get("algorithm") == "ppo" for stage in self.log.run.stages)
        return "critic/vf_loss" in self.log.metrics

    @property
    def length_unit(self) -> str:
        """Of the length's curve."""
        return "tokens" if self.series.known["length"].source else self.log.length_unit

    @cached_property
    def is_empty(self) -> np.ndarray:
        """Of each rollout. Our own lengths count the end token."""
        log = self.log
        return (log.replies.str.strip() == "").to_numpy() if log.run and log.has_texts else log.length == 0

    @cached_property
    def scored(self) -> np.ndarray:
        """How many rollouts of each group have a reward."""
        return np.bincount(self.log.group, ~np.isnan(self.summed.reward), len(self.log.sizes))

    @cached_property
    def thirds(self) -> tuple[np.ndarray, np.ndarray]:
        """Which groups are in the first third of the steps, and which in the last."""
        size = third_of(len(self.log.steps))
        return self.log.step_place < size, self.log.step_place >= len(self.log.steps) - size

    def sampled(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:SAMPLED_REPLIES])
        return rows, [written(cell) for cell in self.log.replies.iloc[rows].tolist()]

    def where(self, groups: np.ndarray) -> str:
        return f", in {span(self.log.group_step[groups])}" if len(self.log.steps) > 1 and len(groups) else ""

    def in_groups(
        self, kind: str, message: str, advice: str, groups: np.ndarray, *curves: str, brief: str = ""
    ) -> Fault:
        return self._found(kind, message, advice, groups, self.log.group_step[groups], curves, brief)

    def in_steps(self, kind: str, message: str, advice: str, steps: np.ndarray, *curves: str, brief: str = "") -> Fault:
        groups = np.flatnonzero(np.isin(self.log.group_step, steps))
        return self._found(kind, message, advice, groups, steps, curves, brief)

    def _found(
        self,
        kind: str,
        message: str,
        advice: str,
        groups: np.ndarray,
        steps: np.ndarray,
        curves: tuple[str, ...],
        brief: str,
    ) -> Fault:
        first, last = (int(steps.min()), int(steps.max())) if len(steps) else (None, None)
        drawn = tuple(name for name in curves if name in self.series.known or name.startswith("part:"))
        return Fault(kind, message, advice, groups, first, last, drawn, brief)
