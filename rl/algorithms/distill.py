"""On-policy distillation (Agarwal and others, 2023; arXiv:2306.13649).

The student writes, and at each of its tokens its whole distribution is pulled toward the teacher's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from tokenglass.rl import batch as batches
from tokenglass.rl.algorithms.base import Algorithm, Collected, Credit, RolloutSettings, Terms, TokenLoss, Tokens
from tokenglass.rl.batch import RolloutBatch
from tokenglass.rl.group import Problem
from tokenglass.rl.learner import Learner
from tokenglass.rl.objectives import mean_of_tokens
from tokenglass.rl.scoring import Completions, distributions
from tokenglass.rl.settings import DistillSettings
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Progress, Task


class Distill(Algorithm[DistillSettings]):
    title = "Distillation"
    settings_type = DistillSettings
    learns_from = "teacher"
    defaults: ClassVar[Json] = {"group_size": 2, "learning_rate": 1e-3}

    @property
    def needs(self) -> str:
        return "prompt"

    def collect(self, learner: Learner, problems: Sequence[Problem], sampling: RolloutSettings) -> Task[Collected]:
        teacher = learner.teacher
        assert teacher is not None
        groups = yield from self.sample(learner, problems, sampling)
        yield Progress("Asking the teacher")
        completions = Completions.of_groups(groups)
        with teacher.active():
            taught, teacher_logp = distributions(teacher.network, completions)
        batch = batches.joined([batches.of_group(group, [row.reward for row in group.rollouts]) for group in groups])
        return Collected(groups, replace(completions, teacher=taught), replace(batch, ref_logp=teacher_logp))

    def credit(self, batch: RolloutBatch) -> Credit:
        return Credit(batch.loss_mask.double(), mean_of_tokens(batch.loss_mask, batch.max_new_tokens))

    def token_loss(self, tokens: Tokens) -> TokenLoss:
        assert tokens.teacher_kl is not None
        return TokenLoss(tokens.teacher_kl)

    def pushes(self, logp: Tensor, batch: RolloutBatch) -> tuple[Terms, Tensor]:
        """The loss is on all of the vocabulary. This is its gradient on the logit of each token that was written."""
        terms = self.terms(logp, batch)
        assert batch.teacher_kl is not None
        return terms, terms.weight * torch.exp(logp) * (batch.ref_logp - logp + batch.teacher_kl)
