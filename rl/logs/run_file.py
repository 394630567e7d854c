"""A run of the Train tab, as it is kept and as it is saved."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from runtime.base.schema import Json, Schema

VERSION = 1


class LoggedTurn(Schema):
    role: str
    content: str


class LoggedRollout(Schema):
    text: str
    reasoning: str = ""
    token_ids: list[NonNegativeInt]
    ended: bool
    parts: list[float | None]  # in the order of the run's `reward`, before their weights
    checks: list[float | None]


class LoggedGroup(Schema):
    prompt: list[LoggedTurn]
    answer: str
    rollouts: Annotated[list[LoggedRollout], Field(min_length=1)]


class LoggedStep(Schema):
    step: NonNegativeInt  # from 1; its rollouts were sampled before its update
    kl: float
    entropy: float
    groups: list[LoggedGroup]


class EvaluatedProblem(Schema):
    index: NonNegativeInt
    prompt: str
    answer: str
    replies: Annotated[list[str], Field(min_length=1)]
    rewards: Annotated[list[float | None], Field(min_length=1)]
    ended: list[bool]


class Evaluation(Schema):
    step: NonNegativeInt = 0  # after so many updates
    reward: float
    low: float
    high: float
    check: float | None = None
    pass_at: list[float]
    rows: list[EvaluatedProblem]


class RunFile(Schema):
    format: Literal["tokenglass-run"] = "tokenglass-run"
    version: Literal[1] = 1
    name: str
    model: str
    mode: Literal["chat", "raw"]
    seed: int
    recipe: Json  # the fields of /train_set, but for ids
    problems_key: str  # tells whether another run had the same problems
    reward: dict[str, float]  # each part's weight, by name
    check: dict[str, float]
    steps: list[LoggedStep] = Field(default_factory=list)
    evaluations: list[Evaluation] = Field(default_factory=list)
