"""A comparison on a set's problems: what is asked, and the replies of many rows at once."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt

from tokenglass.rl.requests import Samples
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import SamplingSettings
from tokenglass.runtime.changes.requests import Comparison
from tokenglass.runtime.requests import Name, at_most

Ids = tuple[int, ...]


class OnSetRequest(SamplingSettings, Comparison):
    set_id: Name
    indices: Annotated[list[NonNegativeInt], Field(min_length=1), at_most("compared_problems")] | None = None
    reward: parts.Parts = Field(default_factory=list, title="Reward")


class HandOverRequest(OnSetRequest):
    reward: Annotated[parts.Parts, Field(min_length=1)] = Field(title="Reward")
    samples: Samples = 8


def scores_wholly(answer: str, reward: Sequence[parts.Part]) -> bool:
    return all(parts.can_score(answer, [part]) for part in reward)
