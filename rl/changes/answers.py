"""Both models' greedy replies to some problems and to unrelated texts, and how the tokens changed over all of them."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from rl.changes.posing import Ids, OnSetRequest, as_reply, pose, written
from rl.conversations import Turn
from rl.group import Problem
from rl.problems.sets import get_set
from rl.rewards import parts
from runtime import gpu
from runtime.adapters.adapter import Adapter
from runtime.base.schema import Schema
from runtime.base.tasks import Progress, Task
from runtime.causes.records import Scored, scored
from runtime.changes.divergence import distributions, jensen_shannon
from runtime.generation.prompts import prepare
from runtime.generation.sampling import GREEDY, Start, working_bytes
from runtime.models import memory
from runtime.models.model import Model
from runtime.models.network import Network
from runtime.requests import Mode, Prompt
from runtime.services import services
from runtime.serving.result_cache import Kept

HARDLY_MOVED = 0.01  # nats of Jensen-Shannon divergence
_LISTED_TOKENS = 6
_UNRELATED: dict[Mode, tuple[str, ...]] = {
    "chat": (
        "Why do leaves turn yellow in autumn?",
        "Write one line of Python that reverses a list.",
        "Translate “good morning” into French.",
        "Suggest a name for a black cat.",
    ),
    "raw": (
        "Leaves turn yellow in autumn because",
        "def reverse(items):",
        "The French for “good morning” is",
        "In 1969, the first people to walk on the",
    ),
}


class Answered(Schema):
    prompt: str
    answer: str = ""
    before: str
    after: str
    reward_before: float | None = None
    reward_after: float | None = None
    js: Annotated[list[float], Field(min_length=1)]  # for each token of `after`


class Answers(Schema):
    rows: Annotated[list[Answered], Field(min_length=1)]
    unrelated: list[Answered]
    raised: list[Scored]  # each token's change of probability, summed along a reply and averaged over the replies
    lowered: list[Scored]


@dataclass(frozen=True)
class _Read:
    before: list[Ids]
    after: list[Ids]
    js: list[list[float]]
    raised: list[Scored]
    lowered: list[Scored]


@dataclass(frozen=True)
class _AnswersJob:
    model: str
    after: Adapter
    before: Adapter
    problems: tuple[Problem, ...]
    unrelated: tuple[Problem, ...]
    length: int

    def workload(self) -> gpu.Workload:
        model = services.catalogue.model(self.model)
        sizes = [len(problem.prompt) + self.length for problem in self.problems + self.unrelated]
        peak = working_bytes(model, max(sizes), len(sizes)) + 3 * memory.logits_bytes(model, self.length)
        return gpu.Workload(2 * self.length + 4 * len(sizes), 4 * sum(sizes), peak)

    def run(self, network: Network) -> Task[_Read]:
        prompts = [problem.prompt.encoded for problem in self.problems + self.unrelated]
        starts, replies = [Start(at) for at in range(len(prompts))], []
        for adapter, told in ((self.before, "Answering as before"), (self.after, "Answering as now")):
            with adapter.active(network):
                replies.append((yield from written(network, prompts, GREEDY, self.length, starts, told)))
        divergences: list[list[float]] = []
        shifts = []
        for prompt, ids in zip(prompts, replies[1], strict=True):
            yield Progress("Comparing the tokens", len(divergences) / len(prompts))
            with self.after.active(network):
                logp = distributions(network, prompt, ids)
            with self.before.active(network):
                base_logp = distributions(network, prompt, ids)
            divergences.append(jensen_shannon(logp, base_logp).tolist())
            shifts.append((logp.exp() - base_logp.exp()).sum(dim=0))
        shift = torch.stack(shifts[: len(self.problems)]).mean(dim=0)
        raised, lowered = (_furthest(network.model, shift, sign) for sign in (1, -1))
        return _Read(replies[0], replies[1], divergences, raised, lowered)


def _furthest(model: Model, shift: Tensor, sign: int) -> list[Scored]:
    top = (sign * shift).topk(_LISTED_TOKENS)
    moved = top.indices[top.values > 1e-4]
    return scored(model, moved.tolist(), shift[moved].tolist())


def _unrelated(model: Model, request: OnSetRequest, mode: Mode) -> tuple[Problem, ...]:
    prompts = (Prompt(text=text, mode=mode, thinking=request.thinking) for text in _UNRELATED[mode])
    return tuple(Problem(prepare(model, prompt), turns=(Turn("user", prompt.text or ""),)) for prompt in prompts)


def _compute(model: Model, job: _AnswersJob, reward: list[parts.Part]) -> Task[Answers]:
    read, rows = (yield from gpu.run(job)), []
    for at, problem in enumerate(job.problems + job.unrelated):
        before, after = (as_reply(model, problem, side[at], job.length) for side in (read.before, read.after))
        rewards = parts.totals(reward, [before, after]) if reward and at < len(job.problems) else [None, None]
        rows.append(
            Answered(
                prompt=problem.turns[-1].content,
                answer=problem.answer,
                before=before.text,
                after=after.text,
                reward_before=rewards[0],
                reward_after=rewards[1],
                js=read.js[at],
            )
        )
    count = len(job.problems)
    return Answers(rows=rows[:count], unrelated=rows[count:], raised=read.raised, lowered=read.lowered)


def answers(request: OnSetRequest) -> Task[Kept[Answers]]:
    model = yield from services.catalogue.choose(request.model)
    after, before = request.sides(model)
    problems = yield from pose(model, request)
    unrelated = _unrelated(model, request, request.mode or get_set(request.set_id).mode)
    job = _AnswersJob(model.id, after, before, problems, unrelated, request.max_new_tokens)
    key = job, [part.model_dump() for part in request.reward]
    return (yield from services.cache.once(key, Answers, _compute(model, job, request.reward)))
