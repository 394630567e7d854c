"""What the browser holds for the Start tab: the open lesson, and the reader's guesses."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from tokenglass.runtime.base.roles import Role
from tokenglass.ui.framework.state import Index, Owners, State

LessonName = Literal["predict", "sft", "dpo", "grpo", "hack", "tools", "inside"]  # also the names of their cards
_Guess = Annotated[int, Field(ge=0, le=100, title="Your guess, in percent")]  # or the place of a choice


class StartState(State):
    owners = Owners(selection=("lesson", "guesses", "answered", "position"))

    lesson: LessonName | None = None
    # Whoever opens a link guesses for themselves.
    guesses: Annotated[dict[LessonName, _Guess], Role.VISIT] = Field(default_factory=dict)
    answered: Annotated[dict[LessonName, bool], Role.VISIT] = Field(default_factory=dict)
    position: Index = 0  # in the text of the first lesson


def from_link(state: StartState, parameters: Mapping[str, Any]) -> None:
    if card := parameters.get("card"):
        state.lesson = card if card in get_args(LessonName) else None
