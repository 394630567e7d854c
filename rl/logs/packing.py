"""A log as plain JSON, for a link or a saved view: whole, or its numbers alone."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, field_validator, model_validator

from tokenglass.rl.budget import MOST_COLUMNS
from tokenglass.rl.logs.record import Log, of_run
from tokenglass.rl.logs.run_file import RunFile
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.requests import at_most

_Number = Annotated[float, Field(ge=-1e100, le=1e100)]
_Whole = Annotated[int, Field(ge=0, lt=2**53)]
_Numbers = Annotated[list[_Number | None], Field(fail_fast=True), at_most("log_rollouts")]
_Wholes = Annotated[list[_Whole], Field(fail_fast=True, min_length=1), at_most("log_rollouts")]
_Texts = Annotated[list[str], Field(fail_fast=True), at_most("log_rollouts")]
_Named = Annotated[dict[str, _Numbers], Field(max_length=MOST_COLUMNS)]
_TEXTS = ("prompts", "answers", "replies")
_OPTIONAL = ("total", "advantage", "ended")


class _Columns(Schema):
    name: str
    format: str
    group_step: _Wholes
    sizes: _Wholes
    prompts: _Texts  # these three are empty in a log without its texts
    answers: _Texts
    replies: _Texts
    length: _Numbers
    length_unit: Literal["tokens", "characters"]
    parts: _Named
    weights: dict[str, _Number]
    checks: _Named = Field(default_factory=dict)
    total: _Numbers | None = None
    advantage: _Numbers | None = None
    ended: _Numbers | None = None

    @model_validator(mode="after")
    def _aligned(self) -> "_Columns":
        given = (column for name in _OPTIONAL if (column := getattr(self, name)) is not None)
        columns = [self.length, self.replies or self.length, *self.parts.values(), *self.checks.values(), *given]
        by_rollout = {sum(self.sizes), *map(len, columns)}
        by_group = {len(column or self.sizes) for column in (self.group_step, self.prompts, self.answers)}
        is_ordered = self.group_step == sorted(self.group_step) and list(self.parts) == list(self.weights)
        if len(by_rollout) > 1 or by_group != {len(self.sizes)} or not is_ordered or 0 in self.sizes:
            raise ValueError("its columns do not fit each other")
        if self.total is None and not self.parts:
            raise ValueError("the log has no reward: neither a total nor any part")
        if any(length is None or length < 0 for length in self.length):
            raise ValueError("a reply has no length")
        return self


class PackedLog(Schema):
    version: Literal[1] = 1
    has_texts: bool
    content: RunFile | _Columns
    notes: Annotated[list[str], Field(max_length=100, fail_fast=True)] = Field(default_factory=list)

    @field_validator("content", mode="before")
    @classmethod
    def _of_one_kind(cls, content: Any) -> Any:
        """Decided here, so that a fault is not reported as every way in which it is not the other kind."""
        if isinstance(content, RunFile | _Columns):
            return content
        if isinstance(content, dict) and "group_step" in content:
            return _Columns.model_validate(content, strict=False)
        run = RunFile.model_validate(content, strict=False)
        if not run.reward:
            raise ValueError("the run's reward has no parts")
        return run


def _listed(values: np.ndarray) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.astype(float).tolist()]


def _without_prompts(recipe: Json) -> Json:
    return {name: value for name, value in recipe.items() if name not in ("system", "assistant_prefix")}


def _without_texts(run: RunFile) -> RunFile:
    run = run.model_copy(deep=True)
    for group in (group for step in run.steps for group in step.groups):
        group.prompt = []
        group.answer = ""
        for rollout in group.rollouts:
            rollout.text = ""
            rollout.reasoning = ""
            rollout.token_ids = [0] * len(rollout.token_ids)
    for evaluation in run.evaluations:
        evaluation.scored = evaluation.scored_problems  # which its rows no longer tell
    for row in (row for evaluation in run.evaluations for row in evaluation.rows):
        row.index = 0
        row.prompt = ""
        row.answer = ""
        row.replies = [""]
        row.rewards = [None]
        row.ended = []
    run.recipe = _without_prompts(run.recipe)
    for stage in run.stages:
        stage.recipe = _without_prompts(stage.recipe)
    return run


def pack(log: Log, *, with_texts: bool) -> PackedLog:
    with_texts = with_texts and log.has_texts
    if log.run:
        return PackedLog(
            has_texts=with_texts, content=log.run if with_texts else _without_texts(log.run), notes=list(log.notes)
        )
    columns = {
        "name": log.name,
        "format": log.format,
        "group_step": log.group_step.tolist(),
        "sizes": log.sizes.tolist(),
        **{name: getattr(log, name).fillna("").tolist() if with_texts else [] for name in _TEXTS},
        "length": _listed(log.length),
        "length_unit": log.length_unit,
        "parts": {name: _listed(values) for name, values in log.parts.items()},
        "checks": {name: _listed(values) for name, values in log.checks.items()},
        "weights": dict(log.weights),
        **{name: _listed(values) for name in _OPTIONAL if (values := getattr(log, name)) is not None},
    }
    return PackedLog(has_texts=with_texts, content=_Columns.model_validate(columns), notes=list(log.notes))


def unpack(packed: PackedLog) -> Log:
    given = packed.content
    if isinstance(given, RunFile):
        return replace(of_run(given), notes=tuple(packed.notes), has_texts=packed.has_texts)

    def optional(values: list[float | None] | None) -> np.ndarray | None:
        return None if values is None else np.array(values, dtype=float)

    return Log(
        name=given.name,
        format=given.format,
        group_step=np.array(given.group_step),
        starts=np.cumsum([0, *given.sizes]),
        prompts=pd.Series(given.prompts or [""] * len(given.sizes), dtype="str"),
        answers=pd.Series(given.answers or [""] * len(given.sizes), dtype="str"),
        replies=pd.Series(given.replies or [""] * len(given.length), dtype="str"),
        length=np.array(given.length, dtype=float),
        parts={name: np.array(values, dtype=float) for name, values in given.parts.items()},
        total=optional(given.total),
        advantage=optional(given.advantage),
        ended=optional(given.ended),
        checks={name: np.array(values, dtype=float) for name, values in given.checks.items()},
        notes=tuple(packed.notes),
        weights=given.weights,
        length_unit=given.length_unit,
        has_texts=packed.has_texts,
    )
