"""What a lesson is made of: a question with two ways to guess, and the result that the guess is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button, Text
from tokenglass.ui.framework.blocks import counted
from tokenglass.ui.tabs.results import within
from tokenglass.ui.tabs.start.state import LessonName, StartState


@dataclass(frozen=True)
class Choice:
    question: str
    options: Sequence[str]
    right: int | None  # None if the recording fits none of them

    def inputs(self, _: StartState, name: LessonName) -> Block:
        buttons = (
            Button(option, assign={f"guesses.{name}": at, f"answered.{name}": True})
            for at, option in enumerate(self.options)
        )
        return blocks.box("options", *buttons)

    def compared(self, guess: int) -> str:
        said = f"You guessed: “{self.options[within(guess, len(self.options))]}”"
        if self.right is None:
            return f"{said} None of the answers quite fits what happened in this run."
        return f"{said} " + ("That is right." if guess == self.right else f"In fact: “{self.options[self.right]}”")


@dataclass(frozen=True)
class Estimate:
    question: str
    share: float
    interval: tuple[float, float] | None = None  # 95%, for a share that was measured on samples

    def inputs(self, state: StartState, name: LessonName) -> Block:
        return blocks.box(
            "row estimate",
            controls.slider(state, f"guesses.{name}", 1, fallback=0),
            Button("Show the answer", assign={f"answered.{name}": True}, style="primary"),
        )

    def compared(self, guess: int) -> str:
        answer = round(100 * self.share)
        if guess == answer:
            return f"You guessed {guess}%, which is exactly right."
        gap = f"{counted(abs(guess - answer), 'point')} too {'high' if guess > answer else 'low'}"
        said = f"You guessed {guess}%, and the answer is {answer}%, so you were {gap}."
        if self.interval is None:
            return said
        low, high = (round(100 * end) for end in self.interval)
        margin = f" That counts as right: with so few problems, it might be anything from {low}% to {high}%."
        return said + margin if low <= guess <= high else said


@dataclass(frozen=True)
class Lesson:
    setup: Sequence[Block]  # before the guess, so it gives nothing away
    guess: Choice | Estimate
    finding: str
    picture: Block
    remarks: Sequence[str]
    origin: str


def paragraph(text: str) -> Block:
    return Text(text, "lead")
