"""Recorded runs beside each built-in task's own: the same problems by another method, or with another setting."""

from dataclasses import dataclass

from tokenglass.runtime.base.schema import Json


@dataclass(frozen=True)
class Lesson:
    task: str
    title: str
    fields: Json  # of /train_set, beside the task's own


LESSONS = {
    "capitals-sft": Lesson("capitals", "Capitals, SFT", {"algorithm": "sft"}),
    "capitals-dpo": Lesson("capitals", "Capitals, DPO", {"algorithm": "dpo"}),
    "capitals-dpo-too-far": Lesson(
        "capitals", "Capitals, DPO pushed too far", {"algorithm": "dpo", "learning_rate": 3e-3}
    ),
    "sentiment-no-kl": Lesson("sentiment", "Cheerful openings, GRPO without KL", {"kl": False}),
}


def lessons_of(task: str) -> list[str]:
    return [name for name, lesson in LESSONS.items() if lesson.task == task]
