"""What the browser holds for the Train tab."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.algorithms.base import Algorithm
from tokenglass.rl.problems import reading
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.rl.problems.tasks import TASKS, problems_of
from tokenglass.rl.requests import AlgorithmName, SetSchedule
from tokenglass.rl.rewards.parts import Part, Parts
from tokenglass.rl.settings import (
    DistillSettings,
    DpoSettings,
    GrpoSettings,
    MethodSettings,
    PpoSettings,
    SamplingSettings,
    Settings,
    SftSettings,
)
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import OneOf, Schema
from tokenglass.runtime.requests import Name, PolicyRequest
from tokenglass.runtime.serving.derived import derive
from tokenglass.service.lookup import resolve
from tokenglass.service.services import services
from tokenglass.service.training.runs import usable_split
from tokenglass.ui.framework.messages import label_of
from tokenglass.ui.framework.state import Bar, Fingerprints, Index, Owners, PrivateId, ResultId, digest
from tokenglass.ui.tabs.inputs import known_model
from tokenglass.ui.tabs.reward_editor import Which
from tokenglass.ui.viewer.state import FOLDS, LogState
from tokenglass.ui.viewer.tables import kept_table

OwnKind = Literal["lines", "file", "hub"]
TaskName = Annotated[str, OneOf(TASKS)]


class Source(Schema):
    kind: Literal["task", OwnKind] = "task"
    task: TaskName = "sums"
    lines: str = Field("", title="Problems, one on each line, with the answer after “ | ”")
    dataset: str = Field("", max_length=200, title="Data set")
    dataset_file: str = Field("", max_length=500, title="File in it")
    prompt_field: Name | None = Field(None, title="Prompt column")
    second_field: Name | None = Field(None, title="followed by")
    answer_field: Annotated[str, Field(max_length=500)] | None = Field(None, title="Answer column")


class TrainForm(SetSchedule, SamplingSettings):
    algorithm: AlgorithmName = Field("grpo", title="Algorithm")


class Trial(Schema):
    reply: str = Field("", max_length=10_000, title="Try a reply")
    answer: str = Field("", max_length=1000, title="Its answer")
    problem: int = Field(0, ge=0, le=10**7, title="To problem")


class OwnSetup(Schema):
    """What the visitor had set for their own problems, while a built-in task is chosen."""

    reward: Annotated[Parts, Field(min_length=1)]
    check: Parts
    form: TrainForm


class TrainState(LogState):
    owners = Owners(
        drafts=("source.lines", "source.dataset", "source.dataset_file", "trial.reply", "trial.answer", "form.system"),
        # A run is not among them, so that training goes on whatever is chosen or undone meanwhile.
        results=("tried_id", "tried_from", "table_id"),
        selection=("view", "log_id"),
        folds=(*FOLDS, "problems", "reward", "settings", "export"),
    )

    source: Source = Field(default_factory=Source)
    table_id: PrivateId = None
    reward: Annotated[Parts, Field(min_length=1)] = Field(default_factory=lambda: [Part(rule="number")], title="Reward")
    check: Parts = Field(default_factory=list, title="Check")
    trial: Trial = Field(default_factory=Trial)
    form: TrainForm = Field(default_factory=TrainForm)
    grpo: GrpoSettings = Field(default_factory=GrpoSettings)
    ppo: PpoSettings = Field(default_factory=PpoSettings)
    sft: SftSettings = Field(default_factory=SftSettings)
    dpo: DpoSettings = Field(default_factory=DpoSettings)
    teacher: Bar | None = Field(None, title="Teacher")
    own_setup: OwnSetup | None = None
    tried_id: PrivateId = None
    tried_from: Fingerprints = Field(default_factory=dict)  # as `fingerprints` gives them
    trained_id: ResultId = None
    made_from: Fingerprints = Field(default_factory=dict)
    asked_steps: Annotated[Index, Role.VISIT] = 0  # "Steps" as it stood when `trained_id` was begun

    def parts_in(self, which: Which) -> list[Part]:
        return self.reward if which == "reward" else self.check

    @property
    def has_own_settings(self) -> bool:
        """Whether it has clipping and a KL penalty that can be changed here."""
        return isinstance(getattr(self, self.form.algorithm, None), Settings)

    @property
    def settings(self) -> MethodSettings:
        """From this state's field of the algorithm's name, or else its defaults."""
        name = self.form.algorithm
        chosen = getattr(self, name, None) or ALGORITHMS[name].settings_type()
        if name == "distill" and self.teacher:
            chosen = DistillSettings(teacher=PolicyRequest(**self.teacher.policy()))
        return chosen.model_copy(update={"reward": self.reward})

    @property
    def algorithm(self) -> Algorithm[Any]:
        return ALGORITHMS[self.form.algorithm](self.settings)

    def problems(self) -> ProblemSet:
        source = self.source
        if source.kind == "task":
            return problems_of(source.task)
        if source.kind == "lines":
            return reading.from_lines(source.lines, "chat")
        table = kept_table(self.table_id)
        prompts = [name for name in (source.prompt_field, source.second_field) if name]
        read = partial(reading.from_table, table, prompts, source.answer_field, "chat")
        return derive((reading.from_table, self.table_id, *prompts, source.answer_field), read)

    def split(self, problems: ProblemSet, start: Adapter | None = None) -> tuple[list[int], list[int]]:
        lineage = start.lineage if start else None
        return usable_split(problems, self.form.held_out, self.form.seed, self.reward, lineage, self.algorithm.needs)

    def adapter_in_use(self) -> Adapter | None:
        """The top bar's adapters as one, if they are at hand."""
        model = known_model(self.bar)
        if model is None or not self.bar.adapters:
            return None
        try:
            return resolve(model, PolicyRequest(**self.bar.policy()))
        except Refusal:  # the top bar says which has expired
            return None

    def steps_to_finish(self) -> int:
        """What is left of the run in the top bar, unless the visitor has asked for another number since."""
        is_in_use = [(use.id, use.scale) for use in self.bar.adapters] == [(self.trained_id, 1)]
        adapter = services.store.find(self.trained_id or "", Adapter)
        return adapter.lineage.steps_left if adapter and is_in_use and self.form.steps == self.asked_steps else 0

    def fingerprints(self, *, of_training: bool = True) -> dict[str, str]:
        """A short digest of each input, by its label, to tell later which have changed."""
        source = self.source
        problems = {"task": source.task, "lines": source.lines}.get(source.kind) or (
            self.table_id,
            source.model_dump(include={"prompt_field", "second_field", "answer_field"}),
        )
        names = (
            TrainForm.model_fields.keys() - {"steps"} if of_training else {*SamplingSettings.model_fields, "group_size"}
        )
        inputs: dict[str, object] = {
            "Problems": problems,
            "Reward": self.reward,
            "Model": self.bar.model or services.catalogue.default().spec.id,
        }
        inputs |= {label_of(TrainState, f"form.{name}"): getattr(self.form, name) for name in sorted(names)}
        if of_training:
            inputs |= {"Check": self.check, "Objective": self.settings.model_dump(exclude={"reward"})}
        return {label: digest(value) for label, value in inputs.items()}

    def changed_since(self, then: dict[str, str]) -> list[str]:
        return [label for label, now in self.fingerprints().items() if then.get(label, now) != now]
