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
    # With tools, where `text` is the last turn's:
    messages: Listed[Json] = Field(default_factory=list)
    masked: Listed[NonNegativeInt] = Field(default_factory=list)  # the places of tokens that the model did not write

    @property
    def own_ids(self) -> list[int]:
        masked = set(self.masked)
        return [token for at, token in enumerate(self.token_ids) if at not in masked]


class LoggedGroup(Schema):
    prompt: Listed[LoggedTurn]
    answer: str
    rollouts: Annotated[Listed[LoggedRollout], Field(min_length=1)]


class PushedReply(Schema):
    """The lists are by token."""

    labels: Listed[str]
    trained: Listed[bool]
    push: Listed[float]
    logp: Listed[float]
    teacher_logp: Listed[float] = Field(default_factory=list)
    reward: float | None = None
    left_out: NonNegativeInt = 0  # tokens at its end

    @model_validator(mode="after")
    def _aligned(self) -> "PushedReply":
        lists = (self.trained, self.push, self.logp, self.teacher_logp or self.logp)
        if {len(each) for each in lists} != {len(self.labels)}:
            raise ValueError("a reply's numbers do not fit its tokens")
        return self


class LoggedExample(Schema):
    learns_from: Annotated[str, Field(pattern="^(rewards|demonstrations|pairs|teacher)$")]
    prompt: str
    replies: Annotated[Listed[PushedReply], Field(min_length=1, max_length=2)]


class LoggedStep(Schema):
    step: NonNegativeInt  # from 1; its rollouts were sampled before its update
    kl: float | None
    entropy: float | None
    groups: Listed[LoggedGroup]  # none, for a method that does not learn from their rewards
    # Since version 2:
    measures: Annotated[dict[str, float], Field(max_length=20)] = Field(default_factory=dict)  # the method's own
    example: LoggedExample | None = None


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
    kl: float | None = None  # from the base model, for each token of these replies
    forgetting: float | None = None  # the rise in loss on unrelated text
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
