"""Sample, reward and update, again and again."""

import secrets
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from rl.critics import monte_carlo, value_head
from rl.group import Policy
from rl.preview import batch_of
from rl.requests import GrpoSettings, PpoSettings, TrainRequest
from rl.rewards.rules import expected_answer
from rl.rollouts import draw_group, policy_of
from rl.scoring import score
from rl.training.learner import Diverged, Learner, StepSummary
from runtime import gpu
from runtime.adapters.lookup import Adapter, keep_adapter
from runtime.base.errors import NotFinite, Refusal
from runtime.base.limits import MAX_SEED
from runtime.base.tasks import Progress, Task, relay, with_partials
from runtime.models.model import Model
from runtime.models.network import Network
from runtime.services import services

_MARGIN = 1.5  # the next step starts only if this many of the slowest so far would fit the budget
_LEAST_GPU_SECONDS = 20


@dataclass(frozen=True)
class Training:
    adapter_id: str
    adapter: Adapter
    history: tuple[StepSummary, ...]  # of this call; the adapter holds all of its steps
    finish_reason: Literal["steps", "time", "diverged"] | None = None
    message: str = ""


@dataclass(frozen=True)
class _Course:
    """Where a run stands between two steps."""

    latest: Training
    previous: Training
    seconds: float = 0.0  # on the model; waiting does not count
    slowest_step: float = 0.0


@dataclass(frozen=True)
class _TrainJob:
    model: str
    adapter_id: str
    policy: Policy
    request: TrainRequest
    settings: GrpoSettings | PpoSettings
    seconds: float
    course: _Course | None = None  # of a run that has made way for other jobs

    def workload(self) -> gpu.Workload:
        request = self.request
        passes = request.max_new_tokens * (3 if request.critic_samples else 1) + 8 * request.epochs + 8
        tokens = request.group_size * (len(self.policy.prompt) + request.max_new_tokens) * (3 + 3 * request.epochs)
        return gpu.Workload(passes * request.steps, tokens * request.steps, self.seconds)

    def run(self, network: Network) -> Task[Training | _Course]:
        """The finished run, or its course so far if others have waited a turn for the model."""
        policy = replace(self.policy, adapter=self.course.latest.adapter) if self.course else self.policy
        learner, steps = Learner(network, policy, self.request.learning_rate), self.request.steps
        untrained = Training(self.adapter_id, learner.adapter(), ())
        course = start = self.course or _Course(untrained, untrained)
        for step in range(len(start.latest.history), steps):
            if step and course.seconds + _MARGIN * course.slowest_step > self.seconds:
                message = f"Stopped after {step} steps, within the budget of {self.seconds:g} s. Train again to go on."
                return replace(course.latest, finish_reason="time", message=message)
            had_a_turn = course.seconds - start.seconds > services.limits.turn_seconds
            if had_a_turn and not network.model.on_zerogpu and services.queue.others_wait():
                return course
            started = time.monotonic()
            try:
                summary = yield from relay(self._step(network, learner), partial(_within_step, step, steps))
            except (Diverged, NotFinite) as failure:
                # Logits that are not finite come from the step before, so that one is dropped too.
                kept = course.latest if isinstance(failure, Diverged) else course.previous
                message = f"Training stopped, and keeps the last good adapter. {failure}"
                return replace(kept, finish_reason="diverged", message=message)
            learner.history += (summary,)
            done = Training(self.adapter_id, learner.adapter(), (*course.latest.history, summary))
            yield Progress(f"Step {step + 1} of {steps}", (step + 1) / steps, done)
            took = time.monotonic() - started
            course = _Course(done, course.latest, course.seconds + took, max(course.slowest_step, took))
        return replace(course.latest, finish_reason="steps")

    def _step(self, network: Network, learner: Learner) -> Task[StepSummary]:
        request, number = self.request, len(learner.history)
        seed = int(np.random.SeedSequence([self.policy.seed, number]).generate_state(1)[0]) & MAX_SEED
        policy = replace(self.policy, seed=seed)
        with learner.active():
            group = yield from draw_group(network, policy, request.group_size, request.max_new_tokens, live=False)
            completions = [rollout.ids for rollout in group.rollouts]
            if request.critic_samples and isinstance(self.settings, PpoSettings):
                forks = monte_carlo.fork(network, policy, completions, request.critic_samples, request.max_new_tokens)
                group = replace(group, forks=(yield from forks))
            current = score(network, policy, completions)
        reference = score(network, policy, completions).logp
        group = replace(group, rollouts=value_head.annotate(group.rollouts, learner.value_head, current.features))
        batch = replace(batch_of(group, self.settings)[0], old_logp=current.logp, ref_logp=reference)

        epochs = []
        for _ in range(request.epochs):
            yield Progress("Updating")
            epochs.append(learner.step(completions, batch, self.settings))
        learner.fit_value_head(current.features, epochs[0], batch.mask)
        mask, gap = batch.mask, reference - current.logp
        return StepSummary(
            step=number + 1,
            reward=batch.rewards.mean().item(),
            kl=(gap.expm1() - gap)[mask].mean().item(),
            entropy=current.entropy[mask].mean().item(),
            length=mask.sum().item() / len(mask),
            clip_fraction=float(np.mean([epoch.clipped[mask].double().mean().item() for epoch in epochs])),
            loss=epochs[-1].loss.item(),
            samples=tuple(zip((rollout.text for rollout in group.rollouts), batch.rewards.tolist(), strict=True)),
        )


def _within_step(step: int, steps: int, progress: Progress) -> Progress:
    return Progress(f"Step {step + 1} of {steps}: {progress.message.lower()}", step / steps)


def _keep(training: Training) -> Training:
    keep_adapter(training.adapter, training.adapter_id)
    return training


def time_budget(model: Model) -> float:
    return services.limits.zerogpu_train_seconds if model.on_zerogpu else 0.9 * services.limits.job_seconds


def train(request: TrainRequest, settings: GrpoSettings | PpoSettings) -> Task[Training]:
    """One adapter id stands for the whole call, and names the latest step: stopping at any time keeps the progress."""
    settings = settings.model_copy(update={"answer": request.answer})
    _check(request, settings)
    model = yield from services.catalogue.choose(request.model)
    model.require_gradients()
    policy = policy_of(model, request, request.max_new_tokens)
    seconds = min(request.seconds or time_budget(model), time_budget(model))
    job = _TrainJob(model.id, secrets.token_hex(16), policy, request, settings, seconds)
    if model.on_zerogpu:  # a short run asks for less than the whole budget
        needed = _LEAST_GPU_SECONDS + _MARGIN * gpu.work_seconds(model, replace(job.workload(), budget=None))
        job = replace(job, seconds=min(seconds, round(needed)))
    while isinstance(outcome := (yield from with_partials(gpu.run(job), _keep)), _Course):
        job = replace(job, course=outcome)
    return _keep(outcome)


def _check(request: TrainRequest, settings: GrpoSettings | PpoSettings) -> None:
    if not expected_answer(settings).strip():
        raise Refusal("answer: training needs an expected answer to reward.")
    if any(reward is not None for reward in settings.rewards or []):
        raise Refusal("rewards: edited rewards belong to one group, and training samples new ones.")
    if isinstance(settings, PpoSettings):
        if settings.values:
            raise Refusal("values: edited values belong to one group, and training samples new ones.")
        usable = ["auto", "value_head", "baseline", *["monte_carlo"] * bool(request.critic_samples)]
        if settings.critic_kind not in usable:
            raise Refusal("critic_kind: training takes value_head, baseline, or monte_carlo with critic_samples.")
