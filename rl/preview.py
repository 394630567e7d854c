"""The instant preview: one idealised step, in which each sampled token's logit is a parameter of its own."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.rl.algorithms import ALGORITHMS, name_of
from tokenglass.rl.algorithms.base import Algorithm, Terms
from tokenglass.rl.batch import RolloutBatch, of_group
from tokenglass.rl.critics.values import Values
from tokenglass.rl.group import Group, padded
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import AnySettings, PpoSettings
from tokenglass.runtime.base.errors import Refusal


@dataclass(frozen=True)
class Preview:
    group: Group
    settings: AnySettings
    batch: RolloutBatch
    critic: Values | None
    terms: Terms
    push: Tensor
    prob_before: Tensor
    prob_after: Tensor

    def columns(self) -> dict[str, Tensor]:
        """Every number that a token has, by its name in the API."""
        terms = self.terms
        columns = {"advantage": terms.advantage, "ratio": terms.ratio, "clipped": terms.clipped, "kl": terms.kl}
        columns |= {"push": self.push, "prob_before": self.prob_before, "prob_after": self.prob_after}
        if terms.gae and self.critic:
            gae = terms.gae
            critic = self.critic
            columns |= {"value": gae.value, "delta": gae.delta, "return": gae.returns}
            optional = {"advantage_unwhitened": gae.unwhitened, "value_error": critic.error, "value_held": critic.held}
            columns |= {name: column for name, column in optional.items() if column is not None}
        return {name: column.detach() for name, column in columns.items()}

    @property
    def is_unscored(self) -> bool:
        """Whether its rewards are only the zeros that stand in for none."""
        is_given = self.batch.rewards.any() or any(rollout.reward is not None for rollout in self.group.rollouts)
        return not (is_given or parts.can_score(self.group.expected(self.settings), self.settings.parts))

    def no_signal(self) -> str | None:
        """Why the rewards do not tell the rollouts apart, and what is pushed all the same."""
        rewards = self.batch.rewards[self.batch.scored]
        if (rewards != rewards[0]).any():
            return None
        if self.is_unscored:
            return "Nothing is scored, so all show 0: the rule needs an expected answer. Give one, or edit a reward."
        if len(rewards) == 1:
            fact = f"Only one rollout has a reward, {rewards[0]:g}"
        else:
            which = "Every rollout" if self.batch.scored.all() else "Every rollout with a reward"
            fact = f"{which} has the same reward, {rewards[0]:g}"
        if self.terms.gae is not None and self.terms.advantage.any():
            return f"{fact}. PPO still has advantages, because {self._source_of_advantage(rewards[0])}."
        advice = "Try a larger group, another temperature, answer or rule, or edit a reward."
        return f"{fact}, so comparing them gives no signal. {advice}"

    def _source_of_advantage(self, reward: Tensor) -> str:
        assert isinstance(self.settings, PpoSettings)
        if (self.batch.values[self.batch.scored_tokens] != reward).any():
            if not self.settings.critic:
                return "with no critic it compares each reward with 0"
            return "it compares a reward with what the critic expected, and not with the other rollouts"
        if self.settings.kl_weight and self.terms.kl.any():
            return "the KL penalty is part of each token's reward"
        return "γ discounts a reward that comes later"

    def notes(self) -> list[str]:
        """What a newcomer would otherwise take for a fault."""
        notes = []
        mask = self.batch.mask
        if (self.terms.ratio[mask] == 1).all():
            notes.append(
                "The model has not changed since it wrote these rollouts, so every ratio is 1 and nothing is clipped. "
                "Try some drift."
            )
            if abs(self.terms.loss) < 1e-9 and self.push.any():
                notes.append("The loss is 0 because the advantages cancel in its sum, but each token is still pushed.")
        if isinstance(self.settings, PpoSettings) and self.settings.kl and not self.terms.kl.any():
            notes.append("The KL is 0, since the base model wrote these rollouts. Try some reference drift.")
        if self.critic and self.group.critic_note:
            notes.append(self.group.critic_note)
        return notes


def logit(logp: Tensor) -> Tensor:
    """log(p / (1 - p)), which is infinite at p = 1 but never NaN."""
    return logp - torch.log(-torch.expm1(logp))


def _shifted(logp: Tensor, amount: float) -> Tensor:
    return functional.logsigmoid(logit(logp) + amount) if amount else logp


def batch_of(group: Group, algorithm: Algorithm[Any]) -> tuple[RolloutBatch, Values | None]:
    """One group, with the visitor's edits to its rewards and values."""
    batch = of_group(group, group.rewards(algorithm.settings))
    critic = algorithm.values(group, batch)
    return (replace(batch, values=critic.values) if critic else batch), critic


def preview(group: Group, settings: AnySettings) -> Preview:
    parts.check_answer(group.expected(settings), settings.parts)
    algorithm = ALGORITHMS[name_of(settings)](settings)
    batch, critic = batch_of(group, algorithm)
    batch = replace(batch, ref_logp=_shifted(batch.ref_logp, -settings.reference_drift))
    logp = _shifted(padded(rollout.logp for rollout in group.rollouts), settings.drift)
    terms, push = algorithm.pushes(logp, batch)
    if not all(values.isfinite().all() for values in (terms.loss, terms.ratio, terms.kl, push)):
        raise Refusal("it lies so far from old_logp or ref_logp that the ratio or the KL overflows.", field="logp")
    before = logp.exp()
    step = settings.step_size * push * (1 - before)
    after = torch.where(step == 0, before, torch.sigmoid(logit(logp) + step))
    return Preview(group, settings, batch, critic, terms=terms, push=push, prob_before=before, prob_after=after)
