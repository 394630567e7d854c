"""A whole comparison in one GPU call, for ZeroGPU, which allows a visitor few of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenglass.rl.changes.answers import Answers, AnswersJob, Replies
from tokenglass.rl.changes.hand_over import HandOver, HandOverJob
from tokenglass.rl.changes.requests import HandOverRequest, Ids, OnSetRequest
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.changes.replies import Changes, ChangesJob, Checkpoints, PromptedReply, Recorded, prompted_reply
from tokenglass.runtime.changes.sides import Pair, Side
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import comparing, gpu, pairs
from tokenglass.service.services import services


@dataclass(frozen=True)
class Compared:
    """What did not fit the call is None."""

    answers: Answers
    row: int  # the problem whose reply changed most
    reply: Kept[Changes] | None
    skill: HandOver | None


@dataclass(frozen=True)
class _Outcome:
    replies: Replies
    row: int
    recorded: Recorded | None
    handed_over: dict[int, list[Ids]] | None


@dataclass(frozen=True)
class _TogetherJob:
    answering: AnswersJob
    candidates: tuple[PromptedReply, ...]  # one for each problem; with none, no reply is read
    checkpoints: Checkpoints
    handing_over: HandOverJob | None

    @property
    def after(self) -> Adapter:
        return self.answering.after

    @property
    def before(self) -> Adapter:
        return self.answering.before

    def reading(self, row: int, written: Ids = ()) -> ChangesJob:
        reply = replace(self.candidates[row], ids=self.candidates[row].ids or written)
        return ChangesJob(self.after, self.before, reply, tuple(self.checkpoints))

    def workload(self, model: Model) -> Workload:
        loads = [self.answering.workload(model)]
        if self.candidates:
            sizes = [len(reply.prompt) + reply.length for reply in self.candidates]
            loads.append(self.reading(sizes.index(max(sizes))).workload(model))
        if self.handing_over:
            loads.append(self.handing_over.workload(model))
        return Workload(
            passes=sum(load.passes for load in loads),
            tokens=sum(load.tokens for load in loads),
            memory=max(load.memory for load in loads),
        )

    def run(self, after: Side, before: Side) -> Task[_Outcome]:
        replies = yield from self.answering.run(after, before)
        # A reward model runs on the CPU, and the GPU is not held for it.
        rules = tuple(part for part in self.answering.reward if part.rule != "model")
        row = replace(self.answering, reward=rules).result(Pair(after.model, before.model), replies).most_changed
        recorded = (yield from self.reading(row, replies.after[row]).run(after, before)) if self.candidates else None
        handed_over = (yield from self.handing_over.run(after, before)) if self.handing_over else None
        return _Outcome(replies, row, recorded, handed_over)


def _fitting(model: Model, whole: _TogetherJob) -> _TogetherJob:
    """Drops the hand-over and then the reading, while the job is longer than one call."""
    for job in (whole, replace(whole, handing_over=None)):
        if gpu.work_seconds(model, pairs.OnBothSides(job).workload(model)) <= gpu.longest_work_seconds(model):
            return job
    return replace(whole, handing_over=None, candidates=())


def _compute(pair: Pair, job: _TogetherJob) -> Task[Compared]:
    outcome = yield from gpu.run(pairs.OnBothSides(job))
    reply = None
    if outcome.recorded:
        reading = job.reading(outcome.row, outcome.replies.after[outcome.row])
        found = reading.result(pair, outcome.recorded)
        reply = Kept(services.store.put(found), found)
        services.cache.remember(reading, reply.id)  # a click on its prompt costs no second call
    skill = job.handing_over.result(pair, outcome.handed_over) if job.handing_over and outcome.handed_over else None
    return Compared(job.answering.result(pair, outcome.replies), outcome.row, reply, skill)


def compare(
    on_set: OnSetRequest, handing: HandOverRequest | None, reply_ids: Sequence[Sequence[int]], checkpoints: Checkpoints
) -> Task[Kept[Compared]]:
    """`reply_ids` has, for each problem, a reply to read in place of the greedy one, or nothing."""
    answering = yield from comparing.answers_job(on_set)
    pair = pairs.of(answering)
    candidates = tuple(
        prompted_reply(pair, problem.prompt, ids, on_set.max_new_tokens)
        for problem, ids in zip(answering.problems, reply_ids, strict=True)
    )
    handing_over = (yield from comparing.hand_over_job(handing)) if handing else None
    job = _fitting(pair.after, _TogetherJob(answering, candidates, checkpoints, handing_over))
    return (yield from services.cache.once(job, Compared, _compute(pair, job)))
