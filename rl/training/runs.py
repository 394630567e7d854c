"""A training run as it is asked for: on one prompt, or on a set with a log and held-out problems."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from rl.conversations import Turn
from rl.group import Policy, Problem
from rl.logs.record import Log, of_run
from rl.logs.run_file import RunFile, RunStage
from rl.problems.sets import ProblemSet, chosen_for_steps, get_set, some_of
from rl.requests import AnySettings, Drawing, PpoSettings, TrainRequest, TrainSetRequest
from rl.rewards import parts
from rl.rollouts import source_of
from rl.training import stages
from rl.training.evaluation import Exam, require_scores
from rl.training.loop import Recipe
from rl.training.pieces import Plan, Training, carry_out, piece_seconds
from runtime.adapters.adapter import Adapter
from runtime.adapters.lineage import Lineage, Stage
from runtime.adapters.lookup import resolve
from runtime.adapters.training_state import TrainingState
from runtime.base.errors import Refusal
from runtime.base.schema import Json
from runtime.base.tasks import Task, with_partials
from runtime.models.model import Model
from runtime.services import services
from runtime.serving.result_cache import fingerprint

_NOT_IN_A_RECIPE = {"set_id", "adapter", "adapter_scale", "adapters", "steer", "seconds", "answer", "rewards", "values"}
_PRIVATE_TEXTS = ("prefix", "system", "earlier", "assistant_prefix")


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
    turns = (*(Turn(message.role, message.content) for message in request.earlier), Turn("user", request.prefix))
    start = source.policy.adapter
    state = replace(start.training or TrainingState(), log_id=None)  # these steps are in no log
    stage = _stage("one prompt", answer, _recipe(request, settings, start), settings)
    policy = replace(source.policy, adapter=replace(start, training=state, lineage=start.lineage.beginning(stage)))
    plan = Plan(Recipe(policy, request, settings), [[replace(source.problem, turns=turns)]] * request.steps)
    seconds = min(request.seconds or piece_seconds(model), piece_seconds(model))
    return (yield from carry_out(model, plan, secrets.token_hex(16), seconds, in_one_call=True))


def usable_split(
    problems: ProblemSet, share: float, seed: int, reward: Sequence[parts.Part], lineage: Lineage | None = None
) -> tuple[list[int], list[int]]:
    """The set's split, without the problems that the reward cannot score."""

    @cache
    def can_score(answer: str) -> bool:
        return parts.can_score(answer, reward)

    trained_on, held_out = problems.split(share, seed, lineage)
    return (
        [index for index in trained_on if can_score(problems.items[index].answer)],
        [index for index in held_out if can_score(problems.items[index].answer)],
    )


def train_set(
    request: TrainSetRequest, settings: AnySettings, *, in_one_call: bool = False, in_place: bool = False
) -> Task[SetTraining]:
    """Given the adapter of an earlier run, its log goes on too: under new ids, or `in_place` under its own."""
    if settings.answer is not None:
        raise Refusal("each problem of a set has its own.", field="answer")
    problems = get_set(request.set_id)
    parts.check(request.check, "check")
    model = yield from _prepare(request, settings)
    yield from parts.load_models(request.check)
    start = resolve(model, request)
    trained_on, held_out = usable_split(problems, request.held_out, request.seed, settings.parts, start.lineage)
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
    run = _run_so_far(model, problems, request, settings, start)
    stage = _stage(problems.name, problems.key, run.recipe, settings)
    lineage = start.lineage.beginning(stage, (problems.keys[index] for index in held_out))
    adapter = replace(start, training=replace(state, log_id=log_id), lineage=lineage)

    @cache
    def posed(index: int) -> Problem:
        return problems.problem(index, model, request)

    chosen = chosen_for_steps(trained_on, range(done, done + request.steps), request.prompts_per_step, request.seed)
    examined = [posed(index) for index in some_of(held_out, request.evaluated, request.seed)]
    series = _series(examined, run.recipe)
    measured_at = [found.step for found in run.evaluations if found.series == series]
    plan = Plan(
        recipe=Recipe(Policy(adapter, float(request.temperature)), request, settings, request.check),
        problems=[list(map(posed, indices)) for indices in chosen],
        exam=Exam(examined, request.samples, request.max_new_tokens, request.seed) if examined else None,
        evaluate_every=request.evaluate_every,
        evaluate_first=done not in measured_at and (not measured_at or done % request.evaluate_every == 0),
    )

    def with_its_log(training: Training) -> Training:
        return replace(training, log=of_run(stages.extended(run, training.steps, training.evaluations, series)))

    def result(training: Training) -> SetTraining:
        assert training.log is not None
        return SetTraining(training, log_id, training.log, held_out)

    seconds = min(request.seconds or services.limits.train_set_seconds, services.limits.train_set_seconds)
    task = carry_out(model, plan, adapter_id, seconds, in_one_call=in_one_call, complete=with_its_log)
    return result((yield from with_partials(task, result)))


def _recipe(request: TrainRequest | TrainSetRequest, settings: AnySettings, start: Adapter) -> Json:
    """With the rank that is really trained: an adapter keeps its own."""
    recipe = request.model_dump(exclude=_NOT_IN_A_RECIPE) | settings.model_dump(exclude=_NOT_IN_A_RECIPE)
    return recipe | {"reward": [part.model_dump() for part in settings.parts], "rank": rank_of(start) or request.rank}


def rank_of(adapter: Adapter) -> int | None:
    """That of most of its layers."""
    ranks = Counter(len(factors.a) for factors in adapter.lora.values())
    return ranks.most_common(1)[0][0] if ranks else None


def _method(settings: AnySettings) -> str:
    return settings.formula.title + ("" if settings.kl_weight else " without KL")


def _stage(name: str, problems_key: str, recipe: Json, settings: AnySettings) -> Stage:
    """As the adapter remembers it. Its file may be passed on, so that holds only a digest of the texts."""
    kept = {field: value for field, value in stages.settings_of(recipe).items() if field not in _PRIVATE_TEXTS}
    texts = fingerprint([problems_key, *(recipe.get(field) for field in _PRIVATE_TEXTS)]).hex()[:16]
    return Stage(problems=name[:500], method=_method(settings), left=recipe["steps"], settings=kept | {"texts": texts})


def _series(examined: Sequence[Problem], recipe: Json) -> str:
    """A digest of all that an evaluation depends on, apart from the adapter."""
    asked = [(problem.turns, problem.answer) for problem in examined]
    how = [recipe[field] for field in (*Drawing.model_fields, "samples", "reward", "check")]
    return fingerprint((asked, how)).hex()[:8]


def _weights(listed: Sequence[parts.Part]) -> dict[str, float]:
    return dict(zip(parts.names_of(listed), (part.weight for part in listed), strict=True))


def _run_so_far(
    model: Model, problems: ProblemSet, request: TrainSetRequest, settings: AnySettings, start: Adapter
) -> RunFile:
    stage = RunStage(
        first_step=len(start.history) + 1,
        problems=problems.name,
        method=_method(settings),
        recipe=_recipe(request, settings, start),
        problems_key=problems.key,
        reward=_weights(settings.parts),
        check=_weights(request.check),
    )
    log_id = start.training.log_id if start.training else None
    earlier = services.store.find(log_id or "", Log)
    mode = request.mode or problems.mode
    run = earlier.run if earlier else None
    return stages.begin(run, stage, model.id, mode, is_history_known=start.lineage.is_complete)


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
