"""The course: its lessons in order, and the drawing of one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tokenglass.rl.problems.lessons import LESSONS
from tokenglass.runtime.base.schema import Json
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Button, ButtonStyle, Text
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.cards import result_card, with_method
from tokenglass.ui.tabs.changes.state import recording
from tokenglass.ui.tabs.start import inside, lessons, prediction
from tokenglass.ui.tabs.start.guesses import Lesson, paragraph
from tokenglass.ui.tabs.start.state import LessonName, StartState
from tokenglass.ui.viewer.recordings import recorded


@dataclass(frozen=True)
class Topic:
    title: str
    lesson: Callable[[StartState], Lesson]
    invitation: str
    destination: Json  # for the command `go`


def _on_a_run(title: str, lesson: Callable[..., Lesson], run: str, invitation: str) -> Topic:
    """It leads to Train, set up to repeat that run."""
    args = {"task": LESSONS[run].task, "lesson": run} if run in LESSONS else {"task": run}
    destination = {"tab": "train", "action": "choose_task", "args": args}
    return Topic(title, lambda _: lesson(recorded(run)), invitation, destination)


TOPICS: dict[LessonName, Topic] = {
    "predict": Topic(
        "How a model predicts",
        lambda state: prediction.lesson(prediction.recorded(), state.position),
        "Try your own text in Attention",
        {"tab": "attention"},
    ),
    "sft": _on_a_run("Learning from examples", lessons.sft, "capitals-sft", "Run SFT yourself in Train"),
    "dpo": _on_a_run("Learning from preferences", lessons.dpo, "capitals-dpo", "Run DPO yourself in Train"),
    "grpo": Topic(
        "Learning from rewards",
        lambda _: lessons.grpo(recorded("sums")),
        "Change the rewards yourself in GRPO",
        {"tab": "grpo"},
    ),
    "hack": _on_a_run("Trusting a reward", lessons.hack, "guess", "Try another rule in Train"),
    "tools": _on_a_run("Using a tool", lessons.tools, "calculator", "Teach the calculator yourself in Train"),
    "inside": Topic(
        "What changed inside",
        lambda _: inside.lesson(recording(), recorded("sums")),
        "Look further in Changes",
        {"tab": "changes"},
    ),
}


def _opens(name: LessonName, label: str, style: ButtonStyle | None = None, pressed: bool | None = None) -> Button:
    return Button(label, assign={"lesson": name}, style=style, pressed=pressed, reveals=name)


def contents(state: StartState, style: ButtonStyle | None = None) -> Iterator[Block]:
    for number, (name, topic) in enumerate(TOPICS.items(), 1):
        done = " ✓" if state.answered.get(name) else ""
        yield _opens(name, f"{number}. {topic.title}{done}", style, name == state.lesson if state.lesson else None)


def draw(state: StartState, name: LessonName) -> Iterator[Child]:
    topic = TOPICS[name]
    lesson = topic.lesson(state)
    number = list(TOPICS).index(name) + 1
    is_answered = state.answered.get(name, False)
    yield result_card(
        name,
        f"Lesson {number} of {len(TOPICS)}: {topic.title}",
        *lesson.setup,
        Text(lesson.guess.question, "asking"),
        *(_result(state, name, lesson) if is_answered else [lesson.guess.inputs(state, name)]),
        style="card lesson",
    )
    onward = None
    if following := list(TOPICS)[number:]:
        onward = _opens(following[0], f"Next: {TOPICS[following[0]].title}", "primary" if is_answered else None)
    yield blocks.box("row onward", Button("Back to the start", assign={"lesson": None}), onward)
    yield blocks.box("row centred", *contents(state, "chip"))


def _result(state: StartState, name: LessonName, lesson: Lesson) -> Iterator[Child]:
    topic = TOPICS[name]
    yield Text(lesson.guess.compared(state.guesses.get(name, 0)), "verdict")
    yield blocks.takeaway(lesson.finding)
    yield with_method(lesson.picture, lesson.origin)
    yield from map(paragraph, filter(None, lesson.remarks))
    yield caption(lesson.origin)
    yield blocks.row(
        Button(topic.invitation, command="go", args=topic.destination),
        Button("Guess again", assign={f"answered.{name}": False}, style="quiet"),
    )
