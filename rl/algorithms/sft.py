"""Supervised fine-tuning: every token of a demonstration is pushed up alike."""

from collections.abc import Sequence

from tokenglass.rl.algorithms.base import Algorithm, Collected, Credit, RolloutSettings, TokenLoss, Tokens, as_given
from tokenglass.rl.batch import RolloutBatch
from tokenglass.rl.group import Problem
from tokenglass.rl.learner import Learner
from tokenglass.rl.objectives import mean_of_tokens
from tokenglass.rl.settings import SftSettings
from tokenglass.runtime.base.tasks import Progress, Task


class Sft(Algorithm[SftSettings]):
    title = "SFT"
    settings_type = SftSettings
    learns_from = "demonstrations"

    @property
    def needs(self) -> str:
        return "answer" if self.settings.on_answers else "demonstration"

    def collect(self, learner: Learner, problems: Sequence[Problem], sampling: RolloutSettings) -> Task[Collected]:
        yield Progress("Reading the demonstrations")
        return as_given(learner, problems, [problem.given for problem in problems])

    def credit(self, batch: RolloutBatch) -> Credit:
        return Credit(batch.loss_mask.double(), mean_of_tokens(batch.loss_mask, batch.max_new_tokens))

    def token_loss(self, tokens: Tokens) -> TokenLoss:
        return TokenLoss(-tokens.logp)
