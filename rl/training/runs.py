"""A training run as it is asked for: on one prompt, or on a set with a log and held-out problems."""

import secrets
from dataclasses import dataclass, replace
from functools import cache

from rl.group import Policy, Problem
from rl.logs.record import Log, keep_log, of_run
from rl.logs.run_file import RunFile
from rl.problems.sets import ProblemSet, chosen_for_steps, get_set, some_of
from rl.requests import AnySettings, PpoSettings, TrainRequest, TrainSetRequest
from rl.rewards import parts
from rl.rollouts import source_of
from rl.training.evaluation import Exam, require_scores
from rl.training.learner import TrainingState
from rl.training.loop import Recipe
from rl.training.pieces import Plan, Training, carry_out, piece_seconds
from runtime.adapters.lookup import resolve
from runtime.base.errors import Refusal
from runtime.base.tasks import Task, with_partials
from runtime.models.model import Model
from runtime.services import services

_NOT_IN_A_RECIPE = {"set_id", "adapter", "adapter_scale", "adapters", "steer", "seconds", "answer", "rewards", "values"}


@dataclass(frozen=True)
class SetTraining:
    training: Training
    log_id: str
    log: Log
    held_out: list[int]


def train(request: TrainRequest, settings: AnySettings) -> Task[Training]:
    answer = request.answer or ""
    model = yield from _prepare(request, settings)
    parts.check_answer(answer, settings.parts)
    if not parts.can_score(answer, settings.parts):
        raise Refusal("training needs an expected answer to reward.", field="answer")
    source = source_of(model, request, request.max_new_tokens)
    plan = Plan(Recipe(source.policy, request, settings), [[source.problem]] * request.steps)
    seconds = min(request.seconds or piece_seconds(model), piece_seconds(model))
    return (yield from carry_out(model, plan, secrets.token_hex(16), seconds, in_one_call=True))


def train_set(request: TrainSetRequest, settings: AnySettings) -> Task[SetTraining]:
    """Given the adapter of an earlier run on the same problems, its log goes on too."""
    if settings.answer is not None:
        raise Refusal("each problem of a set has its own.", field="answer")
    problems = get_set(request.set_id)
    parts.check(request.check, "check")
    model = yield from _prepare(request, settings)
    yield from parts.load_models(request.check)
    trained_on, held_out = problems.split(request.held_out, request.seed)
    require_scores([problems.items[index].answer for index in trained_on], settings.parts)

    start, log_id = resolve(model, request), secrets.token_hex(16)
    state = start.training or TrainingState()
    run = _run_so_far(model, problems, request, settings, state)
    policy = Policy(replace(start, training=replace(state, log_id=log_id)), float(request.temperature))
    done = len(state.history)

    @cache
    def posed(index: int) -> Problem:
        return problems.problem(index, model, request)

    chosen = chosen_for_steps(trained_on, range(done, done + request.steps), request.prompts_per_step, request.seed)
    examined = [posed(index) for index in some_of(held_out, request.evaluated, request.seed)]
    is_evaluated = any(evaluation.step == done for evaluation in run.evaluations)
    plan = Plan(
        recipe=Recipe(policy, request, settings, request.check),
        problems=[list(map(posed, indices)) for indices in chosen],
        exam=Exam(examined, request.samples, request.max_new_tokens, request.seed) if examined else None,
        evaluate_every=request.evaluate_every,
        evaluate_first=not is_evaluated and (not run.evaluations or done % request.evaluate_every == 0),
    )

    def logged(training: Training) -> SetTraining:
        news = {"steps": [*run.steps, *training.steps], "evaluations": [*run.evaluations, *training.evaluations]}
        log = of_run(run.model_copy(update=news))
        return SetTraining(training, keep_log(log, log_id), log, held_out)

    seconds = min(request.seconds or services.limits.train_set_seconds, services.limits.train_set_seconds)
    task = carry_out(model, plan, secrets.token_hex(16), seconds, in_one_call=False)
    return logged((yield from with_partials(task, logged)))


def _run_so_far(
    model: Model, problems: ProblemSet, request: TrainSetRequest, settings: AnySettings, state: TrainingState
) -> RunFile:
    recipe = request.model_dump(exclude=_NOT_IN_A_RECIPE) | settings.model_dump(exclude=_NOT_IN_A_RECIPE)
    run = RunFile(
        name=f"{problems.name}, {settings.formula.title}{'' if settings.kl_weight else ' without KL'}",
        model=model.id,
        mode=request.mode or problems.mode,
        seed=request.seed,
        recipe=recipe | {"reward": [part.model_dump() for part in settings.parts]},
        problems_key=problems.key,
        reward=dict(zip(parts.names_of(settings.parts), (part.weight for part in settings.parts), strict=True)),
        check=dict(zip(parts.names_of(request.check), (part.weight for part in request.check), strict=True)),
    )
    earlier = services.store.find(state.log_id or "", Log)
    if not (earlier and earlier.run and continues(earlier.run, run)):
        return run
    done = len(state.history)  # a step that diverged may be in the log, and not in the adapter
    steps = [step for step in earlier.run.steps if step.step <= done]
    return run.model_copy(
        update={"steps": steps, "evaluations": [found for found in earlier.run.evaluations if found.step <= done]}
    )


def continues(earlier: RunFile, later: RunFile) -> bool:
    """Whether their rewards mean the same, and their held-out problems are the same."""
    same = all(earlier.recipe.get(name) == later.recipe.get(name) for name in ("reward", "check", "held_out", "seed"))
    return same and earlier.problems_key == later.problems_key


def _prepare(request: TrainRequest | TrainSetRequest, settings: AnySettings) -> Task[Model]:
    parts.check(settings.parts)
    if any(reward is not None for reward in settings.rewards or []):
        raise Refusal("edited rewards belong to one group, and training samples new ones.", field="rewards")
    if isinstance(settings, PpoSettings):
        if settings.values:
            raise Refusal("edited values belong to one group, and training samples new ones.", field="values")
        usable = ["auto", "value_head", "baseline"]
        if request.critic_samples:
            usable.append("monte_carlo")
        if settings.critic_kind not in usable:
            raise Refusal(
                "training takes value_head, baseline, or monte_carlo with critic_samples.",
                field="critic_kind",
                on_page="training takes the value head, the group baseline, or Monte Carlo with some samples.",
            )
    model = yield from services.catalogue.choose(request.model)
    model.require_gradients()
    yield from parts.load_models(settings.parts)
    return model
