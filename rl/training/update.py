"""One real update on one group, with its measured effect on every token."""

from dataclasses import dataclass, replace

import numpy as np

from rl.algorithms import ALGORITHMS
from rl.algorithms.base import Collected
from rl.group import Group, Source, get_group
from rl.learner import Learner
from rl.preview import batch_of
from rl.requests import UpdateRequest
from rl.rewards import parts
from rl.scoring import Completions, score, working_bytes
from rl.settings import AnySettings
from rl.training import loop
from runtime import gpu
from runtime.adapters.adapter import Adapter
from runtime.adapters.lineage import Stage, prompt_key
from runtime.adapters.lookup import keep_adapter
from runtime.base.errors import Refusal
from runtime.base.tasks import Progress, Task
from runtime.models.network import Network
from runtime.services import services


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
class _UpdateJob:
    model: str
    group: Group
    source: Source
    settings: AnySettings
    request: UpdateRequest

    def workload(self) -> gpu.Workload:
        prompt, length = len(self.source.problem.prompt), max(len(rollout.tokens) for rollout in self.group.rollouts)
        tokens, epochs = len(self.group.rollouts) * (prompt + length), self.request.epochs
        peak = working_bytes(services.catalogue.model(self.model), prompt, length)
        return gpu.Workload((2 + 8 * epochs) * (1 + tokens // 1024), (2 + 4 * epochs) * tokens, peak)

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


def update(request: UpdateRequest, settings: AnySettings) -> Task[tuple[str, Update]]:
    """The new adapter's id, and what it did. Drift and step size belong to the preview and play no part."""
    group = get_group(request.group_id)
    if group.source is None:
        raise Refusal(
            "this group was imported as numbers, with no model. Import its texts to have it scored.", field="group_id"
        )
    model = services.catalogue.model(group.source.policy.model)
    model.require_gradients()
    parts.check_answer(group.expected(settings), settings.parts)
    yield from parts.load_models(settings.parts)
    algorithm = ALGORITHMS[request.algorithm](settings)
    batch_of(group, algorithm)  # settings that do not fit the group are refused before a GPU is asked for
    job = _UpdateJob(model.id, group, group.source, settings, request)
    adapter, result = yield from gpu.run(job)
    texts = [turn["content"] for turn in group.question.get("earlier", []) if turn["role"] != "system"]
    stage = Stage(problems="one group", method=algorithm.method, settings={"learning_rate": request.learning_rate})
    lineage = adapter.lineage.beginning(stage).after_a_step([prompt_key([*texts, group.question["prefix"]])])
    return keep_adapter(replace(adapter, lineage=lineage)), result
