"""What an adapter was trained on. It travels with the weights, so that no later run holds out what they have seen."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from tokenglass.runtime.base.schema import Json, Schema

VERSION = 1

_Keys = Annotated[list[Annotated[str, Field(max_length=16)]], Field(max_length=1_000_000)]


def prompt_key(texts: Iterable[str]) -> str:
    """For a prompt's turns without its system prompt. Spacing and letter case make no new problem.

    It is a digest, so that an adapter's file does not spell out the prompts.
    """
    words = " ".join(texts).casefold().split()
    return hashlib.sha256(" ".join(words).encode(errors="replace")).hexdigest()[:16]


class Stage(Schema):
    """A stretch of steps with the same problems and settings."""

    problems: Annotated[str, Field(max_length=500)]  # their name
    method: Annotated[str, Field(max_length=100)]
    steps: NonNegativeInt = 0
    left: NonNegativeInt = 0  # asked for, and not done
    settings: Json = Field(default_factory=dict)


class Lineage(Schema):
    version: Literal[1] = 1
    stages: Annotated[list[Stage], Field(max_length=10_000)] = Field(default_factory=list)
    trained_on: _Keys = Field(default_factory=list)
    held_out: _Keys = Field(default_factory=list)  # by its latest run, for the next to hold out too
    is_complete: bool = True  # false where some of the weights were trained elsewhere

    @property
    def steps_left(self) -> int:
        return self.stages[-1].left if self.stages else 0

    def beginning(self, stage: Stage, held_out: Iterable[str] = ()) -> "Lineage":
        """With the settings of the last stage, that one goes on."""
        stages = [earlier.model_copy(update={"left": 0}) for earlier in self.stages if earlier.steps]
        if stages and (stages[-1].problems, stages[-1].settings) == (stage.problems, stage.settings):
            stage = stage.model_copy(update={"steps": stages.pop().steps})
        return self.model_copy(update={"stages": [*stages, stage], "held_out": sorted(set(held_out)) or self.held_out})

    def after_a_step(self, prompts: Iterable[str]) -> "Lineage":
        stages = self.stages[:-1]
        for last in self.stages[-1:]:  # a loop of one's own may have begun none
            stages.append(last.model_copy(update={"steps": last.steps + 1, "left": max(last.left - 1, 0)}))
        return self.model_copy(update={"stages": stages, "trained_on": sorted({*self.trained_on, *prompts})})


UNKNOWN = Lineage(is_complete=False)


def merged(lineages: Sequence[Lineage]) -> Lineage:
    """Of adapters that are stacked."""
    return Lineage(
        stages=[stage.model_copy(update={"left": 0}) for lineage in lineages for stage in lineage.stages],
        trained_on=sorted({key for lineage in lineages for key in lineage.trained_on}),
        held_out=sorted({key for lineage in lineages for key in lineage.held_out}),
        is_complete=all(lineage.is_complete for lineage in lineages),
    )
