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
from tokenglass.runtime.changes.sides import Pair
from tokenglass.runtime.generation.prompts import require_room
from tokenglass.runtime.requests import PolicyRequest
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import gpu, pairs
from tokenglass.service.lookup import resolve
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services
from tokenglass.service.stored import get_set


def _adapters(pair: Pair, request: Comparison) -> tuple[Adapter, Adapter]:
    """After, and before."""
    if pair.is_one_model and not request.stack():
        raise Refusal(
            "there is nothing to compare. Name an adapter, a steering vector or another model.", field="adapter"
        )
    before = resolve(pair.before, PolicyRequest(adapters=request.against))
    return resolve(pair.after, request).without_training(), before.without_training()


def _reply(pair: Pair, request: ChangesRequest) -> PromptedReply:
    return prompted_reply(pair, prepare(pair.after, request), request.reply_ids, request.max_new_tokens)


def _changes(job: ChangesJob) -> Task[Changes]:
    return job.result(pairs.of(job), (yield from gpu.run(pairs.OnBothSides(job))))


def changes(request: ChangesRequest, checkpoints: Checkpoints = ()) -> Task[Kept[Changes]]:
    pair = yield from pairs.choose(request)
    after, before = _adapters(pair, request)
    job = ChangesJob(after, before, _reply(pair, request), tuple(checkpoints))
    return (yield from services.cache.once(job, Changes, _changes(job)))


def remainder(request: RemainderRequest) -> Task[Kept[Remainder]]:
    if request.against_model:
        raise Refusal("only an adapter can be switched off, so leave the other model out.", field="against_model")
    pair = yield from pairs.choose(request)
    model = pair.after
    if max(request.layers) >= (count := len(model.anatomy.layers)):
        raise Refusal(f"{max(request.layers)} is out of range; {model.id} has {count}, counted from 0.", field="layers")
    job = RemainderJob(model.id, _adapters(pair, request)[0], _reply(pair, request), tuple(sorted(set(request.layers))))
    return (yield from services.cache.once(job, Remainder, gpu.run(job)))


def _problems(pair: Pair, request: OnSetRequest) -> Task[tuple[Problem, ...]]:
    if request.tools:
        raise Refusal("Changes compares replies of one turn. /evaluate measures a policy with tools.", field="tools")
    problems = get_set(request.set_id)
    indices = problems.chosen(request.indices, services.limits.compared_problems)
    parts.check(request.reward)
    yield from parts.load_models(request.reward)
    chosen = tuple(problems.problem(index, pair.after, request) for index in indices)
    if not pair.is_one_model:
        require_room(max(len(problem.prompt) for problem in chosen), request.max_new_tokens, pair.context)
    return chosen


def answers_job(request: OnSetRequest) -> Task[AnswersJob]:
    pair = yield from pairs.choose(request)
    after, before = _adapters(pair, request)
    problems = yield from _problems(pair, request)
    related = {*after.lineage.trained_on, *before.lineage.trained_on, *(Item(one.turns).key for one in problems)}
    unrelated = unrelated_problems(pair.after, request.mode or get_set(request.set_id).mode, request.thinking, related)
    return AnswersJob(after, before, problems, unrelated, request.max_new_tokens, tuple(request.reward))


def _answers(job: AnswersJob) -> Task[Answers]:
    return job.result(pairs.of(job), (yield from gpu.run(pairs.OnBothSides(job))))


def answers(request: OnSetRequest) -> Task[Kept[Answers]]:
    job = yield from answers_job(request)
    return (yield from services.cache.once(job, Answers, _answers(job)))


def hand_over_job(request: HandOverRequest) -> Task[HandOverJob]:
    """Problems that the reward cannot score are left out."""
    pair = yield from pairs.choose(request)
    after, before = _adapters(pair, request)
    problems = yield from _problems(pair, request)
    require_scores([problem.answer for problem in problems], request.reward)
    scored = tuple(problem for problem in problems if parts.can_score(problem.answer, request.reward))
    return HandOverJob(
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
    return job.result(pairs.of(job), (yield from gpu.run(pairs.OnBothSides(job))))


def hand_over(request: HandOverRequest) -> Task[Kept[HandOver]]:
    job = yield from hand_over_job(request)
    return (yield from services.cache.once(job, HandOver, _hand_over(job)))
