"""A log as `/log` returns it."""

import numpy as np

from tokenglass.rl.logs.diagnosis import diagnosis
from tokenglass.rl.logs.digest import KINDS, Weights, digest, mean_of
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.series import Curve, series
from tokenglass.rl.logs.statements import Finding
from tokenglass.runtime.base.schema import Json

_LISTED_GROUPS = 100  # of a finding


def number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def numbers(values: np.ndarray) -> list[float | None]:
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]


def summary(log_id: str | None, log: Log, weights: Weights = None) -> Json:
    said = diagnosis(log, weights)
    return {
        "log_id": log_id,
        "format": log.format,
        "rollouts": len(log.length),
        "groups": len(log.sizes),
        "reward": number(_mean_reward(log, weights)),
        "parts": list(log.parts if log.has_rollouts else series(log).parts),
        "weights": dict(zip(log.parts, weights or log.weights.values(), strict=True)),
        "columns": dict(log.columns),
        "steps": step_rows(log, weights),
        "metrics": {
            name: {"steps": metric.steps.tolist(), "values": numbers(metric.values)}
            for name, metric in log.metrics.items()
        },
        "trend": said.verdict.trend,
        "verdict": said.verdict.sentence,
        "findings": list(map(finding_json, said.findings)),
        "remarks": said.remarks,
        "fine": said.fine,
        "unchecked": said.unchecked,
        "notes": list(log.notes),
    }


def finding_json(finding: Finding) -> Json:
    return {
        "kind": finding.kind,
        "message": finding.message,
        "advice": finding.advice,
        "groups": finding.groups[:_LISTED_GROUPS].tolist(),
        "first_step": finding.first_step,
        "last_step": finding.last_step,
        "curves": list(finding.curves),
    }


def _mean_reward(log: Log, weights: Weights) -> float:
    if log.has_rollouts:
        return mean_of(digest(log, weights).reward)
    reward = series(log).known.get("reward")
    return mean_of(reward.values[np.isfinite(reward.values)]) if reward else np.nan


def step_rows(log: Log, weights: Weights = None) -> list[Json]:
    if not log.has_rollouts:
        return _rows_of_curves(log)
    summed = digest(log, weights)
    measured = {step.step: {"kl": step.kl, "entropy": step.entropy} for step in log.run.steps} if log.run else {}
    return [
        {"step": step, "reward": number(summed.step_reward[at]), "length": number(summed.length[at])}
        | dict(zip(KINDS, summed.counts[at].tolist(), strict=True))
        | {"parts": {name: number(means[at]) for name, means in summed.parts.items()}}
        | {"checks": {name: number(means[at]) for name, means in summed.checks.items()}}
        | measured.get(step, {})
        for at, step in enumerate(log.steps.tolist())
    ]


def _rows_of_curves(log: Log) -> list[Json]:
    def by_step(curve: Curve | None) -> dict[int, float | None]:
        return dict(zip(curve.steps.tolist(), numbers(curve.values), strict=True)) if curve else {}

    curves = series(log)
    lengths = by_step(curves.known.get("length"))
    parts = {name: by_step(curve) for name, curve in curves.parts.items()}
    return [
        {"step": step, "reward": reward, "length": lengths.get(step)}
        | dict.fromkeys(KINDS, 0)
        | {"parts": {name: means.get(step) for name, means in parts.items()}, "checks": {}}
        for step, reward in by_step(curves.known.get("reward")).items()
    ]
