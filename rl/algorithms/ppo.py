"""PPO (Schulman and others, 2017; arXiv:1707.06347): a token is credited by what a critic expected before it."""

from collections.abc import Sequence
from dataclasses import replace

from tokenglass.rl import batch as batches
from tokenglass.rl.advantages import gae
from tokenglass.rl.algorithms.base import Algorithm, Collected, Credit, RolloutSettings, TokenLoss, Tokens
from tokenglass.rl.batch import RolloutBatch
from tokenglass.rl.critics import monte_carlo, value_head
from tokenglass.rl.critics.values import Values, values_for
from tokenglass.rl.group import Group, Problem
from tokenglass.rl.learner import Learner
from tokenglass.rl.objectives import clipped_term, mean_of_tokens
from tokenglass.rl.scoring import score
from tokenglass.rl.settings import PpoSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task


class Ppo(Algorithm[PpoSettings]):
    title = "PPO"
    settings_type = PpoSettings

    @property
    def method(self) -> str:
        return self.title + ("" if self.settings.kl_weight else " without KL")

    def check(self, sampling: RolloutSettings) -> None:
        super().check(sampling)
        if self.settings.values:
            raise Refusal("edited values belong to one group, and training samples new ones.", field="values")
        usable = ["auto", "value_head", "baseline"]
        if sampling.critic_samples:
            usable.append("monte_carlo")
        if self.settings.critic_kind not in usable:
            raise Refusal(
                "training takes value_head, baseline, or monte_carlo with critic_samples.",
                field="critic_kind",
                on_page="training takes the value head, the group baseline, or Monte Carlo with some samples.",
            )

    def collect(self, learner: Learner, problems: Sequence[Problem], sampling: RolloutSettings) -> Task[Collected]:
        """Adds a value before each token."""
        collected = yield from super().collect(learner, problems, sampling)
        valued = []
        with learner.active():
            before = score(learner.network, collected.completions)
            for group, features in zip(collected.groups, before.features.chunk(len(problems)), strict=True):
                group = replace(group, rollouts=value_head.annotate(group.rollouts, learner.value_head, features))
                if sampling.critic_samples and group.source:
                    ids = [rollout.ids for rollout in group.rollouts]
                    forks = yield from monte_carlo.fork(
                        learner.network, group.source, ids, sampling.critic_samples, group.max_new_tokens
                    )
                    group = replace(group, forks=forks)
                of_group = batches.of_group(group, group.rewards(self.settings))
                valued.append(replace(of_group, values=self.values(group, of_group).values))
        batch = replace(collected.batch, values=batches.joined(valued).values, old_logp=before.logp)
        return replace(collected, batch=batch, is_from_the_sampler=False, features=before.features)

    def values(self, group: Group, batch: RolloutBatch) -> Values:
        return values_for(group, batch.rewards, batch.scored, self.settings)

    def credit(self, batch: RolloutBatch) -> Credit:
        """The KL enters through the rewards, and so through the advantages."""
        kl = batch.old_logp - batch.ref_logp
        estimate = gae(batch.rewards, batch.values, kl, batch.scored_tokens, self.settings)
        return Credit(estimate.advantage, mean_of_tokens(batch.loss_mask, batch.max_new_tokens), estimate)

    def token_loss(self, tokens: Tokens) -> TokenLoss:
        ratio = (tokens.logp - tokens.old_logp).exp()
        loss, clipped = clipped_term(ratio, tokens.advantage, tokens.logp, self.settings.bounds)
        return TokenLoss(loss, ratio=ratio, clipped=clipped, kl=tokens.old_logp - tokens.ref_logp)

    def after_step(self, learner: Learner, collected: Collected, credit: Credit) -> None:
        mask = collected.batch.scored_tokens
        if credit.gae and collected.features is not None and mask.any():
            learner.value_head = value_head.fit(learner.value_head, collected.features[mask], credit.gae.returns[mask])
