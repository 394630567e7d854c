"""A run on a set, as far as every exported project describes it alike."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.algorithms.base import Algorithm
from tokenglass.rl.problems import material
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.rl.requests import TrainSetRequest
from tokenglass.rl.rewards import classifier, functions, parts
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.settings import MethodSettings
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.models.model import Model

Files = dict[str, str | bytes]  # by their paths in the project

GPUS = 8  # of the larger command in a project's README


@dataclass(frozen=True)
class Written:
    """What one library adds to a project."""

    files: Files
    settings: Json
    requirements: list[str]
    instructions: str  # for the README


@dataclass(frozen=True)
class Plan:
    model: Model
    problems: ProblemSet
    request: TrainSetRequest
    settings: MethodSettings
    teacher: Model | None = None

    @property
    def model_name(self) -> str:
        return source_of(self.model)

    @property
    def is_chat(self) -> bool:
        """Whether a trainer gets the same prompt by putting the messages through the chat template."""
        return (self.request.mode or self.problems.mode) == "chat" and not self.request.assistant_prefix

    @property
    def all_parts(self) -> list[Part]:
        return [*self.settings.parts, *self.request.check]

    @cached_property
    def splits(self) -> dict[str, list[int]]:
        """As in the app, without the problems that the method cannot use."""
        sides = self.problems.split(self.request.held_out, self.request.seed)
        return {
            name: list(filter(self._is_usable, each)) for name, each in zip(("train", "held_out"), sides, strict=True)
        }

    @cached_property
    def algorithm(self) -> Algorithm[Any]:
        return ALGORITHMS[self.request.algorithm](self.settings)

    def _is_usable(self, index: int) -> bool:
        item = self.problems.items[index]
        needs = self.algorithm.needs
        return parts.can_score(item.answer, self.settings.parts) if needs == "reward" else material.has(item, needs)

    def for_the_reward(self, index: int, *, with_prompt: bool) -> Json:
        """The rest of the row is one JSON text, since Arrow rejects mixed types and the trainers reserve names."""
        context = self.problems.context(index, self.request)
        row = {
            "answer": self.problems.items[index].answer,
            "other_answers": list(context.other_answers),
            "choices": list(context.choices),
            "columns": context.columns,
        }
        return row | ({"asked": json.dumps(context.as_in_trl())} if with_prompt else {})

    def reward_settings(self) -> Json:
        """What reward.py reads."""
        words = self.model.vocabulary
        markers = self.model.markers
        return {
            "model": self.model_name,
            "reward": _listed(self.settings.parts),
            "check": _listed(self.request.check),
            "max_new_tokens": self.request.max_new_tokens,
            "end_ids": sorted(self.model.end_ids),
            "special_tokens": sorted(filter(None, (words.decode((token,)) for token in words.special_ids))),
            "reasoning_markers": [markers.opening, markers.closing],
            "answer_marker": markers.answering,
            "starts_in_reasoning": self.problems.problem(0, self.model, self.request).prompt.reader.inside,
        }


def source_of(model: Model) -> str:
    return model.checkpoint.repo or model.spec.source or model.id


def _listed(listed: list[Part]) -> list[Json]:
    return [
        part.model_dump()
        | {
            "name": name,
            "model": classifier.offered_name(part.model) if part.rule == "model" else None,
            "function": functions.offered(part.function).name if part.rule == "python" else None,
        }
        for part, name in zip(listed, parts.names_of(listed), strict=True)
    ]
