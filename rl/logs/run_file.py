"""A run of the Train tab, as it is kept and as it is saved."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field, NonNegativeInt, model_validator

from tokenglass.rl.rewards.marks import Mark
from tokenglass.runtime.base.schema import Json, Schema

VERSION = 2

T = TypeVar("T")
Listed = Annotated[list[T], Field(fail_fast=True)]  # a million wrong entries give one error


class LoggedTurn(Schema):
    role: str
    content: str


class LoggedRollout(Schema):
    text: str
    reasoning: str = ""
    token_ids: Listed[NonNegativeInt]
    ended: bool
    parts: Listed[float | None]  # in the order of the run's `reward`, before their weights
    checks: Listed[float | None]


class LoggedGroup(Schema):
    prompt: Listed[LoggedTurn]
    answer: str
    rollouts: Annotated[Listed[LoggedRollout], Field(min_length=1)]


class LoggedStep(Schema):
    step: NonNegativeInt  # from 1; its rollouts were sampled before its update
    kl: float
    entropy: float
    groups: Listed[LoggedGroup]


class EvaluatedProblem(Schema):
    index: NonNegativeInt
    prompt: str
    answer: str
    replies: Annotated[Listed[str], Field(min_length=1)]
    rewards: Annotated[Listed[float | None], Field(min_length=1)]
    ended: Listed[bool]
    marks: Listed[Listed[Mark]] = Field(default_factory=list)  # for each reply, behind its reward


class LazyReply(Schema):
    name: str
    rewards: Listed[float | None]  # for each of the evaluation's rows
    replies: Annotated[Listed[str], Field(min_length=1)]  # for those rows to which it applies
    marks: Listed[Listed[Mark]]


class Evaluation(Schema):
    step: NonNegativeInt = 0  # after so many updates
    reward: float
    low: float
    high: float
    check: float | None = None
    pass_at: Listed[float]  # empty where the reward does not say what is solved
    rows: Listed[EvaluatedProblem]
    # Since version 2:
    scored: NonNegativeInt | None = None  # how many problems `reward` is the mean of
    checked: NonNegativeInt | None = None  # and `check`
    series: str = ""  # the same for evaluations with the same problems, reward and sampling
    lazy: Listed[LazyReply] = Field(default_factory=list)  # if they were asked for

    @property
    def scored_problems(self) -> int:
        if self.scored is not None:
            return self.scored
        has_texts = any(row.ended for row in self.rows)
        return sum(not has_texts or any(reward is not None for reward in row.rewards) for row in self.rows)


class RunStage(Schema):
    """A stretch of steps with the same problems and settings."""

    first_step: NonNegativeInt
    problems: str  # their name
    method: str
    recipe: Json  # the fields of /train_set, but for ids
    problems_key: str
    reward: dict[str, float]  # each part's weight, by name
    check: dict[str, float]


class RunFile(Schema):
    """`mode`, `seed`, `recipe` and `problems_key` are the last stage's; `reward` and `check` have all parts."""

    format: Literal["tokenglass-run"] = "tokenglass-run"
    version: Literal[1, 2] = 2
    name: str
    model: str
    mode: Literal["chat", "raw"]
    seed: int
    recipe: Json  # the fields of /train_set, but for ids
    problems_key: str  # tells whether another run had the same problems
    reward: dict[str, float]  # each part's weight, by name
    check: dict[str, float]
    steps: Listed[LoggedStep] = Field(default_factory=list)
    evaluations: Listed[Evaluation] = Field(default_factory=list)
    # Since version 2:
    stages: Listed[RunStage] = Field(default_factory=list)
    is_history_known: bool = True  # false where it began from an adapter that may have seen its held-out problems

    @model_validator(mode="after")
    def _from_version_1(self) -> "RunFile":
        """It had one stage. One that began after step 1 went on from an adapter, and kept no record of that one."""
        if not self.stages:
            first_step = min((step.step for step in self.steps), default=1)
            problems, _, method = self.name.rpartition(", ")
            fields = {name: getattr(self, name) for name in ("recipe", "problems_key", "reward", "check")}
            self.stages = [RunStage(first_step=first_step, problems=problems, method=method, **fields)]
            self.is_history_known = first_step <= 1
            self.version = 2
        return self

    def stage_at(self, step: int) -> RunStage:
        return next((stage for stage in reversed(self.stages) if stage.first_step <= step), self.stages[0])

    @property
    def comparable_evaluations(self) -> list[Evaluation]:
        """The latest, and those before it that measured the same thing."""
        return [found for found in self.evaluations if found.series == self.evaluations[-1].series]
