"""Changes as requests: two policies on one reply, or on a set."""

from tokenglass.rl.changes.answers import Answers, AnswersJob, unrelated_problems
from tokenglass.rl.changes.hand_over import HandOver, HandOverJob
from tokenglass.rl.changes.requests import HandOverRequest, OnSetRequest
from tokenglass.rl.group import Problem
from tokenglass.rl.problems.sets import Item
from tokenglass.rl.rewards import parts
from tokenglass.rl.training.evaluation import require_scores
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.changes.records import Remainder
from tokenglass.runtime.changes.replies import (
    Changes,
    ChangesJob,
    Checkpoints,
    PromptedReply,
    RemainderJob,
    prompted_reply,
)
from tokenglass.runtime.changes.requests import ChangesRequest, Comparison, RemainderRequest
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import PolicyRequest
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import gpu
from tokenglass.service.lookup import resolve
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services
from tokenglass.service.stored import get_set


def _sides(model: Model, request: Comparison) -> tuple[Adapter, Adapter]:
    """After, and before."""
    if not request.stack():
        raise Refusal("there is nothing to compare. Name an adapter or a steering vector.", field="adapter")
    before = resolve(model, PolicyRequest(adapters=request.against))
    return resolve(model, request).without_training(), before.without_training()


def _reply(model: Model, request: ChangesRequest) -> PromptedReply:
    return prompted_reply(model, prepare(model, request), request.reply_ids, request.max_new_tokens)


def _changes(job: ChangesJob) -> Task[Changes]:
    return job.result(services.catalogue.model(job.model), (yield from gpu.run(job)))


def changes(request: ChangesRequest, checkpoints: Checkpoints = ()) -> Task[Kept[Changes]]:
    model = yield from services.catalogue.choose(request.model)
    after, before = _sides(model, request)
    job = ChangesJob(model.id, after, before, _reply(model, request), tuple(checkpoints))
    return (yield from services.cache.once(job, Changes, _changes(job)))


def remainder(request: RemainderRequest) -> Task[Kept[Remainder]]:
    model = yield from services.catalogue.choose(request.model)
    if max(request.layers) >= (count := len(model.anatomy.layers)):
        raise Refusal(f"{max(request.layers)} is out of range; {model.id} has {count}, counted from 0.", field="layers")
    job = RemainderJob(model.id, _sides(model, request)[0], _reply(model, request), tuple(sorted(set(request.layers))))
    return (yield from services.cache.once(job, Remainder, gpu.run(job)))


def _problems(model: Model, request: OnSetRequest) -> Task[tuple[Problem, ...]]:
    problems = get_set(request.set_id)
    most = services.limits.compared_problems
    count = len(problems.items)
    if request.indices is None and count > most:
        raise Refusal(f"the set has {count:,} problems; choose at most {most:,} of them.", field="indices")
    if request.indices and max(request.indices) >= count:
        raise Refusal(
            f"{max(request.indices)} is out of range; the set has {count:,}, counted from 0.", field="indices"
        )
    parts.check(request.reward)
    yield from parts.load_models(request.reward)
    return tuple(problems.problem(index, model, request) for index in request.indices or range(count))


def answers_job(request: OnSetRequest) -> Task[AnswersJob]:
    model = yield from services.catalogue.choose(request.model)
    after, before = _sides(model, request)
    problems = yield from _problems(model, request)
    related = {*after.lineage.trained_on, *before.lineage.trained_on, *(Item(one.turns).key for one in problems)}
    unrelated = unrelated_problems(model, request.mode or get_set(request.set_id).mode, request.thinking, related)
    return AnswersJob(model.id, after, before, problems, unrelated, request.max_new_tokens, tuple(request.reward))


def _answers(job: AnswersJob) -> Task[Answers]:
    return job.result(services.catalogue.model(job.model), (yield from gpu.run(job)))


def answers(request: OnSetRequest) -> Task[Kept[Answers]]:
    job = yield from answers_job(request)
    return (yield from services.cache.once(job, Answers, _answers(job)))


def hand_over_job(request: HandOverRequest) -> Task[HandOverJob]:
    """Problems that the reward cannot score are left out."""
    model = yield from services.catalogue.choose(request.model)
    after, before = _sides(model, request)
    problems = yield from _problems(model, request)
    require_scores([problem.answer for problem in problems], request.reward)
    scored = tuple(problem for problem in problems if parts.can_score(problem.answer, request.reward))
    return HandOverJob(
        model=model.id,
        after=after,
        before=before,
        problems=scored,
        samples=request.samples,
        length=request.max_new_tokens,
        temperature=float(request.temperature),
        seed=request.seed,
        reward=tuple(request.reward),
        unscored=len(problems) - len(scored),
    )


def _hand_over(job: HandOverJob) -> Task[HandOver]:
    return job.result(services.catalogue.model(job.model), (yield from gpu.run(job)))


def hand_over(request: HandOverRequest) -> Task[Kept[HandOver]]:
    job = yield from hand_over_job(request)
    return (yield from services.cache.once(job, HandOver, _hand_over(job)))
