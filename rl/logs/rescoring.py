"""A log under another reward, and what that changes."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tokenglass.rl.logs.digest import MIXED, digest
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.series import series

_OF_THE_OLD_REWARD = ("reward", "evaluation", "spread", "level")
_NOTE = "The rewards are not those that the run trained on: its replies were scored again."


@dataclass(frozen=True, eq=False)
class Rescored:
    log: Log
    changed: np.ndarray  # rollouts whose reward differs
    changed_groups: np.ndarray
    gained: np.ndarray  # groups whose rewards were all equal, and now differ
    lost: np.ndarray  # the other way round
    sentence: str


def rescored(log: Log, scores: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> Rescored:
    curves = series(log)
    outdated = {curve.source for curve in curves.parts.values()}
    outdated |= {curve.source for ours, curve in curves.known.items() if ours in _OF_THE_OLD_REWARD}
    new = replace(
        log,
        name=f"{log.name.removesuffix(', rescored')}, rescored",
        parts=scores,
        weights=weights,
        total=None,
        advantage=None,
        metrics={name: metric for name, metric in log.metrics.items() if name not in outdated},
        notes=tuple(dict.fromkeys((*log.notes, _NOTE))),
        run=None,
        carried=None,
        key=secrets.token_hex(8),
    )
    return compared(log, new)


def compared(old: Log, new: Log) -> Rescored:
    before = digest(old)
    after = digest(new)
    # Trainers log their rewards in float32.
    changed = np.flatnonzero(~np.isclose(before.reward, after.reward, rtol=1e-6, atol=1e-6, equal_nan=True))
    gained = np.flatnonzero((before.kind != MIXED) & (after.kind == MIXED))
    lost = np.flatnonzero((before.kind == MIXED) & (after.kind != MIXED))
    sentence = _of_rewards(before.reward[changed], after.reward[changed], len(after.reward))
    if len(changed) and (old.sizes > 1).any():
        sentence += " " + _of_groups(len(gained), len(lost), len(old.sizes))
    return Rescored(new, changed, np.unique(old.group[changed]), gained, lost, sentence)


def _of_rewards(before: np.ndarray, after: np.ndarray, rollouts: int) -> str:
    if not len(before):
        return "The one reward is unchanged." if rollouts == 1 else f"None of the {rollouts:,} rewards changed."
    ways = {
        "rose": after > before,
        "fell": after < before,
        "had none before": np.isnan(before),
        "could not be scored": np.isnan(after),
    }
    counts = ", ".join(f"{which.sum():,} {way}" for way, which in ways.items() if which.any())
    return f"{len(before):,} of {rollouts:,} reward{'s' * (rollouts != 1)} changed: {counts}."


def _of_groups(gained: int, lost: int, groups: int) -> str:
    meaning = "A group has signal when its rewards differ."
    if not gained and not lost:
        return f"No group gained or lost signal. {meaning}"
    return f"Of {groups:,} group{'s' * (groups != 1)}, {gained:,} gained signal and {lost:,} lost it. {meaning}"
