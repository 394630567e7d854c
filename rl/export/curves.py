"""A log's curves and groups as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Sequence

from tokenglass.rl.conversations import prompt_turns, written
from tokenglass.rl.logs.digest import Weights, advantages, digest
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.summary import number, numbers, step_rows
from tokenglass.runtime.base.schema import Json


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """With the mark that makes Excel read it as UTF-8."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(header)
    writer.writerows(rows)
    return "\ufeff" + output.getvalue()


def as_cell(text: str) -> str:
    """As a JSON string, quotes included: no spreadsheet reads "=1+1" or "007" as a formula or a number."""
    return json.dumps(text, ensure_ascii=False)


def curves_csv(log: Log, weights: Weights = None) -> str:
    rows: dict[int, Json] = {}
    for row in step_rows(log, weights):
        named = {f"{kind[:-1]} {name}": mean for kind in ("parts", "checks") for name, mean in row.pop(kind).items()}
        rows[row["step"]] = row | named
    for name, metric in () if log.run else log.metrics.items():
        for step, value in zip(metric.steps.tolist(), numbers(metric.values), strict=True):
            rows.setdefault(step, {"step": step})[f"logged {name}"] = value
    for found in log.run.evaluations if log.run else []:
        held_out = found.model_dump(include={"reward", "low", "high", "check"})
        rows.setdefault(found.step, {"step": found.step}).update(
            {f"held_out_{name}": held_out[name] for name in held_out}
        )
    header = list(dict.fromkeys(name for row in rows.values() for name in row))
    return as_csv(header, ([rows[step].get(name) for name in header] for step in sorted(rows)))


def rollouts_csv(log: Log, groups: Iterable[int], weights: Weights, estimator: str) -> str:
    rewards = digest(log, weights).reward
    advantage = advantages(log, weights, estimator)

    def rows(group: int) -> Iterable[list[object]]:
        prompt = as_cell("\n".join(turn.content for turn in prompt_turns(log.prompts.iloc[group])))
        for row in log.rows(group):
            values = map(number, (rewards[row], advantage[row], *(scores[row] for scores in log.parts.values())))
            yield [log.group_step[group], group, prompt, as_cell(written(log.replies.iloc[row])), *values]

    header = ["step", "group", "prompt", "reply", "reward", "advantage", *(f"part {name}" for name in log.parts)]
    return as_csv(header, (row for group in groups for row in rows(group)))
