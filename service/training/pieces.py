"""Runs the loop's steps in pieces: each within a time budget, and making way for other visitors between them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from tokenglass.rl.group import Policy, Problem
from tokenglass.rl.learner import Diverged, Learner, fresh_lora
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import Evaluation, LoggedStep
from tokenglass.rl.scoring import working_bytes
from tokenglass.rl.training import drift
from tokenglass.rl.training.evaluation import EvaluationPlan, marked
from tokenglass.rl.training.loop import Recipe, train_step
from tokenglass.runtime.adapters.adapter import Adapter, LoadedAdapter
from tokenglass.runtime.adapters.training_state import StepSummary, TrainingState
from tokenglass.runtime.base.errors import NotFinite, Refusal
from tokenglass.runtime.base.functions import FunctionFailed
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.base.tasks import Progress, Task, relay, visitor, with_partials
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.serving.store import size_of
from tokenglass.service import gpu
from tokenglass.service.lookup import keep_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import keep_log
from tokenglass.service.training.checkpoints import CheckpointKeeper

_MARGIN = 1.5  # the next step starts only if this many of the slowest so far would fit the budget
_LEAST_GPU_SECONDS = 20

Ending = Literal["steps", "time", "quota", "diverged", "room", "failed"]


@dataclass(frozen=True)
class Plan:
    start: Adapter
    recipe: Recipe
    problems: Sequence[Sequence[Problem]]  # for each step that is still to come
    learning_rate: float
    rank: int  # of a new LoRA
    steps: int  # in all, those that are done too
    evaluation_plan: EvaluationPlan | None = None  # on the held-out problems
    evaluate_every: int = 1
    evaluate_first: bool = False
    teacher: Adapter | None = None  # on its own model


@dataclass(frozen=True)
class Training:
    """What one call has done so far. The adapter holds the summaries of all its steps, earlier calls' too."""

    adapter_id: str
    adapter: Adapter
    history: tuple[StepSummary, ...] = ()
    steps: tuple[LoggedStep, ...] = ()
    evaluations: tuple[Evaluation, ...] = ()
    log: Log | None = None  # of a run on a set, with its earlier stages
    finish_reason: Ending | None = None
    message: str = ""


@dataclass(frozen=True)
class _Stepped:
    adapter: Adapter
    logged: LoggedStep


@dataclass(frozen=True)
class _PieceEnd:
    reason: Literal["steps", "time", "turn", "failed", "loss", "logits"]  # the last two were not finite
    seconds: float
    slowest_step: float
    message: str = ""


@dataclass(frozen=True)
class _Piece:
    model: str
    plan: Plan
    seconds: float | None

    def workload(self, model: Model) -> Workload:
        plan = self.plan
        sampling = self.plan.recipe.sampling
        steps = len(plan.problems)
        prompts = len(plan.problems[0]) if plan.problems else 0
        prompt = max((len(problem.prompt) for step in plan.problems for problem in step), default=0)
        passes = (
            sampling.max_new_tokens * (1 + 2 * prompts if sampling.critic_samples else 1) + 8 * plan.recipe.epochs + 8
        )
        tokens = prompts * (prompt + sampling.group_size * sampling.max_new_tokens) * (3 + 3 * plan.recipe.epochs)
        if tools := plan.problems[0][0].prompt.tools if plan.problems else None:  # each turn reads all before it
            prompt += tools.usual_tokens
            passes *= tools.max_turns
            tokens += tools.max_turns * prompts * sampling.group_size * (prompt + sampling.max_new_tokens)
        given = [len(episode.ids) for step in plan.problems for problem in step for episode in problem.given]
        if given:  # nothing is sampled
            passes = 16
            tokens = 5 * (prompt * len(given) + sum(given)) // steps
        longest = max(given, default=sampling.max_new_tokens)
        evaluation_plan = plan.evaluation_plan.workload(model) if plan.evaluation_plan else Workload(0, 0)
        evaluations = 2 + steps // plan.evaluate_every
        peak = max(working_bytes(model, prompt, longest), evaluation_plan.memory)
        if plan.teacher:
            rows = prompts * sampling.group_size
            tokens += prompts * prompt + rows * longest
            peak += 4 * rows * longest * model.anatomy.vocabulary  # its whole distributions
        return Workload(
            passes * steps + (evaluation_plan.passes + 3) * evaluations,
            tokens * steps + (2 * evaluation_plan.tokens + drift.READ_TOKENS) * evaluations,
            peak,
            self.seconds,
            beside=services.catalogue.model(plan.teacher.model)
            if plan.teacher and plan.teacher.model != model.id
            else None,
        )

    def run(self, network: Network) -> Task[_PieceEnd]:
        """Each finished step and evaluation is a partial result."""
        recipe = self.plan.recipe
        began = time.monotonic()
        slowest = 0.0
        plan = self.plan
        budget = self.seconds or 0
        learner = Learner(network, plan.start, plan.learning_rate, seed=recipe.sampling.seed, rank=plan.rank)
        if plan.teacher:
            learner.teacher = LoadedAdapter(
                (yield from services.catalogue.resident(plan.teacher.model, self.model)), plan.teacher
            )
        last = len(learner.history) + len(self.plan.problems)
        try:
            if self.plan.evaluate_first:
                yield from self._evaluate(network, learner)
            for number, problems in enumerate(self.plan.problems):
                started = time.monotonic()
                if number and started - began + _MARGIN * slowest > budget:
                    return _PieceEnd("time", started - began, slowest)
                had_a_turn = number and started - began > services.limits.turn_seconds
                if had_a_turn and not network.model.on_zerogpu and services.queue.others_wait():
                    return _PieceEnd("turn", started - began, slowest)
                step = len(learner.history) + 1
                with_step = partial(_within_step, f"Step {step} of {last}", 1 - (last - step + 1) / plan.steps)
                logged = yield from relay(train_step(learner, recipe, problems), with_step)
                yield replace(with_step(Progress("Done")), partial=_Stepped(learner.adapter(), logged))
                if step % self.plan.evaluate_every == 0 or step == last:
                    yield from self._evaluate(network, learner)
                slowest = max(slowest, time.monotonic() - started)
        except (Diverged, NotFinite) as failure:
            return _PieceEnd("loss" if isinstance(failure, Diverged) else "logits", 0, 0, failure.message)
        except FunctionFailed as failure:
            return _PieceEnd("failed", 0, 0, failure.message)
        return _PieceEnd("steps", time.monotonic() - began, slowest)

    def _evaluate(self, network: Network, learner: Learner) -> Task[None]:
        evaluation_plan = self.plan.evaluation_plan
        recipe = self.plan.recipe
        if evaluation_plan is not None:
            with learner.active():
                groups = yield from evaluation_plan.take(network, Policy(learner.start, recipe.sampling.temperature))
            found = marked(groups, recipe.algorithm.settings.parts, recipe.check, len(learner.history))
            is_base = not (learner.has_stepped or learner.start.steering) and _is_fresh(learner.start)
            found.kl = 0.0 if is_base else drift.kl_from_base(network, groups)
            found.forgetting = 0.0 if is_base else drift.forgetting(learner)
            yield Progress("Evaluating", 1, found)


def _is_fresh(adapter: Adapter) -> bool:
    return not any(factors.b.any() for factors in adapter.lora.values())


def _within_step(step: str, fraction: float, progress: Progress) -> Progress:
    return Progress(f"{step}: {progress.message.lower()}", fraction)


def piece_seconds(model: Model) -> float:
    if model.on_zerogpu:
        return min(services.limits.zerogpu_train_seconds, gpu.longest_work_seconds(model))
    return 0.9 * services.limits.job_seconds


def _next_piece(model: Model, plan: Plan, seconds_left: float) -> _Piece:
    seconds = min(seconds_left, piece_seconds(model))
    if not model.on_zerogpu:
        return _Piece(model.id, plan, seconds)
    one_step = _Piece(model.id, replace(plan, problems=plan.problems[:1]), None)
    if gpu.work_seconds(model, one_step.workload(model)) > gpu.longest_work_seconds(model):
        return one_step  # which is refused with its size
    return _Piece(model.id, plan, min(seconds, _needed_seconds(model, plan)))  # a short run asks for less


def _needed_seconds(model: Model, plan: Plan) -> int:
    return round(_LEAST_GPU_SECONDS + _MARGIN * gpu.work_seconds(model, _Piece(model.id, plan, None).workload(model)))


class _Outgrown(Exception):
    """With its next step, a run would take more of the store than one visitor may."""


def train_in_pieces(
    model: Model,
    plan: Plan,
    adapter_id: str,
    seconds: float,
    *,
    in_one_call: bool,
    checkpoints: CheckpointKeeper,
    complete: Callable[[Training], Training],
) -> Task[Training]:
    """`adapter_id` always names the latest step, so stopping keeps the progress. `seconds` is time on the model.

    `complete` adds the run's log, which is kept together with the adapter.
    """
    if visitor.get().only_asks_price and model.on_zerogpu and seconds > piece_seconds(model):
        raise gpu.Quote(gpu.price_of(model, _needed_seconds(model, plan), per_call=piece_seconds(model)))
    start = plan.start
    lora = fresh_lora(model, plan.recipe.sampling.seed, plan.rank) | start.lora
    first = replace(start, lora=lora, training=start.training or TrainingState())
    latest = before_last_step = complete(Training(adapter_id, first))

    def kept(training: Training) -> Training:
        # The log first: after a crash it may be a step ahead of the adapter, which going on takes back.
        if training.log and training.adapter.training:
            keep_log(training.log, training.adapter.training.log_id)
        keep_adapter(training.adapter, adapter_id)
        checkpoints.note(adapter_id, training.adapter)
        return training

    def take(news: _Stepped | Evaluation) -> Training:
        nonlocal latest, before_last_step
        if isinstance(news, Evaluation):
            grown = replace(latest, evaluations=(*latest.evaluations, news))
        else:
            before_last_step = latest
            history = (*latest.history, news.adapter.history[-1])
            grown = replace(latest, adapter=news.adapter, history=history, steps=(*latest.steps, news.logged))
        grown = complete(grown)
        if size_of(grown.adapter) + size_of(grown.log) > services.store.share:
            raise _Outgrown
        latest = grown
        return kept(latest)

    used = 0.0
    piece_plan = plan
    while True:
        try:
            end = yield from with_partials(gpu.run(_next_piece(model, piece_plan, seconds - used)), take)
        except _Outgrown:
            room = f"the {services.store.share / MEGABYTE:,.3g} MB that one run may take on this server"
            if not latest.history:
                raise Refusal(f"Its next step would not fit {room}. Try a lower rank, or fewer rollouts.") from None
            message = f"Stopped after {len(latest.history)} steps, as the next would not fit {room}."
            return replace(latest, finish_reason="room", message=message)
        except Refusal as refusal:
            if in_one_call or refusal.remedy not in ("cpu", "again") or not latest.history:
                raise
            return kept(
                replace(latest, finish_reason="quota", message=f"Stopped after {len(latest.history)} steps. {refusal}")
            )
        used += end.seconds
        if end.reason in ("loss", "logits"):
            # Logits that are not finite come from the step before, so that one is dropped too.
            good = latest if end.reason == "loss" else before_last_step
            message = f"Training stopped, and keeps the last good adapter. {end.message}"
            return kept(replace(good, finish_reason="diverged", message=message))
        if end.reason == "failed":
            if not latest.history:
                raise Refusal(end.message)
            message = f"{end.message} Training stopped after step {len(latest.adapter.history)}, which is kept."
            return kept(replace(latest, finish_reason="failed", message=message))
        if end.reason == "steps":
            return kept(replace(latest, finish_reason="steps"))
        if used + _MARGIN * end.slowest_step > seconds or (in_one_call and end.reason == "time"):
            message = f"Stopped after {len(latest.history)} steps, within the budget of {seconds:g} s. It can go on."
            return kept(replace(latest, finish_reason="time", message=message))
        piece_plan = replace(
            plan, start=latest.adapter, problems=plan.problems[len(latest.history) :], evaluate_first=False
        )
