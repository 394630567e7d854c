"""A training run as it is asked for: on one prompt, or on a set with a log and held-out problems."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.algorithms.base import Algorithm, RolloutSettings
from tokenglass.rl.conversations import Turn
from tokenglass.rl.group import Problem
from tokenglass.rl.logs.record import Log, of_run
from tokenglass.rl.logs.run_file import RunFile, RunStage
from tokenglass.rl.problems import material
from tokenglass.rl.problems.sets import Item, ProblemSet, chosen_for_steps, some_of
from tokenglass.rl.requests import TrainRequest, TrainSetRequest, require_rewards
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import MethodSettings, SamplingSettings
from tokenglass.rl.training import stages
from tokenglass.rl.training.evaluation import EvaluationPlan, require_scores
from tokenglass.rl.training.loop import Recipe
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.adapters.lineage import Lineage, Stage
from tokenglass.runtime.adapters.training_state import TrainingState
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.result_cache import fingerprint
from tokenglass.service.grouping import source_of
from tokenglass.service.lookup import resolve
from tokenglass.service.services import services
from tokenglass.service.stored import get_set
from tokenglass.service.training.checkpoints import CheckpointKeeper
from tokenglass.service.training.pieces import Plan, Training, piece_seconds, train_in_pieces
from tokenglass.service.training.teachers import teacher_of

_NOT_IN_A_RECIPE = {"set_id", "adapter", "adapter_scale", "adapters", "steer", "seconds", "answer", "rewards", "values"}
_PRIVATE_TEXTS = ("system", "assistant_prefix")


@dataclass(frozen=True)
class SetTraining:
    training: Training
    log_id: str
    log: Log
    held_out: list[int]


def train(request: TrainRequest, settings: MethodSettings) -> Task[SetTraining]:
    """One prompt is a set of one, with none held out, and ends with its first piece."""
    require_rewards(request.algorithm)
    answer = request.answer or ""
    parts.check(settings.parts)
    parts.check_answer(answer, settings.parts)
    if not parts.can_score(answer, settings.parts):
        raise Refusal("training needs an expected answer to reward.", field="answer")
    model = yield from services.catalogue.choose(request.model)
    source_of(model, request, request.max_new_tokens)  # so that a prompt is refused in this request's own fields
    earlier = [Turn(message.role, message.content) for message in request.earlier if request.mode == "chat"]
    system = [Turn("system", request.system)] if request.system and request.mode == "chat" else []
    problem = Item((*system, *earlier, Turn("user", request.prefix)), answer)
    fields = request.model_dump(include=set(TrainSetRequest.model_fields))
    fields["seconds"] = min(request.seconds or piece_seconds(model), piece_seconds(model))
    on_set = TrainSetRequest(**fields, set_id="none", prompts_per_step=1, held_out=0)
    problems = ProblemSet("one prompt", (problem,), request.mode)
    return (yield from _run(problems, on_set, settings.model_copy(update={"answer": None}), in_one_call=True))


def usable_split(
    problems: ProblemSet,
    share: float,
    seed: int,
    reward: Sequence[parts.Part],
    lineage: Lineage | None = None,
    needs: str = "reward",
) -> tuple[list[int], list[int]]:
    """The set's split, without the problems that lack what the method `needs`, or that it could not be measured on."""

    @cache
    def can_score(answer: str) -> bool:
        return parts.can_score(answer, reward)

    def can_train_on(item: Item) -> bool:
        return can_score(item.answer) if needs == "reward" else material.has(item, needs)

    trained_on, held_out = problems.split(share, seed, lineage)
    # With no reward to measure, the held-out problems still show their replies and the drift.
    any_is_scored = needs == "reward" or any(can_score(problems.items[index].answer) for index in held_out)
    return (
        [index for index in trained_on if can_train_on(problems.items[index])],
        [index for index in held_out if can_score(problems.items[index].answer) or not any_is_scored],
    )


def train_set(
    request: TrainSetRequest, settings: MethodSettings, *, in_one_call: bool = False, in_place: bool = False
) -> Task[SetTraining]:
    """Given the adapter of an earlier run, its log goes on too: under new ids, or `in_place` under its own."""
    if settings.answer is not None:
        raise Refusal("each problem of a set has its own.", field="answer")
    return (yield from _run(get_set(request.set_id), request, settings, in_one_call=in_one_call, in_place=in_place))


def _run(
    problems: ProblemSet,
    request: TrainSetRequest,
    settings: MethodSettings,
    *,
    in_one_call: bool,
    in_place: bool = False,
) -> Task[SetTraining]:
    algorithm = ALGORITHMS[request.algorithm](settings)
    sampling = RolloutSettings(
        request.group_size, request.max_new_tokens, float(request.temperature), request.seed, request.critic_samples
    )
    parts.check(settings.parts)
    parts.check(request.check, "check")
    algorithm.check(sampling)
    material.require(problems, algorithm.needs)
    if request.epochs > 1 and algorithm.learns_from != "rewards":
        raise Refusal(f"{algorithm.title} takes one update on each batch. Take more steps instead.", field="epochs")
    model = yield from services.catalogue.choose(request.model)
    model.require_gradients()
    yield from parts.load_models([*settings.parts, *request.check])
    start = resolve(model, request)
    teacher = yield from teacher_of(model, settings, start)
    trained_on, held_out = usable_split(
        problems, request.held_out, request.seed, settings.parts, start.lineage, algorithm.needs
    )
    if not trained_on and algorithm.needs != "reward":
        raise Refusal(f"the only problems that {algorithm.title} can use are held out. Lower it.", field="held_out")
    if not trained_on:
        require_scores([item.answer for item in problems.items], settings.parts)
        raise Refusal("the only problems that the reward can score are held out. Lower it.", field="held_out")

    state = start.training or TrainingState()
    done = len(state.history)
    adapter_id = secrets.token_hex(16)
    log_id = secrets.token_hex(16)
    if in_place and state.log_id:
        adapter_id = request.stack()[0].id
        log_id = state.log_id
    run = _run_so_far(model, problems, request, algorithm, start, teacher)
    stage = _stage(run.stages[-1])
    lineage = start.lineage.beginning(stage, (problems.keys[index] for index in held_out))
    if not lineage.stages[-1].steps:
        state = _for_a_new_stage(state, start, algorithm)
    adapter = replace(start, training=replace(state, log_id=log_id), lineage=lineage)

    @cache
    def prepared(index: int) -> Problem:
        return material.prepared(problems, index, model, request, algorithm.needs)

    chosen = chosen_for_steps(trained_on, range(done, done + request.steps), request.prompts_per_step, request.seed)
    examined = [problems.problem(index, model, request) for index in some_of(held_out, request.evaluated, request.seed)]
    series = _series(examined, run.recipe)
    measured_at = [found.step for found in run.evaluations if found.series == series]
    plan = Plan(
        start=adapter,
        teacher=teacher,
        recipe=Recipe(algorithm, sampling, request.epochs, request.check),
        learning_rate=request.learning_rate,
        rank=request.rank,
        steps=request.steps,
        problems=[list(map(prepared, indices)) for indices in chosen],
        evaluation_plan=EvaluationPlan(examined, request.samples, request.max_new_tokens, request.seed)
        if examined
        else None,
        evaluate_every=request.evaluate_every,
        evaluate_first=done not in measured_at and (not measured_at or done % request.evaluate_every == 0),
    )

    def with_its_log(training: Training) -> Training:
        return replace(training, log=of_run(stages.extended(run, training.steps, training.evaluations, series)))

    def result(training: Training) -> SetTraining:
        assert training.log is not None
        return SetTraining(training, log_id, training.log, held_out)

    seconds = min(request.seconds or services.limits.train_set_seconds, services.limits.train_set_seconds)
    task = train_in_pieces(
        model,
        plan,
        adapter_id,
        seconds,
        in_one_call=in_one_call,
        checkpoints=CheckpointKeeper(start, request),
        complete=with_its_log,
    )
    return result((yield from with_partials(task, result)))


def _for_a_new_stage(state: TrainingState, start: Adapter, algorithm: Algorithm[Any]) -> TrainingState:
    """Adam's moments from another kind of loss would be of the wrong size for hundreds of steps.

    RL after another method takes that one's result as its reference. A pull toward the base model would undo it.
    """
    trained = [ALGORITHMS.get(str(stage.settings.get("algorithm"))) for stage in start.lineage.stages if stage.steps]
    earlier = trained[-1].learns_from if trained and trained[-1] else "rewards"
    is_alike = earlier == algorithm.learns_from
    reference = None
    if algorithm.learns_from == "rewards":
        reference = state.reference if is_alike else start.lora
    return replace(state, reference=reference, moments=state.moments if is_alike else {})


def _recipe(request: TrainSetRequest, settings: MethodSettings, start: Adapter, teacher: Adapter | None) -> Json:
    """With the rank that is really trained: an adapter keeps its own."""
    recipe = request.model_dump(exclude=_NOT_IN_A_RECIPE) | settings.model_dump(exclude=_NOT_IN_A_RECIPE)
    if teacher:  # a run may be passed on, and an adapter's id is private
        recipe["teacher"] = teacher.model + (
            "" if teacher.is_base else f" with adapter {teacher.fingerprint().hex()[:6]}"
        )
    return recipe | {"reward": [part.model_dump() for part in settings.parts], "rank": rank_of(start) or request.rank}


def rank_of(adapter: Adapter) -> int | None:
    """That of most of its layers."""
    ranks = Counter(len(factors.a) for factors in adapter.lora.values())
    return ranks.most_common(1)[0][0] if ranks else None


def _stage(stage: RunStage) -> Stage:
    """As the adapter remembers it. Its file may be passed on, so that holds only a digest of the texts."""
    settings = stages.settings_of(stage.recipe)
    texts = fingerprint([stage.problems_key, *(settings.pop(field) for field in _PRIVATE_TEXTS)]).hex()[:16]
    settings["texts"] = texts
    return Stage(problems=stage.problems[:500], method=stage.method, left=stage.recipe["steps"], settings=settings)


def _series(examined: Sequence[Problem], recipe: Json) -> str:
    """A digest of all that an evaluation depends on, apart from the adapter."""
    asked = [(problem.turns, problem.answer) for problem in examined]
    how = [recipe[field] for field in (*SamplingSettings.model_fields, "samples", "reward", "check")]
    return fingerprint((asked, how)).hex()[:8]


def _weights(listed: Sequence[parts.Part]) -> dict[str, float]:
    return dict(zip(parts.names_of(listed), (part.weight for part in listed), strict=True))


def _run_so_far(
    model: Model,
    problems: ProblemSet,
    request: TrainSetRequest,
    algorithm: Algorithm[Any],
    start: Adapter,
    teacher: Adapter | None,
) -> RunFile:
    settings = algorithm.settings
    stage = RunStage(
        first_step=len(start.history) + 1,
        problems=problems.name,
        method=algorithm.method,
        recipe=_recipe(request, settings, start, teacher),
        problems_key=problems.key,
        reward=_weights(settings.parts),
        check=_weights(request.check),
    )
    log_id = start.training.log_id if start.training else None
    earlier = services.store.find(log_id or "", Log)
    mode = request.mode or problems.mode
    run = earlier.run if earlier else None
    return stages.begin(run, stage, model.id, mode, is_history_known=start.lineage.is_complete)
