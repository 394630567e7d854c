"""One real update on one group, with its measured effect on every token."""

from dataclasses import dataclass, replace

import numpy as np

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.algorithms.base import Collected
from tokenglass.rl.group import Group, Source
from tokenglass.rl.learner import Learner
from tokenglass.rl.preview import batch_of
from tokenglass.rl.requests import UpdateRequest
from tokenglass.rl.scoring import Completions, score, working_bytes
from tokenglass.rl.settings import AnySettings
from tokenglass.rl.training import loop
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network


@dataclass(frozen=True)
class Epoch:
    """How things stand after an epoch's step, which is what the next epoch starts from."""

    loss: float
    ratio: np.ndarray
    clipped: np.ndarray
    clip_fraction: float


@dataclass(frozen=True)
class Update:
    """Arrays are [rollouts, longest]."""

    completions: tuple[tuple[int, ...], ...]
    mask: np.ndarray
    push: np.ndarray  # at the start of the first epoch
    measured: np.ndarray  # the change in log-probability over all epochs
    epochs: tuple[Epoch, ...]
    stepped: bool  # false where there was nothing to learn, or the learning rate was 0
    rewards: tuple[float | None, ...]
    settings: AnySettings
    request: UpdateRequest


@dataclass(frozen=True)
class UpdateJob:
    model: str
    group: Group
    source: Source
    settings: AnySettings
    request: UpdateRequest

    def workload(self, model: Model) -> Workload:
        prompt = len(self.source.problem.prompt)
        length = max(len(rollout.tokens) for rollout in self.group.rollouts)
        tokens = len(self.group.rollouts) * (prompt + length)
        epochs = self.request.epochs
        peak = working_bytes(model, prompt, length)
        return Workload((2 + 8 * epochs) * (1 + tokens // 1024), (2 + 4 * epochs) * tokens, peak)

    def run(self, network: Network) -> Task[tuple[Adapter, Update]]:
        algorithm = ALGORITHMS[self.request.algorithm](self.settings)
        learner = Learner(network, self.source.policy.adapter, self.request.learning_rate, seed=self.source.seed)
        ids = tuple(rollout.ids for rollout in self.group.rollouts)
        completions = Completions.of(self.source, ids)
        yield Progress("Measuring the policy before the update")
        with learner.active():
            before = score(network, completions)
        # The same pass gives old_logp and logp, so the first ratio is 1 even in half precision.
        reference = before if self.source.policy.adapter.is_base else score(network, completions)
        batch = replace(batch_of(self.group, algorithm)[0], old_logp=before.logp, ref_logp=reference.logp)
        collected = Collected([self.group], completions, batch, is_from_the_sampler=False, features=before.features)
        credit = algorithm.credit(batch)
        _, push = algorithm.pushes(before.logp, batch)

        states = []
        for epoch in range(self.request.epochs):
            yield Progress(f"Epoch {epoch + 1} of {self.request.epochs}", epoch / self.request.epochs)
            states.append(loop.update(learner, algorithm, collected, credit)[1])
        algorithm.after_step(learner, collected, credit)
        with learner.active():
            after = score(network, completions).logp
        epochs = tuple(
            Epoch(
                state.loss.item(),
                state.ratio.numpy(),
                state.clipped.numpy(),
                state.clipped[batch.loss_mask].double().mean().item(),
            )
            for state in [*states[1:], algorithm.terms(after, batch, credit)]
        )
        return learner.adapter(), Update(
            completions=ids,
            mask=batch.mask.numpy(),
            push=push.numpy(),
            measured=(after - before.logp).numpy(),
            epochs=epochs,
            stepped=learner.has_stepped and self.request.learning_rate > 0,
            rewards=tuple(batch.listed_rewards()),
            settings=self.settings,
            request=self.request,
        )
