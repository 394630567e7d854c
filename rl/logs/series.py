"""A log's curves under our names, whether its trainer logged them or its replies give them."""

from dataclasses import dataclass

import numpy as np

from tokenglass.rl.logs.digest import MIXED, Weights, by_step, digest
from tokenglass.rl.logs.metrics import Metric, known_among, parts_among
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.serving.derived import derived


@dataclass(frozen=True, eq=False)
class Curve(Metric):
    source: str = ""  # the trainer's name for it; empty if it is counted from the replies


@dataclass(frozen=True)
class Series:
    known: dict[str, Curve]  # by the keys of `metrics.KNOWN`
    parts: dict[str, Curve]
    others: dict[str, Curve]  # every other number, under its own name


@derived
def series(log: Log, weights: Weights = None) -> Series:
    def logged(name: str) -> Curve:
        return Curve(log.metrics[name].steps, log.metrics[name].values, name)

    known = {ours: logged(name) for ours, name in known_among(log.metrics).items()}
    parts = {part: logged(name) for part, name in parts_among(log.metrics).items()}
    taken = {curve.source for curve in (*known.values(), *parts.values())}
    others = {name: logged(name) for name in log.metrics if name not in taken}
    if not log.has_rollouts:
        return Series(known, parts, others)
    counted = _of_replies(log, weights)
    if weights is not None:  # the trainer's curves are of its own weights
        known = {ours: curve for ours, curve in known.items() if ours not in ("reward", "level")}
    return Series(counted.known | known, counted.parts | parts, counted.others | others)


def _of_replies(log: Log, weights: Weights) -> Series:
    def curves(columns: dict[str, np.ndarray]) -> dict[str, Curve]:
        is_known = {name: ~np.isnan(values) for name, values in columns.items()}
        return {name: Curve(log.steps[at], columns[name][at]) for name, at in is_known.items() if at.any()}

    summed = digest(log, weights)
    known = {"reward": summed.step_reward, "length": summed.length}
    if (log.sizes > 1).any() and not log.is_thinned:
        known["level"] = 1 - summed.counts[:, MIXED] / summed.counts.sum(axis=1)
    if log.ended is not None:
        known["cut_off"] = 1 - by_step(log, log.ended)
    others = {name: by_step(log, values) for name, values in log.others.items()}
    return Series(curves(known), curves(dict(summed.parts)), curves(others))
