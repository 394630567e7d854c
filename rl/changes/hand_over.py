"""A new skill, or a new way to begin? One side writes the first k tokens, and the other one the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from tokenglass.rl.changes.requests import Ids, scores_wholly
from tokenglass.rl.group import Problem, as_reply
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.marks import Mark, total_of
from tokenglass.rl.training.evaluation import interval, mean_reward, passes_of
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.changes.sides import Pair, Side
from tokenglass.runtime.generation.sampling import Start, generate, working_bytes
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import Sampling

_ROWS_AT_ONCE = 256  # for an estimate of the passes


class Estimate(Schema):
    """A mean over the problems, with its 95% interval."""

    mean: float
    low: float
    high: float


class HandedOver(Schema):
    tokens: NonNegativeInt
    reward: Estimate
    alone: float  # what those first tokens earn with nothing after them
    opening: str  # of the first problem's first sample
    rest: str


class HandOver(Schema):
    problems: NonNegativeInt  # that the reward can score
    unscored: NonNegativeInt = 0  # left out of everything
    partly_scored: NonNegativeInt = 0  # left out of pass@k: with a part missing, none of them earns the full reward
    curve: Annotated[list[HandedOver], Field(min_length=2)]  # from none of the reply to all of it
    gain: Estimate  # from the first point to the last, problem by problem
    pass_before: list[Estimate]  # for k from 1; empty if all are partly scored, or none can count as solved
    pass_after: list[Estimate]

    @model_validator(mode="after")
    def _aligned(self) -> "HandOver":
        if len(self.pass_before) != len(self.pass_after):
            raise ValueError("its two pass@k curves differ in length")
        return self


def cuts(length: int) -> list[int]:
    """0 to 6, and then 8, 16, 32 and so on, below the length."""
    return [cut for cut in (*range(7), *(2**power for power in range(3, length.bit_length()))) if cut < length]


@dataclass(frozen=True)
class HandOverJob:
    after: Adapter
    before: Adapter
    problems: tuple[Problem, ...]
    samples: int
    length: int
    temperature: float
    seed: int
    reward: tuple[parts.Part, ...]
    unscored: int

    def workload(self, model: Model) -> Workload:
        rounds = len(cuts(self.length)) + 1
        rows = len(self.problems) * self.samples
        longest = max(len(problem.prompt) for problem in self.problems)
        passes = rounds * (self.length + 2) * math.ceil(rows / _ROWS_AT_ONCE)
        tokens = rounds * (len(self.problems) * longest + rows * self.length)
        return Workload(passes, tokens, working_bytes(model, longest + self.length, rows))

    def run(self, after: Side, before: Side) -> Task[dict[int, list[Ids]]]:
        """All rows for each cut. A row has the same random numbers in every cut, so only the models differ."""
        prompts = [problem.prompt.encoded for problem in self.problems]
        settings = Sampling(temperature=self.temperature, seed=self.seed)
        starts = [Start(at) for at in range(len(prompts)) for _ in range(self.samples)]
        with after.active():
            own = yield from generate(after.network, prompts, settings, self.length, starts, "Sampling the first model")
        before.require_known(list(chain(*own)))
        pair = Pair(after.model, before.model)
        rows = {}
        with before.active():
            for cut in cuts(self.length):
                if cut >= max(map(len, own)):
                    rows[cut] = own
                    continue
                begun = [Start(start.prompt, ids[:cut]) for start, ids in zip(starts, own, strict=True)]
                message = f"Handing over after token {cut}" if cut else "Sampling the other model"
                written = yield from generate(before.network, prompts, settings, self.length, begun, message)
                rows[cut] = list(map(pair.cut_at_its_end, written))
        return rows | {self.length: own}

    def result(self, pair: Pair, rows: dict[int, list[Ids]]) -> HandOver:
        return _summed_up(pair.reader, self, rows)


def _estimate(values: Sequence[float] | np.ndarray) -> Estimate:
    low, high = interval(values)
    return Estimate(mean=float(np.mean(values)), low=low, high=high)


def _summed_up(model: Model, job: HandOverJob, rows: dict[int, list[Ids]]) -> HandOver:
    reward = job.reward
    whole = [at for at, problem in enumerate(job.problems) if scores_wholly(problem.answer, reward)]

    def marked(replies: Sequence[Ids]) -> list[list[list[Mark]]]:
        """By problem, and then by reply."""
        groups = (replies[start : start + job.samples] for start in range(0, len(replies), job.samples))
        return [
            parts.mark_each(reward, [as_reply(model, problem, ids, job.length) for ids in group])
            for problem, group in zip(job.problems, groups, strict=True)
        ]

    def rewards(marks: list[list[list[Mark]]]) -> list[parts.Scores]:
        return [list(map(total_of, of_problem)) for of_problem in marks]

    def means(scores: list[parts.Scores]) -> np.ndarray:
        return np.array([mean_reward(of_problem) or 0.0 for of_problem in scores])

    def point(cut: int) -> HandedOver:
        tokens = model.vocabulary.spell(rows[cut][0], after=job.problems[0].prompt.encoded.ids)
        opening, rest = ("".join(one.text for one in part if not one.special) for part in (tokens[:cut], tokens[cut:]))
        alone = float(means(rewards(marked([ids[:cut] for ids in rows[cut]]))).mean())
        return HandedOver(tokens=cut, reward=_estimate(means(earned[cut])), alone=alone, opening=opening, rest=rest)

    def passes(cut: int) -> list[Estimate]:
        if not tells_solved:
            return []
        return list(map(_estimate, np.array([passes_of(earned[cut][at], reward) for at in whole]).T))

    marks = {cut: marked(replies) for cut, replies in rows.items()}
    earned = {cut: rewards(of_cut) for cut, of_cut in marks.items()}
    tells_solved = parts.tells_solved(reward, chain(*marks[0], *marks[job.length]))
    return HandOver(
        problems=len(job.problems),
        unscored=job.unscored,
        partly_scored=len(job.problems) - len(whole),
        curve=list(map(point, rows)),
        gain=_estimate(means(earned[job.length]) - means(earned[0])),
        pass_before=passes(0),
        pass_after=passes(job.length),
    )
