"""One real update, and an evaluation, as requests."""

from dataclasses import replace

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.group import Policy
from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.rl.preview import batch_of
from tokenglass.rl.requests import EvaluateRequest, UpdateRequest, require_rewards
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import AnySettings
from tokenglass.rl.training import lazy
from tokenglass.rl.training.evaluation import EvaluateJob, EvaluationPlan, marked, require_scores
from tokenglass.rl.training.update import Update, UpdateJob
from tokenglass.runtime.adapters.lineage import Stage, prompt_key
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import gpu
from tokenglass.service.lookup import keep_adapter, resolve
from tokenglass.service.services import services
from tokenglass.service.stored import get_group, get_set


def update(request: UpdateRequest, settings: AnySettings) -> Task[tuple[str, Update]]:
    """The new adapter's id, and what it did. Drift and step size belong to the preview and play no part."""
    require_rewards(request.algorithm)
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
    job = UpdateJob(model.id, group, group.source, settings, request)
    adapter, result = yield from gpu.run(job)
    texts = [turn["content"] for turn in group.question.get("earlier", []) if turn["role"] != "system"]
    stage = Stage(problems="one group", method=algorithm.method, settings={"learning_rate": request.learning_rate})
    lineage = adapter.lineage.beginning(stage).after_a_step([prompt_key([*texts, group.question["prefix"]])])
    return keep_adapter(replace(adapter, lineage=lineage)), result


def _evaluation_plan(model: Model, request: EvaluateRequest) -> EvaluationPlan:
    problems = get_set(request.set_id)
    indices = problems.chosen(request.indices, services.limits.evaluated_problems)
    parts.check(request.reward)
    encoded = tuple(problems.problem(index, model, request) for index in indices)
    require_scores([problem.answer for problem in encoded], request.reward)
    return EvaluationPlan(encoded, request.samples, request.max_new_tokens, request.seed)


def evaluate(request: EvaluateRequest) -> Task[Kept[Evaluation]]:
    model = yield from services.catalogue.choose(request.model)
    job = EvaluateJob(
        model.id, Policy(resolve(model, request), float(request.temperature)), _evaluation_plan(model, request)
    )
    yield from parts.load_models(request.reward)

    def compute() -> Task[Evaluation]:
        found = marked((yield from gpu.run(job)), request.reward)
        if request.lazy:
            answers = [item.answer for item in get_set(request.set_id).items]
            problems = job.evaluation_plan.problems
            found.lazy = yield from lazy.tried(model, problems, answers, request.reward, request.max_new_tokens)
        return found

    key = job, [part.model_dump() for part in request.reward], request.lazy and request.set_id
    return (yield from services.cache.once(key, Evaluation, compute()))
