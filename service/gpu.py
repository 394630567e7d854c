"""The one way to the device. A job goes in; progress and a plain record come out."""

import html
import math
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import spaces
import torch

from tokenglass.runtime.base.errors import Refusal, explain, summary
from tokenglass.runtime.base.tasks import Done, Progress, Task, Visitor, cancellation, visitor, without_turns
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Job, Workload, become_a_worker
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.job_queue import in_background
from tokenglass.service import replaying
from tokenglass.service.services import services

T = TypeVar("T")

# Cautious guesses, not measurements. `make gpu-check` prints what each action takes beside what it asks for.
_START_SECONDS = 4.0
_MOVED_BYTES_PER_SECOND = 2e9
_READ_BYTES_PER_SECOND = 1e9  # of a model that is not packed
_SECONDS_PER_LAYER_PASS = 0.0015
_FLOPS = 2e13
_CPU_FLOPS = 5e10  # two cores of a Space

_CLIENT_FACTOR = 1.5  # on some GPUs, `spaces` asks for this many times our duration
_LEAST_WORK_SECONDS = 10

_EXPIRED = "ZeroGPU's token for this request has expired. That says nothing of your quota: try again."
_NO_MORE_CALLS = (
    "You have made as many GPU calls as ZeroGPU allows you in a day. It counts calls as well as seconds, and allows "
    "more to those who are signed in to Hugging Face."
)


@dataclass(frozen=True)
class Price:
    """What an action takes of a visitor's ZeroGPU quota, which counts both."""

    calls: int
    seconds: int

    def __str__(self) -> str:
        if self.calls == 1:
            return f"1 GPU call, about {self.seconds} seconds"
        return f"about {self.calls} GPU calls, {self.seconds} seconds"


class Quote(BaseException):
    """Raised in place of running a job, for a visitor who only asks its price."""

    def __init__(self, price: Price | None) -> None:
        self.price = price  # None if it takes no quota


def price_of(model: Model, seconds: float, per_call: float = math.inf) -> Price | None:
    """Of so many seconds of work, cut into calls. None for a model that takes no quota."""
    if not model.on_zerogpu:
        return None
    calls = max(1, math.ceil(seconds / per_call))
    return Price(calls, quota_seconds(math.ceil(calls * waking_seconds(model) + seconds)))


def estimate_seconds(model: Model, workload: Workload) -> int:
    """What to request from ZeroGPU. It refuses a request beyond the quota left, and serves short ones first."""
    return math.ceil(waking_seconds(model) + work_seconds(model, workload))


def loading_seconds(model: Model) -> float:
    return 0 if model.spec.packed else model.weight_bytes / _READ_BYTES_PER_SECOND


def waking_seconds(model: Model) -> float:
    """Any call may meet a cold worker."""
    return _START_SECONDS + services.catalogue.packed_bytes() / _MOVED_BYTES_PER_SECOND + loading_seconds(model)


def longest_work_seconds(model: Model) -> int:
    """What one ZeroGPU call has left for its work."""
    whole = math.floor(services.limits.zerogpu_call_seconds / _CLIENT_FACTOR)
    return max(whole - math.ceil(waking_seconds(model)), _LEAST_WORK_SECONDS)


def quota_seconds(seconds: float) -> int:
    """The most that the scheduler is asked for, given our duration."""
    return math.ceil(seconds * _CLIENT_FACTOR)


def work_seconds(model: Model, workload: Workload) -> float:
    if workload.budget is not None:
        return workload.budget
    if other := workload.beside:  # priced as if the slower of the two did all the work
        return loading_seconds(other) + max(_running_seconds(each, workload) for each in (model, other))
    return _running_seconds(model, workload)


def _running_seconds(model: Model, workload: Workload) -> float:
    launches = workload.passes * len(model.anatomy.layers) * _SECONDS_PER_LAYER_PASS
    return launches + workload.tokens * 2 * model.anatomy.parameters / _FLOPS


def _second_weights(model: Model, other: Model | None) -> float:
    """What a second model takes of the first one's device. Packed weights are counted already."""
    if other is None or other.on_cpu != model.on_cpu or (other.on_zerogpu and other.spec.packed):
        return 0
    return other.weight_bytes


def expected_seconds(model: Model, workload: Workload) -> float:
    """On whichever device the model is."""
    if model.on_cpu:
        return workload.tokens * 2 * model.anatomy.parameters / _CPU_FLOPS
    return work_seconds(model, workload)


def run(job: Job[T]) -> Task[T]:
    model = services.catalogue.model(job.model)
    if not visitor.get().may_spend and (recorded := replaying.result_of(model, job)) is not None:
        return recorded  # only an example or a link is looked up
    workload = job.workload(model)
    needed = workload.memory + _second_weights(model, workload.beside)
    memory.require_memory(model, needed, services.catalogue.packed_bytes())
    if model.on_zerogpu and work_seconds(model, workload) > longest_work_seconds(model):
        raise Refusal(
            f"This would ask for about {quota_seconds(estimate_seconds(model, workload))} GPU seconds at once; the "
            f"limit is {services.limits.zerogpu_call_seconds:g}. Make it shorter or smaller.",
            "cpu",
        )
    seconds = estimate_seconds(model, workload)
    if visitor.get().only_asks_price:
        raise Quote(price_of(model, work_seconds(model, workload)))
    if model.on_zerogpu and not visitor.get().may_spend:
        price = price_of(model, work_seconds(model, workload))
        raise Refusal(f"Computing this on {model.id} uses some of your GPU quota: {price}.", "spend")
    if other := workload.beside:
        yield from services.catalogue.open(job.model, beside=other.id)
        yield from services.catalogue.open(other.id, beside=job.model)
    else:
        yield from services.catalogue.open(job.model)
    if not model.on_zerogpu:
        share = workload.memory / memory.batch_bytes(model) if workload.takes_turns else None
        return (yield from services.queue.run(_execute(job), share))
    return (yield from in_background(_through_worker(job, seconds), "Waiting for a GPU"))


def _execute(job: Job[T]) -> Task[T]:
    workload = job.workload(services.catalogue.model(job.model))
    network = yield from services.catalogue.resident(job.model, workload.beside.id if workload.beside else None)
    if workload.takes_turns:  # as a decorator it also steps aside at each yield
        return (yield from torch.inference_mode()(job.run)(network))
    with torch.no_grad():  # grad mode belongs to the thread, so it is set for each job
        return (yield from job.run(network))


@spaces.GPU(duration=lambda _, seconds, __: seconds)
def _in_worker(job: Job[Any], seconds: int, asker: Visitor) -> Generator[Progress | Done | Refusal, None, None]:
    become_a_worker()
    # A worker inherits the context of the request that forked it, and outlives that request.
    cancellation.set(None)
    visitor.set(asker)
    try:
        yield Done((yield from without_turns(_execute(job))))
    except Exception as error:
        # As a value: raised, it would lose its message and discard the warm worker.
        yield explain(error)
        if "CUDA error" in str(error):
            raise  # this worker's GPU context is beyond use


def _through_worker(job: Job[T], seconds: int) -> Task[T]:
    outcome: Done | Refusal = Refusal("The GPU worker ended without a result.", "cpu")
    try:
        # Read to the end, so that the GPU is released before the result is used.
        with closing(_in_worker(job, seconds, visitor.get())) as updates:
            for update in updates:
                if isinstance(update, Progress):
                    yield update
                else:
                    outcome = update
    except Exception as error:  # noqa: BLE001 (spaces raises Gradio's error class, which is not imported here)
        outcome = outcome if isinstance(outcome, Done) else _scheduler_refusal(error)
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome.value


def _scheduler_refusal(error: Exception) -> Refusal:
    """`spaces` raises one class for every cause, and tells them apart only in words."""
    message = html.unescape(re.sub(r"<[^>]+>", "", str(getattr(error, "message", summary(error)))))
    if "Expired ZeroGPU proxy token" in message:
        return Refusal(_EXPIRED, "again")
    if "runs limit" in message:
        return Refusal(_NO_MORE_CALLS, "cpu")
    if "aborted" in message:
        message = "The GPU worker was stopped before it finished: it ran out of time, or was killed."
    return Refusal(f"{getattr(error, 'title', 'ZeroGPU failed')}: {message}", "cpu")
