"""Repeats the loop's step within a time budget, makes way for other visitors, and keeps each step's adapter."""

import secrets
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from rl.requests import AnySettings, PpoSettings, TrainRequest
from rl.rewards.rules import check_answer
from rl.rollouts import source_of
from rl.scoring import working_bytes
from rl.training.learner import Diverged, Learner, StepSummary
from rl.training.loop import Plan, train_step
from runtime import gpu
from runtime.adapters.lookup import Adapter, keep_adapter
from runtime.base.errors import NotFinite, Refusal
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
class _Paused:
    """Where a run stands between two steps."""

    latest: Training
    previous: Training
    seconds: float = 0.0  # on the model; waiting does not count
    slowest_step: float = 0.0


@dataclass(frozen=True)
class _TrainJob:
    model: str
    adapter_id: str
    plan: Plan
    seconds: float
    paused: _Paused | None = None  # set once the run has made way for other jobs

    def workload(self) -> gpu.Workload:
        request = self.plan.request
        passes = request.max_new_tokens * (3 if request.critic_samples else 1) + 8 * request.epochs + 8
        length = len(self.plan.source.problem.prompt) + request.max_new_tokens
        tokens = request.group_size * length * (3 + 3 * request.epochs)
        peak = working_bytes(
            services.catalogue.model(self.model), len(self.plan.source.problem.prompt), request.max_new_tokens
        )
        return gpu.Workload(passes * request.steps, tokens * request.steps, peak, self.seconds)

    def run(self, network: Network) -> Task[Training | _Paused]:
        """The finished run, or where it stands if others have waited a turn for the model."""
        source, steps = self.plan.source, self.plan.request.steps
        if self.paused:
            source = replace(source, policy=replace(source.policy, adapter=self.paused.latest.adapter))
        learner = Learner(network, source.policy.adapter, self.plan.request.learning_rate, seed=source.seed)
        untrained = Training(self.adapter_id, learner.adapter(), ())
        now = start = self.paused or _Paused(untrained, untrained)
        for step in range(len(start.latest.history), steps):
            if step and now.seconds + _MARGIN * now.slowest_step > self.seconds:
                message = f"Stopped after {step} steps, within the budget of {self.seconds:g} s. Train again to go on."
                return replace(now.latest, finish_reason="time", message=message)
            had_a_turn = now.seconds - start.seconds > services.limits.turn_seconds
            if had_a_turn and not network.model.on_zerogpu and services.queue.others_wait():
                return now
            started = time.monotonic()
            try:
                summary = yield from relay(train_step(network, learner, self.plan), partial(_within_step, step, steps))
            except (Diverged, NotFinite) as failure:
                # Logits that are not finite come from the step before, so that one is dropped too.
                kept = now.latest if isinstance(failure, Diverged) else now.previous
                message = f"Training stopped, and keeps the last good adapter. {failure}"
                return replace(kept, finish_reason="diverged", message=message)
            learner.history += (summary,)
            done = Training(self.adapter_id, learner.adapter(), (*now.latest.history, summary))
            yield Progress(f"Step {step + 1} of {steps}", (step + 1) / steps, done)
            took = time.monotonic() - started
            now = _Paused(done, now.latest, now.seconds + took, max(now.slowest_step, took))
        return replace(now.latest, finish_reason="steps")


def _within_step(step: int, steps: int, progress: Progress) -> Progress:
    return Progress(f"Step {step + 1} of {steps}: {progress.message.lower()}", step / steps)


def _keep(training: Training) -> Training:
    keep_adapter(training.adapter, training.adapter_id)
    return training


def time_budget(model: Model) -> float:
    if model.on_zerogpu:
        return min(services.limits.zerogpu_train_seconds, gpu.longest_work_seconds(model))
    return 0.9 * services.limits.job_seconds


def train(request: TrainRequest, settings: AnySettings) -> Task[Training]:
    """One adapter id stands for the whole call, and names the latest step: stopping at any time keeps the progress."""
    settings = settings.model_copy(update={"answer": request.answer})
    _check(request, settings)
    model = yield from services.catalogue.choose(request.model)
    model.require_gradients()
    plan = Plan(source_of(model, request, request.max_new_tokens), request, settings)
    seconds = min(request.seconds or time_budget(model), time_budget(model))
    job = _TrainJob(model.id, secrets.token_hex(16), plan, seconds)
    if model.on_zerogpu:  # a short run asks for less than the whole budget
        needed = _LEAST_GPU_SECONDS + _MARGIN * gpu.work_seconds(model, replace(job.workload(), budget=None))
        job = replace(job, seconds=min(seconds, round(needed)))
    while isinstance(outcome := (yield from with_partials(gpu.run(job), _keep)), _Paused):
        job = replace(job, paused=outcome)
    return _keep(outcome)


def _check(request: TrainRequest, settings: AnySettings) -> None:
    check_answer(settings.answer or "", settings.reward_rule)
    if not (settings.answer or "").strip():
        raise Refusal("answer: training needs an expected answer to reward.")
    if any(reward is not None for reward in settings.rewards or []):
        raise Refusal("rewards: edited rewards belong to one group, and training samples new ones.")
    if isinstance(settings, PpoSettings):
        if settings.values:
            raise Refusal("values: edited values belong to one group, and training samples new ones.")
        usable = ["auto", "value_head", "baseline"]
        if request.critic_samples:
            usable.append("monte_carlo")
        if settings.critic_kind not in usable:
            raise Refusal("critic_kind: training takes value_head, baseline, or monte_carlo with critic_samples.")
