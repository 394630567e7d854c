"""A log as plain JSON, for a link or a saved view: whole, or its numbers alone."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from rl.logs.record import Log, of_run
from rl.logs.run_file import RunFile
from runtime.base.schema import Schema
from runtime.requests import at_most

_Numbers = Annotated[list[float | None], at_most("log_rollouts")]
_Whole = Annotated[int, Field(ge=0, lt=2**53)]
_TEXTS = ("prompts", "answers", "replies")
_OPTIONAL = ("total", "advantage", "ended")


class _Columns(Schema):
    name: str
    format: str
    group_step: Annotated[list[_Whole], Field(min_length=1)]
    sizes: list[Annotated[_Whole, Field(ge=1)]]
    prompts: list[str]  # these three are empty in a log without its texts
    answers: list[str]
    replies: list[str]
    length: _Numbers
    length_unit: Literal["tokens", "characters"]
    parts: dict[str, _Numbers]
    weights: dict[str, float]
    total: _Numbers | None = None
    advantage: _Numbers | None = None
    ended: _Numbers | None = None

    @model_validator(mode="after")
    def _aligned(self) -> "_Columns":
        given = (column for name in _OPTIONAL if (column := getattr(self, name)) is not None)
        by_rollout = {
            sum(self.sizes),
            *map(len, [self.length, self.replies or self.length, *self.parts.values(), *given]),
        }
        by_group = {len(column or self.sizes) for column in (self.group_step, self.prompts, self.answers)}
        is_ordered = self.group_step == sorted(self.group_step) and list(self.parts) == list(self.weights)
        if len(by_rollout) > 1 or by_group != {len(self.sizes)} or not is_ordered:
            raise ValueError("its columns do not fit each other")
        return self


class PackedLog(Schema):
    version: Literal[1] = 1
    has_texts: bool
    content: RunFile | _Columns


def _listed(values: np.ndarray) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.astype(float).tolist()]


def _without_texts(run: RunFile) -> RunFile:
    run = run.model_copy(deep=True)
    for group in (group for step in run.steps for group in step.groups):
        group.prompt, group.answer = [], ""
        for rollout in group.rollouts:
            rollout.text, rollout.reasoning, rollout.token_ids = "", "", [0] * len(rollout.token_ids)
    for row in (row for evaluation in run.evaluations for row in evaluation.rows):
        row.index, row.prompt, row.answer, row.replies, row.rewards, row.ended = 0, "", "", [""], [None], []
    run.recipe = {name: value for name, value in run.recipe.items() if name not in ("system", "assistant_prefix")}
    return run


def pack(log: Log, *, with_texts: bool) -> PackedLog:
    with_texts = with_texts and log.has_texts
    if log.run:
        return PackedLog(has_texts=with_texts, content=log.run if with_texts else _without_texts(log.run))
    columns = {
        "name": log.name,
        "format": log.format,
        "group_step": log.group_step.tolist(),
        "sizes": log.sizes.tolist(),
        **{name: getattr(log, name).fillna("").tolist() if with_texts else [] for name in _TEXTS},
        "length": _listed(log.length),
        "length_unit": log.length_unit,
        "parts": {name: _listed(values) for name, values in log.parts.items()},
        "weights": dict(log.weights),
        **{name: _listed(values) for name in _OPTIONAL if (values := getattr(log, name)) is not None},
    }
    return PackedLog(has_texts=with_texts, content=_Columns.model_validate(columns))


def unpack(packed: PackedLog) -> Log:
    given = packed.content
    if isinstance(given, RunFile):
        return replace(of_run(given), has_texts=packed.has_texts)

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
        weights=given.weights,
        length_unit=given.length_unit,
        has_texts=packed.has_texts,
    )
