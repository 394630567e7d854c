"""What an algorithm is: how it collects a step's rollouts, how it credits their tokens, and each token's loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from tokenglass.rl import batch as batches
from tokenglass.rl.advantages import Gae
from tokenglass.rl.batch import RolloutBatch
from tokenglass.rl.critics.values import Values
from tokenglass.rl.episodes import Episode
from tokenglass.rl.group import Group, Policy, Problem, Source
from tokenglass.rl.learner import Learner
from tokenglass.rl.rollouts import draw_groups, make_rollout
from tokenglass.rl.scoring import Completions, score
from tokenglass.rl.settings import MethodSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Progress, Task

S = TypeVar("S", bound=MethodSettings)


@dataclass(frozen=True)
class RolloutSettings:
    """How one step draws its rollouts."""

    group_size: int
    max_new_tokens: int
    temperature: float = 1.0
    seed: int = 0
    critic_samples: int = 0


@dataclass(frozen=True)
class Collected:
    groups: list[Group]
    completions: Completions
    batch: RolloutBatch
    # Its `old_logp` will be the training pass's: a sampler's round a little otherwise, and a given reply has none.
    is_from_the_sampler: bool = True
    features: Tensor | None = None  # [rollouts, tokens, hidden], for a critic to learn from


def as_given(learner: Learner, problems: Sequence[Problem], replies: Sequence[Sequence[Episode]]) -> Collected:
    """For each problem equally many replies, which are read at temperature 1 and have no reward."""
    model = learner.network.model
    longest = max(len(episode.ids) for episodes in replies for episode in episodes)
    groups = []
    for problem, episodes in zip(problems, replies, strict=True):
        rollouts = (
            replace(
                make_rollout(model, problem.prompt, each.ids, np.zeros(len(each.ids))), trained=np.array(each.trained)
            )
            for each in episodes
        )
        groups.append(Group(tuple(rollouts), longest, problem.answer, Source(problem, Policy(learner.start, 1.0), 0)))
    batch = batches.joined([batches.of_group(group, [None] * len(group.rollouts)) for group in groups])
    return Collected(groups, Completions.of_groups(groups), batch)


@dataclass(frozen=True)
class Credit:
    """Fixed for a batch. The loss is the sum over all tokens of `weight` times the token's loss.

    An advantage of 0 says that there is nothing to learn: without a KL penalty, such a rollout is not even read.
    """

    advantage: Tensor  # [rollouts, tokens]
    weight: Tensor  # [rollouts, tokens]: the normaliser; 0 outside the loss mask
    gae: Gae | None = None


@dataclass(frozen=True)
class Tokens:
    """What the loss of some rollouts' tokens depends on. All are [rollouts, tokens], and 0 outside the loss mask."""

    logp: Tensor  # under the policy as it is now: the only one with a gradient
    old_logp: Tensor
    ref_logp: Tensor
    advantage: Tensor
    loss_mask: Tensor
    teacher_kl: Tensor | None = None  # KL(policy ‖ teacher) over the vocabulary; it has a gradient too

    @staticmethod
    def of(logp: Tensor, batch: RolloutBatch, credit: Credit, rows: Sequence[int] | slice = slice(None)) -> "Tokens":
        mask = batch.loss_mask[rows]
        old_logp = batch.old_logp[rows] * mask
        teacher_kl = None if batch.teacher_kl is None else batch.teacher_kl[rows] * mask
        return Tokens(logp * mask, old_logp, batch.ref_logp[rows] * mask, credit.advantage[rows], mask, teacher_kl)


@dataclass(frozen=True)
class TokenLoss:
    """[rollouts, tokens]. Only `loss` is trained on; the others are for showing."""

    loss: Tensor
    policy: Tensor | None = None  # its part without the KL penalty
    ratio: Tensor | None = None
    clipped: Tensor | None = None
    kl: Tensor | None = None


@dataclass(frozen=True)
class Terms:
    """A whole batch's loss, with all that it is made of."""

    loss: Tensor
    advantage: Tensor
    ratio: Tensor
    clipped: Tensor
    kl: Tensor
    policy: Tensor
    weight: Tensor
    gae: Gae | None = None


class Algorithm(ABC, Generic[S]):
    title: ClassVar[str]
    settings_type: ClassVar[type[MethodSettings]]
    learns_from: ClassVar[str] = "rewards"  # or "demonstrations", "pairs" or "teacher"
    defaults: ClassVar[Json] = {}  # its own, for fields of the request

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def method(self) -> str:
        """Its name in a run, with the settings that make it a known variant."""
        return self.title

    @property
    def needs(self) -> str:
        """Of a problem, to train on it: see `rl/problems/material.py`."""
        return "reward"

    def check(self, sampling: RolloutSettings) -> None:
        """Refuses settings that it cannot train with, before any work."""
        if any(reward is not None for reward in self.settings.rewards or []):
            raise Refusal("edited rewards belong to one group, and training samples new ones.", field="rewards")

    def sample(self, learner: Learner, problems: Sequence[Problem], sampling: RolloutSettings) -> Task[list[Group]]:
        """A group for each problem from the policy, with its rewards."""
        policy = Policy(learner.start, sampling.temperature)
        sources = [Source(problem, policy, sampling.seed) for problem in problems]
        with learner.active():
            groups = yield from draw_groups(learner.network, sources, sampling.group_size, sampling.max_new_tokens)
        yield Progress("Scoring")
        return [group.rewarded(self.settings.parts) for group in groups]

    def collect(self, learner: Learner, problems: Sequence[Problem], sampling: RolloutSettings) -> Task[Collected]:
        """Samples the groups, and reads them with the reference."""
        groups = yield from self.sample(learner, problems, sampling)
        completions = Completions.of_groups(groups)
        batch = batches.joined([batches.of_group(group, group.rewards(self.settings)) for group in groups])
        with learner.anchored():
            reference = score(learner.network, completions)
        return Collected(groups, completions, replace(batch, ref_logp=reference.logp))

    def values(self, group: Group, batch: RolloutBatch) -> Values | None:
        """A critic's, for an algorithm that has one."""
        return None

    @abstractmethod
    def credit(self, batch: RolloutBatch) -> Credit: ...

    @abstractmethod
    def token_loss(self, tokens: Tokens) -> TokenLoss: ...

    def measures(self, batch: RolloutBatch) -> dict[str, float]:
        """Curves of its own, by name."""
        return {}

    def after_step(self, learner: Learner, collected: Collected, credit: Credit) -> None:
        """For whatever learns beside the policy."""
        return

    def terms(self, logp: Tensor, batch: RolloutBatch, credit: Credit | None = None) -> Terms:
        credit = credit or self.credit(batch)
        each = self.token_loss(Tokens.of(logp, batch, credit))
        zeros = torch.zeros_like(credit.weight)
        return Terms(
            loss=(credit.weight * each.loss).sum(),
            advantage=credit.advantage,
            ratio=zeros + 1 if each.ratio is None else each.ratio,
            clipped=zeros.bool() if each.clipped is None else each.clipped,
            kl=zeros if each.kl is None else each.kl,
            policy=each.loss if each.policy is None else each.policy,
            weight=credit.weight,
            gae=credit.gae,
        )

    def pushes(self, logp: Tensor, batch: RolloutBatch) -> tuple[Terms, Tensor]:
        """The terms, and -dLoss/dlogp for each token."""
        with torch.enable_grad():
            logp = logp.detach().requires_grad_()
            terms = self.terms(logp, batch)
            return terms, 0.0 - torch.autograd.grad(terms.loss, logp)[0]  # 0.0 - x never gives a negative zero
