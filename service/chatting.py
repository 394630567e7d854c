"""Chat as a request: a reply from the cache, or from one or more calls of the device."""

import secrets
from dataclasses import replace

from tokenglass.runtime.adapters.adapter import base_of
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import MAX_SEED
from tokenglass.runtime.base.tasks import Progress, Task, visitor
from tokenglass.runtime.generation.chat import DEFAULT_NEW_TOKENS, ChatJob, Replies, Speaker
from tokenglass.runtime.generation.prompts import require_room
from tokenglass.runtime.generation.sampling import GREEDY, is_greedy
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import ChatRequest, Sampling
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import gpu
from tokenglass.service.lookup import resolve
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services


class _Interrupted(Exception):
    """Carries a reply past the cache, which keeps only whole ones."""

    def __init__(self, replies: Replies) -> None:
        self.replies = replies


def _one_call(model: Model, job: ChatJob) -> Task[Replies]:
    """On ZeroGPU, as much of a long reply as fits one call."""
    longest = gpu.longest_work_seconds(model)
    needed = gpu.work_seconds(model, job.workload(model))
    if not model.on_zerogpu or job.options.num_beams > 1 or needed <= longest:
        return (yield from gpu.run(job))
    if visitor.get().only_asks_price:
        raise gpu.Quote(gpu.price_of(model, needed, longest))
    return (yield from gpu.run(replace(job, seconds=longest)))


def _in_calls_that_fit(job: ChatJob, in_one_call: bool) -> Task[Replies]:
    """A reply keeps what it has if a later call is refused."""
    while True:
        try:
            replies = yield from _one_call(services.catalogue.model(job.model), job)
        except Refusal as refusal:
            if not job.earlier or refusal.remedy not in ("cpu", "again"):
                raise
            cut_off = replace(job.earlier[-1], finish_reason="quota")
            raise _Interrupted(Replies((*job.earlier[:-1], cut_off), refusal.message)) from None
        if replies.each[-1].finish_reason:
            return replies
        job = replace(job, earlier=replies.each)
        if in_one_call:
            raise _Interrupted(replace(replies, rest=job))
        yield Progress("Going on in another call", partial=replies)


def _answer(job: ChatJob, in_one_call: bool) -> Task[Kept[Replies]]:
    whole = replace(job, earlier=())
    key = whole if job.max_new_tokens else _replay(whole, job.speakers[0].start)
    try:
        kept = yield from services.cache.once(key, Replies, _in_calls_that_fit(job, in_one_call))
    except _Interrupted as interrupted:
        return Kept(services.store.put(interrupted.replies), interrupted.replies)
    services.cache.remember(_replay(whole, kept.record.each[0].ids), kept.id)
    return kept


def next_call(replies: Replies) -> Task[Kept[Replies]]:
    """Goes on with replies that have a `rest`, for one more GPU call."""
    assert replies.rest is not None
    return (yield from _answer(replies.rest, in_one_call=True))


def chat(request: ChatRequest, *, beside_base: bool = False, in_one_call: bool = False) -> Task[Kept[Replies]]:
    """Answer a prompt. `beside_base` adds the base model's answer from the same seed, in the same GPU call.

    `in_one_call` is for a caller that can start the next call afresh, with a new ZeroGPU token.
    """
    model = yield from services.catalogue.choose(request.model)
    prepared = prepare(model, request)
    start = tuple(request.reply_ids)
    model.vocabulary.check(start, "reply_ids")
    if prepared.tools and prepared.tools.turns(start)[-1].stop < len(start):
        raise Refusal("they end inside a tool's result, where the model does not write.", field="reply_ids")
    if not prepared.tools and model.end_ids.intersection(start[:-1]):
        raise Refusal("nothing may follow an end token.", field="reply_ids")
    length = len(prepared.encoded) + len(start)
    new_tokens = request.max_new_tokens
    if new_tokens is None:
        new_tokens = max(1, min(DEFAULT_NEW_TOKENS, model.chat_context - length))
    require_room(length, new_tokens, model.chat_context, "Longest reply")

    settings = request.model_dump(include=set(Sampling.model_fields))
    if is_greedy(request) or request.num_beams > 1:
        settings["seed"] = None
    elif request.seed is None:
        settings["seed"] = secrets.randbelow(MAX_SEED + 1)
    speakers = [Speaker(resolve(model, request).without_training(), start)]
    if beside_base:
        speakers.append(Speaker(base_of(model.id), ()))
    reader = replace(prepared.reader, stops=tuple(request.stop))
    job = ChatJob(model.id, prepared.encoded, reader, tuple(speakers), settings=settings, max_new_tokens=new_tokens)
    return (yield from _answer(job, in_one_call))


def _replay(job: ChatJob, ids: tuple[int, ...]) -> ChatJob:
    """The job that only scores a finished reply, as a share link asks for it."""
    speakers = (replace(job.speakers[0], start=ids),)
    return replace(job, speakers=speakers, settings=GREEDY.model_dump(), max_new_tokens=0)
