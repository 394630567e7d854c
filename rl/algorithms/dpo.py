"""DPO (Rafailov and others, 2023; arXiv:2305.18290): a pair's replies are pushed apart, less as their margin grows.

Its gradient is that of the log-probabilities, weighed by ±β·sigmoid(-β·margin). So the margins are read first, and the
two replies of a pair need not fit into one pass.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.rl.algorithms.base import (
    Algorithm,
    Collected,
    Credit,
    RolloutSettings,
    Terms,
    TokenLoss,
    Tokens,
    as_given,
)
from tokenglass.rl.batch import RolloutBatch
from tokenglass.rl.episodes import Episode
from tokenglass.rl.group import Group, Problem
from tokenglass.rl.learner import Learner
from tokenglass.rl.scoring import score
from tokenglass.rl.settings import DpoSettings
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Progress, Task


class Dpo(Algorithm[DpoSettings]):
    title = "DPO"
    settings_type = DpoSettings
    learns_from = "pairs"
    defaults: ClassVar[Json] = {"learning_rate": 2e-4}

    @property
    def needs(self) -> str:
        return "reward" if self.settings.pairs == "sampled" else "pair"

    def collect(self, learner: Learner, problems: Sequence[Problem], sampling: RolloutSettings) -> Task[Collected]:
        pairs = [problem.given for problem in problems]
        if self.settings.pairs == "sampled":
            pairs = list(map(_best_and_worst, (yield from self.sample(learner, problems, sampling))))
        yield Progress("Reading the pairs")
        collected = as_given(learner, problems, pairs)
        with learner.active():
            logp = score(learner.network, collected.completions).logp
        with learner.reference().active():
            ref_logp = score(learner.network, collected.completions).logp
        # A group whose rewards are equal gives one reply twice, which is no pair.
        is_pair = torch.tensor([chosen != rejected for chosen, rejected in pairs]).repeat_interleave(2)
        batch = collected.batch
        batch = replace(batch, old_logp=logp, ref_logp=ref_logp, loss_mask=batch.loss_mask & is_pair[:, None])
        return replace(collected, batch=batch, is_from_the_sampler=False)

    def credit(self, batch: RolloutBatch) -> Credit:
        beta = self.settings.dpo_beta
        strength = beta * torch.sigmoid(-beta * _margins(batch.old_logp, batch))
        advantage = torch.stack([strength, -strength], dim=1).view(-1, 1) * batch.loss_mask
        return Credit(advantage, batch.loss_mask / _is_pair(batch).sum().clamp(min=1).double())

    def token_loss(self, tokens: Tokens) -> TokenLoss:
        return TokenLoss(-tokens.advantage * tokens.logp)

    def terms(self, logp: Tensor, batch: RolloutBatch, credit: Credit | None = None) -> Terms:
        """With DPO's own loss, which has the same gradient."""
        losses = -functional.logsigmoid(self.settings.dpo_beta * _margins(logp, batch)) * _is_pair(batch)
        return replace(super().terms(logp, batch, credit), loss=losses.sum() / _is_pair(batch).sum().clamp(min=1))

    def measures(self, batch: RolloutBatch) -> dict[str, float]:
        ratios = _log_ratios(batch.old_logp, batch)[_is_pair(batch)]
        if not len(ratios):
            return {}
        chosen, rejected = ratios.mean(dim=0).tolist()
        return {"chosen log-ratio": chosen, "rejected log-ratio": rejected}


def _is_pair(batch: RolloutBatch) -> Tensor:
    return batch.loss_mask[::2].any(dim=1)


def _log_ratios(logp: Tensor, batch: RolloutBatch) -> Tensor:
    """[pairs, 2]: of the chosen and of the rejected reply, against the reference."""
    return ((logp - batch.ref_logp) * batch.loss_mask).sum(dim=1).view(-1, 2)


def _margins(logp: Tensor, batch: RolloutBatch) -> Tensor:
    chosen, rejected = _log_ratios(logp, batch).T
    return chosen - rejected


def _best_and_worst(group: Group) -> tuple[Episode, ...]:
    scored = [rollout for rollout in group.rollouts if rollout.reward is not None] or group.rollouts[:1]
    rewards = [rollout.reward or 0 for rollout in scored]
    pair = (scored[np.argmax(rewards)], scored[np.argmin(rewards)])
    return tuple(Episode(each.ids, tuple(each.covered)) for each in pair)
