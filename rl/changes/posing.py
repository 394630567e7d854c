"""A comparison on a set's problems: what is asked, and the replies of many rows at once."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt

from rl.group import Problem
from rl.problems.sets import get_set
from rl.requests import Samples
from rl.rewards import parts
from rl.rewards.rules import Reply
from rl.settings import SamplingSettings
from runtime.base.errors import Refusal
from runtime.base.tasks import Task
from runtime.changes.requests import Comparison
from runtime.models.model import Model
from runtime.requests import Name, at_most
from runtime.services import services

Ids = tuple[int, ...]


class OnSetRequest(SamplingSettings, Comparison):
    set_id: Name
    indices: Annotated[list[NonNegativeInt], Field(min_length=1), at_most("compared_problems")] | None = None
    reward: parts.Parts = Field(default_factory=list, title="Reward")


class HandOverRequest(OnSetRequest):
    reward: Annotated[parts.Parts, Field(min_length=1)] = Field(title="Reward")
    samples: Samples = 8


def pose(model: Model, request: OnSetRequest) -> Task[tuple[Problem, ...]]:
    problems, most = get_set(request.set_id), services.limits.compared_problems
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


def scores_wholly(answer: str, reward: Sequence[parts.Part]) -> bool:
    return all(parts.can_score(answer, [part]) for part in reward)


def as_reply(model: Model, problem: Problem, ids: Ids, length: int) -> Reply:
    prompt = problem.prompt
    text = prompt.reader.read(model.vocabulary.spell(ids, after=prompt.encoded.ids)).text
    return Reply(text, problem.answer, ids, bool(ids) and ids[-1] in model.end_ids, length)
