"""The choice of a training method, with that method's own settings."""

from collections.abc import Iterator

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.problems import material
from tokenglass.rl.problems.lessons import LESSONS, lessons_of
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button
from tokenglass.ui.framework.blocks import Child, caption, short_name
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.state import AdapterChoice, Bar
from tokenglass.ui.tabs.train.state import TrainState
from tokenglass.ui.viewer.state import OVERLAYS, Viewing

_EXPLAINED = {
    "rewards": "learns from the rewards of its own replies",
    "demonstrations": "learns to copy the example replies that come with the problems",
    "pairs": "learns to prefer the chosen reply of each pair",
    "teacher": "learns what a teacher would have written at each point of its replies",
}


def choice(state: TrainState) -> Iterator[Child]:
    chosen = state.form.algorithm
    chips = (
        Button(each.title, "choose_method", {"algorithm": name}, style="chip", pressed=name == chosen)
        for name, each in ALGORITHMS.items()
    )
    yield blocks.row(caption("Method"), *chips, caption(f"The model {_EXPLAINED[ALGORITHMS[chosen].learns_from]}."))
    if chosen == "sft":
        yield blocks.row(controls.check(state, "sft.on_answers"))
    elif chosen == "dpo":
        sources = {"given": "the set's own", "sampled": "the best and worst of its own samples"}
        yield blocks.row(controls.select(state, "dpo.pairs", sources), controls.number(state, "dpo.dpo_beta"))
    elif chosen == "distill":
        yield _teachers(state)


def _teachers(state: TrainState) -> Block:
    student = state.bar.model or services.catalogue.default().spec.id
    teachers = {short_name(name): Bar(model=name) for name in services.catalogue.offered_ids() if name != student}
    for entry in (entry for entry in state.shelf.values() if not entry.removed):
        teachers[entry.label] = Bar(model=entry.model, adapters=[AdapterChoice(id=entry.id, label=entry.label)])
    chips = [
        Button(name, assign={"teacher": each.model_dump()}, style="chip", pressed=each == state.teacher)
        for name, each in teachers.items()
    ]
    return blocks.row(caption("Teacher" if chips else "There is no other model or adapter to be the teacher."), *chips)


def lack(state: TrainState, problems: ProblemSet) -> Child:
    try:
        material.require(problems, state.algorithm.needs)
    except Refusal as refusal:
        return blocks.warning(refusal.sentence)
    return None


def lessons(state: TrainState) -> Child:
    """Other recordings of the chosen task."""
    task = state.source.task
    names = lessons_of(task) if state.source.kind == "task" else []
    if not names:
        return None
    chips = (
        Button(
            LESSONS[name].title,
            "choose_task",
            {"task": task, "lesson": name},
            style="quiet",
            hint="Shows this recording, and takes its settings",
        )
        for name in names
    )
    overlays = dict(zip(OVERLAYS, (PUBLIC_MARK + name for name in names), strict=False))
    together = {"log_id": PUBLIC_MARK + task, "view": Viewing.model_validate(overlays).model_dump()}
    return blocks.row(caption("Also recorded:"), *chips, Button("Compare them all", assign=together, style="chip"))
