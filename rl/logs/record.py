"""A log in columns. Its rollouts are in the order of their groups, and its groups in the order of their steps."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypedDict

import numpy as np
import pandas as pd
import pydantic_core

from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.run_file import LoggedRollout, LoggedStep, RunFile
from tokenglass.rl.logs.statements import Diagnosis
from tokenglass.runtime.base.errors import Refusal

OUT_OF_TURNS = "out_of_turns"  # its name among a log's other numbers


class LoggedTokens(TypedDict):
    pieces: list[str]  # empty where only their ids were logged: see `tokens.logged_tokens`
    ids: list[int]
    logprobs: list[float | None]  # empty where they were not logged
    entropies: list[float | None]


@dataclass(frozen=True, eq=False)
class Log:
    name: str
    format: str  # a key of `FORMATS`, or "tokenglass"
    # For each group:
    group_step: np.ndarray
    starts: np.ndarray  # its first rollout; one more entry closes the last
    prompts: pd.Series  # as the file has them: text, or messages as JSON
    answers: pd.Series
    # For each rollout; NaN is unknown:
    replies: pd.Series
    length: np.ndarray  # in `length_unit`
    parts: Mapping[str, np.ndarray]
    total: np.ndarray | None = None  # where the trainer logs one
    advantage: np.ndarray | None = None
    ended: np.ndarray | None = None
    checks: Mapping[str, np.ndarray] = field(default_factory=dict)
    others: Mapping[str, np.ndarray] = field(default_factory=dict)  # numbers that are no reward
    tokens: pd.Series | None = None  # as JSON, where the trainer logs them: see `LoggedTokens`
    # For the whole:
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # by the trainer's own names
    columns: Mapping[str, str] = field(default_factory=dict)  # which of the files' was taken for each of ours
    all_columns: tuple[str, ...] = ()
    weights: Mapping[str, float] = field(default_factory=dict)  # of the parts, known or guessed
    length_unit: str = "characters"
    notes: tuple[str, ...] = ()
    run: RunFile | None = None  # if it is one of ours
    carried: Diagnosis | None = None  # in a link that had no room for what it was made from
    has_texts: bool = True  # a link may have had room for its numbers only
    key: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def has_rollouts(self) -> bool:
        return len(self.starts) > 1

    @cached_property
    def is_thinned(self) -> bool:
        """Only one rollout of each group was logged. Alone, it would have had no advantage."""
        if self.format not in ("trl", "swift") or self.advantage is None:
            return False
        return bool((self.sizes == 1).all() and np.nan_to_num(self.advantage).any())

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def group(self) -> np.ndarray:
        """Of each rollout."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def steps(self) -> np.ndarray:
        return np.unique(self.group_step)

    @cached_property
    def step_place(self) -> np.ndarray:
        """Of each group: its step's place in `steps`."""
        return np.searchsorted(self.steps, self.group_step)

    def called(self, name: str) -> "Log":
        if name == self.name:
            return self
        return replace(self, name=name, run=self.run and self.run.model_copy(update={"name": name}))

    def rows(self, group: int) -> range:
        if group >= len(self.sizes):
            raise Refusal(
                f"{group} is out of range; the log has {len(self.sizes):,} groups, counted from 0.", field="index"
            )
        return range(self.starts[group], self.starts[group + 1])


def of_metrics(name: str, format: str, metrics: Mapping[str, Metric], notes: tuple[str, ...] = ()) -> Log:
    """A log of curves alone."""
    no_texts = pd.Series([], dtype="str")
    return Log(
        name=name,
        format=format,
        group_step=np.zeros(0, dtype=int),
        starts=np.zeros(1, dtype=int),
        prompts=no_texts,
        answers=no_texts,
        replies=no_texts,
        length=np.zeros(0),
        parts={},
        total=np.zeros(0),
        metrics=metrics,
        length_unit="tokens",
        notes=notes,
    )


def of_run(run: RunFile, notes: tuple[str, ...] = ()) -> Log:
    steps = sorted(run.steps, key=lambda step: step.step)
    groups = [group for step in steps for group in step.groups]
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    if any((len(row.parts), len(row.checks)) != (len(run.reward), len(run.check)) for row in rollouts):
        raise Refusal("The run's file is damaged: a rollout does not have a score for each part.")
    replies = list(map(_reply_of, rollouts))
    return Log(
        name=run.name,
        format="tokenglass",
        group_step=np.array([step.step for step in steps for _ in step.groups], dtype=int),
        starts=np.cumsum([0, *(len(group.rollouts) for group in groups)]),
        prompts=pd.Series([pydantic_core.to_json(group.prompt).decode() for group in groups], dtype="str"),
        answers=pd.Series([group.answer for group in groups], dtype="str"),
        replies=pd.Series(replies, dtype="str"),
        length=np.array([len(row.own_ids) for row in rollouts], dtype=float),
        parts={name: np.array([row.parts[at] for row in rollouts], dtype=float) for at, name in enumerate(run.reward)},
        total=_totals_by_stage(run, steps),
        ended=np.array([row.ended for row in rollouts], dtype=float),
        checks={name: np.array([row.checks[at] for row in rollouts], dtype=float) for at, name in enumerate(run.check)},
        metrics=_metrics_of(steps),
        weights=run.reward,
        length_unit="tokens",
        notes=notes,
        run=run,
    )


def _metrics_of(steps: list[LoggedStep]) -> dict[str, Metric]:
    by_name: dict[str, dict[int, float]] = {}
    for step in steps:
        for name, value in ({"kl": step.kl, "entropy": step.entropy} | step.measures).items():
            if value is not None:
                by_name.setdefault(name, {})[step.step] = value
    return {name: Metric(np.array(list(each)), np.array(list(each.values()))) for name, each in by_name.items()}


def _reply_of(row: LoggedRollout) -> str:
    if row.messages:
        return pydantic_core.to_json(row.messages).decode()
    return f"<think>{row.reasoning}</think>{row.text}" if row.reasoning else row.text


def _totals_by_stage(run: RunFile, steps: list[LoggedStep]) -> np.ndarray | None:
    """Only where the stages weigh the parts differently, so that no one set of weights gives the reward."""
    if all(stage.reward == run.reward for stage in run.stages):
        return None
    totals = []
    for step in steps:
        weights = [run.stage_at(step.step).reward.get(name, 0.0) for name in run.reward]
        for rollout in (rollout for group in step.groups for rollout in group.rollouts):
            terms = [weight * score for weight, score in zip(weights, rollout.parts, strict=True) if score is not None]
            totals.append(sum(terms) if terms else np.nan)
    return np.array(totals, dtype=float)
