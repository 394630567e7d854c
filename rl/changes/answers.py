"""Both models' greedy replies to some problems and to unrelated texts, and how the tokens changed over all of them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from tokenglass.rl.changes.requests import Ids
from tokenglass.rl.conversations import Turn
from tokenglass.rl.group import Problem, as_reply
from tokenglass.rl.problems.sets import Item
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.marks import Mark, total_of
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes.records import Scored, scored
from tokenglass.runtime.changes.divergence import jensen_shannon
from tokenglass.runtime.changes.rounding import probability_error
from tokenglass.runtime.changes.sides import Pair, Side, aligned
from tokenglass.runtime.generation.prompts import prepare
from tokenglass.runtime.generation.sampling import GREEDY, Start, generate, working_bytes
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import Mode, Prompt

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
    ids: list[NonNegativeInt] = Field(default_factory=list)  # of `after`
    trained_on: bool = False
    marks_before: list[Mark] = Field(default_factory=list)
    marks_after: list[Mark] = Field(default_factory=list)

    @property
    def gain(self) -> float | None:
        if self.reward_before is None or self.reward_after is None:
            return None
        return self.reward_after - self.reward_before


class Answers(Schema):
    rows: Annotated[list[Answered], Field(min_length=1)]
    unrelated: list[Answered]
    raised: list[Scored]  # each token's change of probability, summed along a reply and averaged over the replies
    lowered: list[Scored]
    knows_its_training: bool | None = None  # false where the first side may have seen more than `trained_on` says

    @property
    def most_changed(self) -> int:
        """The row whose reward moved furthest, up or down. Among equals, the one whose predictions did."""
        changes = [(abs(row.gain or 0), max(row.js)) for row in self.rows]
        return changes.index(max(changes))


@dataclass(frozen=True)
class Replies:
    before: list[Ids]
    after: list[Ids]
    js: list[list[float]]
    raised: list[Scored]
    lowered: list[Scored]


@dataclass(frozen=True)
class AnswersJob:
    after: Adapter
    before: Adapter
    problems: tuple[Problem, ...]
    unrelated: tuple[Problem, ...]
    length: int
    reward: tuple[parts.Part, ...]

    def workload(self, model: Model) -> Workload:
        sizes = [len(problem.prompt) + self.length for problem in self.problems + self.unrelated]
        peak = working_bytes(model, max(sizes), len(sizes)) + 3 * memory.logits_bytes(model, self.length)
        return Workload(2 * self.length + 4 * len(sizes), 4 * sum(sizes), peak)

    def run(self, after: Side, before: Side) -> Task[Replies]:
        pair = Pair(after.model, before.model)
        prompts = [problem.prompt.encoded for problem in self.problems + self.unrelated]
        starts = [Start(at) for at in range(len(prompts))]
        replies = []
        for side, message in ((before, "Answering as before"), (after, "Answering as now")):
            with side.active():
                written = yield from generate(side.network, prompts, GREEDY, self.length, starts, message)
            replies.append(list(map(pair.cut_at_its_end, written)))
        divergences: list[list[float]] = []
        shifts = []
        for prompt, ids in zip(prompts, replies[1], strict=True):
            yield Progress("Comparing the tokens", len(divergences) / len(prompts))
            logp, base_logp = aligned(after.logprobs(prompt, ids), before.logprobs(prompt, ids))
            divergences.append(jensen_shannon(logp, base_logp).tolist())
            shifts.append((logp.exp() - base_logp.exp()).sum(dim=0))
        shift = torch.stack(shifts[: len(self.problems)]).mean(dim=0)
        raised, lowered = (_furthest(pair, shift, sign) for sign in (1, -1))
        return Replies(replies[0], replies[1], divergences, raised, lowered)

    def result(self, pair: Pair, replies: Replies) -> Answers:
        model = pair.reader
        count = len(self.problems)
        seen = set(self.after.lineage.trained_on)
        rows = []
        for at, problem in enumerate(self.problems + self.unrelated):
            before, after = (as_reply(model, problem, ids[at], self.length) for ids in (replies.before, replies.after))
            marks = parts.mark_each(self.reward if at < count else [], [before, after])
            rows.append(
                Answered(
                    prompt=problem.turns[-1].content,
                    answer=problem.answer,
                    before=before.text,
                    after=after.text,
                    reward_before=total_of(marks[0]),
                    reward_after=total_of(marks[1]),
                    marks_before=marks[0],
                    marks_after=marks[1],
                    js=replies.js[at],
                    ids=list(replies.after[at]),
                    trained_on=Item(problem.turns).key in seen,
                )
            )
        return Answers(
            rows=rows[:count],
            unrelated=rows[count:],
            raised=replies.raised,
            lowered=replies.lowered,
            knows_its_training=pair.is_one_model and self.after.lineage.is_complete,
        )


def _furthest(pair: Pair, shift: Tensor, sign: int) -> list[Scored]:
    top = (sign * shift).topk(_LISTED_TOKENS)
    moved = top.indices[top.values > max(probability_error(pair.after), probability_error(pair.before))]
    return scored(pair.after, moved.tolist(), shift[moved].tolist())


def unrelated_problems(model: Model, mode: Mode, thinking: bool, related: Collection[str]) -> tuple[Problem, ...]:
    """Without those whose keys are `related`."""
    texts = [text for text in _UNRELATED[mode] if Item(text).key not in related]
    prompts = [prepare(model, Prompt(text=text, mode=mode, thinking=thinking)) for text in texts]
    return tuple(Problem(prompt, turns=(Turn("user", text),)) for prompt, text in zip(prompts, texts, strict=True))
