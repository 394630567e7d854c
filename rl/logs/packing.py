"""A log as plain JSON, for a link or a saved view: whole, or its numbers alone."""

import math
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, field_validator, model_validator

from tokenglass.rl.budget import MOST_COLUMNS
from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.record import Log, of_run
from tokenglass.rl.logs.run_file import RunFile
from tokenglass.rl.logs.statements import Diagnosis, Finding, Trend, Verdict
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.requests import at_most

_Number = Annotated[float, Field(ge=-1e100, le=1e100)]
_Whole = Annotated[int, Field(ge=0, lt=2**53)]
_Numbers = Annotated[list[_Number | None], Field(fail_fast=True), at_most("log_rollouts")]
_Wholes = Annotated[list[_Whole], Field(fail_fast=True), at_most("log_rollouts")]
_Texts = Annotated[list[str], Field(fail_fast=True), at_most("log_rollouts")]
_Named = Annotated[dict[str, _Numbers], Field(max_length=MOST_COLUMNS)]
_Sentence = Annotated[str, Field(max_length=5000)]
_Sentences = Annotated[list[_Sentence], Field(max_length=100, fail_fast=True)]
_TEXTS = ("prompts", "answers", "replies")
_OPTIONAL = ("total", "advantage", "ended")
_MOST_METRICS = 5000


class _Metric(Schema):
    steps: Annotated[_Wholes, Field(min_length=1)]
    values: Annotated[list[float | Literal["nan", "inf", "-inf"]], Field(fail_fast=True), at_most("log_rollouts")]

    @model_validator(mode="after")
    def _aligned(self) -> "_Metric":
        if len(self.steps) != len(self.values) or self.steps != sorted(self.steps):
            raise ValueError("a metric's steps do not fit its values")
        return self


class _Finding(Schema):
    kind: Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
    message: _Sentence
    advice: _Sentence
    groups: _Wholes
    first_step: _Whole | None
    last_step: _Whole | None
    curves: Annotated[list[_Sentence], Field(max_length=MOST_COLUMNS)]


class _Diagnosis(Schema):
    trend: Trend
    headline: _Sentence
    sentence: _Sentence
    findings: Annotated[list[_Finding], Field(max_length=100, fail_fast=True)]
    remarks: _Sentences
    fine: _Sentences
    unchecked: _Sentences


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
    others: _Named = Field(default_factory=dict)
    tokens: _Texts = Field(default_factory=list)
    metrics: Annotated[dict[str, _Metric], Field(max_length=_MOST_METRICS)] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _aligned(self) -> "_Columns":
        given = (column for name in _OPTIONAL if (column := getattr(self, name)) is not None)
        named = (column for table in (self.parts, self.checks, self.others) for column in table.values())
        columns = [self.length, self.replies or self.length, self.tokens or self.length, *named, *given]
        if not self.sizes and not self.metrics:
            raise ValueError("the log has neither replies nor curves")
        by_rollout = {sum(self.sizes), *map(len, columns)}
        by_group = {len(self.group_step), len(self.prompts or self.sizes), len(self.answers or self.sizes)}
        is_ordered = self.group_step == sorted(self.group_step) and list(self.parts) == list(self.weights)
        if len(by_rollout) > 1 or by_group != {len(self.sizes)} or not is_ordered or 0 in self.sizes:
            raise ValueError("its columns do not fit each other")
        if self.total is None and not self.parts:
            raise ValueError("the log has no reward: neither a total nor any part")
        if any(length is None or length < 0 for length in self.length):
            raise ValueError("a reply has no length")
        return self


class PackedLog(Schema):
    version: Literal[1, 2] = 2
    has_texts: bool
    content: RunFile | _Columns
    notes: Annotated[list[str], Field(max_length=100, fail_fast=True)] = Field(default_factory=list)
    carried: _Diagnosis | None = None  # where the texts that it was made from are left out

    @model_validator(mode="after")
    def _findings_name_its_groups(self) -> "PackedLog":
        content = self.content
        groups = (
            len(content.sizes) if isinstance(content, _Columns) else sum(len(step.groups) for step in content.steps)
        )
        if self.carried and any(group >= groups for finding in self.carried.findings for group in finding.groups):
            raise ValueError("a finding names a group that the log does not have")
        return self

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


def numbers_in(log: Log) -> int:
    """About how much there is to pack, in rollouts. A rollout takes as much room as ten points of a curve."""
    return len(log.length) + sum(len(metric.steps) for metric in log.metrics.values()) // 10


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
            rollout.messages = []
            rollout.token_ids = [0] * len(rollout.token_ids)
    for step in run.steps:
        step.example = None
    for evaluation in run.evaluations:
        evaluation.scored = evaluation.scored_problems  # which its rows no longer tell
    for row in (row for evaluation in run.evaluations for row in evaluation.rows):
        row.index = 0
        row.prompt = ""
        row.answer = ""
        row.replies = [""]
        row.rewards = [None]
        row.ended = []
        row.marks = []
    run.recipe = _without_prompts(run.recipe)
    for stage in run.stages:
        stage.recipe = _without_prompts(stage.recipe)
    return run


def pack(log: Log, *, with_texts: bool) -> PackedLog:
    with_texts = with_texts and log.has_texts
    said = log.carried if with_texts else diagnosis(log)
    return PackedLog(
        has_texts=with_texts,
        content=_packed_content(log, with_texts=with_texts),
        notes=list(log.notes),
        carried=_packed_diagnosis(said) if said else None,
    )


def _packed_diagnosis(said: Diagnosis) -> _Diagnosis:
    findings = [asdict(each) | {"groups": each.groups.tolist(), "curves": list(each.curves)} for each in said.findings]
    lists = {"findings": findings, "remarks": said.remarks, "fine": said.fine, "unchecked": said.unchecked}
    return _Diagnosis.model_validate(asdict(said.verdict) | lists, strict=False)


def _unpacked_diagnosis(given: _Diagnosis) -> Diagnosis:
    findings = [
        Finding(
            each.kind,
            each.message,
            each.advice,
            np.array(each.groups, dtype=int),
            each.first_step,
            each.last_step,
            tuple(each.curves),
        )
        for each in given.findings
    ]
    verdict = Verdict(given.trend, given.headline, given.sentence)
    return Diagnosis(verdict, findings, given.remarks, given.fine, given.unchecked)


def _packed_metric(metric: Metric) -> Json:
    values = [value if math.isfinite(value) else str(value) for value in metric.values.astype(float).tolist()]
    return {"steps": metric.steps.tolist(), "values": values}


def _packed_content(log: Log, *, with_texts: bool) -> RunFile | _Columns:
    if log.run:
        return log.run if with_texts else _without_texts(log.run)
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
        "others": {name: _listed(values) for name, values in log.others.items()},
        "tokens": log.tokens.fillna("").tolist() if with_texts and log.tokens is not None else [],
        "metrics": {name: _packed_metric(metric) for name, metric in log.metrics.items()},
        "columns": dict(log.columns),
        "weights": dict(log.weights),
        **{name: _listed(values) for name in _OPTIONAL if (values := getattr(log, name)) is not None},
    }
    return _Columns.model_validate(columns)


def unpack(packed: PackedLog) -> Log:
    given = packed.content
    log = of_run(given) if isinstance(given, RunFile) else _of_columns(given)
    carried = _unpacked_diagnosis(packed.carried) if packed.carried else None
    return replace(log, notes=tuple(packed.notes), has_texts=packed.has_texts, carried=carried)


def _of_columns(given: _Columns) -> Log:
    def optional(values: list[float | None] | None) -> np.ndarray | None:
        return None if values is None else np.array(values, dtype=float)

    return Log(
        name=given.name,
        format=given.format,
        group_step=np.array(given.group_step, dtype=int),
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
        others={name: np.array(values, dtype=float) for name, values in given.others.items()},
        tokens=pd.Series(given.tokens, dtype="str") if given.tokens else None,
        metrics={
            name: Metric(np.array(metric.steps), np.array(metric.values, dtype=float))
            for name, metric in given.metrics.items()
        },
        columns=given.columns,
        weights=given.weights,
        length_unit=given.length_unit,
    )
