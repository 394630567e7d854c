"""Tables whose rows are not single rollouts, made into tables whose rows are."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tokenglass.rl.budget import Budget
from tokenglass.rl.logs.formats import NAMES, TRANSCRIPTS, holds_lists
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.traces import traces_in
from tokenglass.rl.tables import Table, as_json, frame_of_records
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Progress, Task

_Rows = Iterator[tuple[int, Json]]  # each with the place of the table's row that it comes from


@dataclass(frozen=True)
class Shaped:
    table: Table
    weights: Mapping[str, float] = field(default_factory=dict)  # by column, where the log states them
    metrics: Mapping[str, Metric] = field(default_factory=dict)


def shaped(table: Table, fields: Mapping[str, str]) -> Task[Shaped]:
    if (column := table.column("traces")) and not table.column(*NAMES["reply"]):
        return (yield from _of_episodes(table, column))
    if table.column("input_1") and table.column("output_1"):
        return Shaped((yield from _of_wide(table)))
    scores = table.column(fields["reward"]) if fields.get("reward") else table.column(*NAMES["reward"])
    if scores and holds_lists(table, scores):
        table = yield from _of_lists(table, scores)
    if (column := table.column(*TRANSCRIPTS)) and holds_lists(table, column) and not table.column(*NAMES["reply"]):
        table = yield from _expanded(table, _split_transcripts(table, column), [column])
    return Shaped(table)


def _expanded(table: Table, rows: _Rows, spent: list[str]) -> Task[Table]:
    """The new rows, each beside the other cells of the row that it comes from. Those are repeated, and so counted."""
    limits = in_force().limits
    budget = Budget("log", limits.log_rollouts, limits.log_mb)
    made = yield from frame_of_records(rows, budget, Progress("Finding the rollouts"))
    if made is None:
        raise Refusal(f"{table.name} has no replies.")
    kept = table.frame.drop(columns=[*spent, *made.columns], errors="ignore")
    budget.check_joined(len(made), len(kept.columns) + len(made.columns))
    repeats = np.bincount(made.index, minlength=len(kept))
    for name in kept.select_dtypes("str"):
        budget.spend(size=int(kept[name].str.len().fillna(0).to_numpy() @ repeats))
    kept = kept.iloc[made.index]
    frame = pd.concat([kept.reset_index(drop=True), made.reset_index(drop=True)], axis=1).set_axis(kept.index)
    return replace(table, frame=frame)


def _listed(cell: str) -> list[Any] | None:
    try:
        return json_value(cell) if cell.startswith("[") else None
    except ValueError:  # text that only begins as JSON does
        return None


def _of_wide(table: Table) -> Task[Table]:
    """verl's validation samples. Each table that it writes repeats the rows of the one before."""
    table = replace(table, frame=table.frame.drop_duplicates())
    found = {
        name: match for name in table.frame if (match := re.fullmatch(r"(input|output|score)_(\d+)", name.lower()))
    }

    def rows() -> _Rows:
        for at, cells in enumerate(table.frame[list(found)].itertuples(index=False)):
            samples: dict[str, Json] = {}
            for match, cell in zip(found.values(), cells, strict=True):
                if not pd.isna(cell) and cell != "":
                    samples.setdefault(match[2], {})[match[1]] = cell
            yield from ((at, sample) for sample in samples.values())

    return (yield from _expanded(table, rows(), list(found)))


def _of_lists(table: Table, scores: str) -> Task[Table]:
    """A row for each problem, with lists of replies and scores. Beside one reply, the scores are by token."""
    shared = set(map(table.column, (*NAMES["prompt"], *NAMES["answer"])))
    names = [name for name in table.frame if name not in shared and holds_lists(table, name)]
    lists = {name: list(map(_listed, table.texts(name))) for name in names}
    counts = [len(cells or ()) for cells in lists[scores]]
    parallel = [name for name in names if [len(cells or ()) for cells in lists[name]] == counts]
    reply = table.column(*NAMES["reply"], "code")
    if reply and reply not in parallel:
        _check_one_reply_each(table, lists.get(reply, []), counts)
        totals = [_sum(cells) for cells in lists[scores]]
        return replace(table, frame=table.frame.assign(**{scores: totals}))
    renamed = {name: "response" if name == reply and name.lower() == "code" else name for name in parallel}
    has_group = table.column(*NAMES["group"])

    def rows() -> _Rows:
        for at, count in enumerate(counts):
            for cells in zip(*(lists[name][at] or () for name in parallel), strict=True) if count else ():
                yield at, dict(zip(renamed.values(), cells, strict=True)) | ({} if has_group else {"group": at})

    return (yield from _expanded(table, rows(), parallel))


def _check_one_reply_each(table: Table, replies: list[list[Any] | None], counts: list[int]) -> None:
    for row, cells, count in zip(table.frame.index, replies, counts, strict=False):
        if cells and isinstance(cells[0], str) and len(cells) != count:
            raise Refusal(
                f"In row {row:,} of {table.name}, the list of replies has {len(cells):,} entries, "
                f"and that of scores has {count:,}."
            )


def _sum(cells: list[Any] | None) -> float:
    is_numbers = bool(cells) and all(isinstance(cell, int | float) and abs(cell) < 1e100 for cell in cells or ())
    return float(sum(cells or ())) if is_numbers else np.nan


def _split_transcripts(table: Table, column: str) -> _Rows:
    """The prompt is all that comes before the model's first turn."""
    for at, cell in enumerate(table.texts(column)):
        messages = _listed(cell) or []
        roles = [message.get("role", message.get("from")) if isinstance(message, dict) else "" for message in messages]
        start = next((place for place, role in enumerate(roles) if role in ("assistant", "gpt", "model")), len(roles))
        yield at, {"prompt": as_json(messages[:start]), "completion": as_json(messages[start:])}


def _of_episodes(table: Table, column: str) -> Task[Shaped]:
    weights: dict[str, float] = {}
    left_out: Counter[str] = Counter()
    named = table.column("group.id", "task.hash", "task.key", "task.data.idx")
    groups = table.texts(named).tolist() if named else [""] * len(table.frame)

    def rows() -> _Rows:
        for at, (row, cell) in enumerate(table.texts(column).items()):
            traces = list(traces_in(cell, f"Row {row:,} of {table.name}"))
            left_out["empty"] += not traces
            for trace in traces:
                weights.update({f"rewards.{name}": part.weight for name, part in trace.rewards.items() if part})
                yield at, trace.row() | {"group": groups[at] and f"{groups[at]} {trace.agent.name}"}

    made = yield from _expanded(table, rows(), [column])
    made.notes = list(table.notes)
    if left_out["empty"]:
        made.notes.append(f"Episodes without any trace are left out: {left_out['empty']:,} of {len(table.frame):,}.")
    metrics: dict[str, Metric] = {}
    is_evaluation = (made.texts("run.work.type") == "eval").to_numpy() if "run.work.type" in made.frame else np.False_
    if is_evaluation.any() and not is_evaluation.all():
        metrics |= _by_step(replace(made, frame=made.frame[is_evaluation]), "reward", "eval_reward")
        made.frame = made.frame[~is_evaluation]
        made.notes.append(
            f"The evaluations' rollouts ({is_evaluation.sum():,}) are set apart: they give the evaluation's curve, "
            "and are not among the groups."
        )
    metrics |= _by_step(made, "entropy", "entropy")
    made.frame = made.frame.drop(columns="entropy").dropna(axis=1, how="all").assign(reward=made.frame["reward"].array)
    return Shaped(made, weights, metrics)


def _by_step(table: Table, column: str, name: str) -> dict[str, Metric]:
    step = table.column(*NAMES["step"])
    steps = table.numbers(step) if step else None
    values = table.numbers(column)
    if steps is None or values is None:
        return {}
    means = values.groupby(steps.clip(0, 2**31 - 1).to_numpy() // 1).mean().dropna()
    return {name: Metric(means.index.to_numpy(dtype=int), means.to_numpy())} if len(means) else {}
