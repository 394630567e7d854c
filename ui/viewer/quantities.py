"""All that can be plotted of a log, and what is plotted before the visitor chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tokenglass.rl.logs.digest import Weights, digest
from tokenglass.rl.logs.findings import Finding
from tokenglass.rl.logs.metrics import KNOWN, Metric
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.series import series

GROUPS = "groups"  # the kinds of group, as shares
OTHER = "other:"
ON_TOP = ("reward", "evaluation")  # they share the large panel

_USUAL = ("length", "entropy", "kl")
_USUAL_COUNT = 5


@dataclass(frozen=True)
class Quantity:
    title: str
    curve: Metric
    source: str = ""  # the trainer's name for it
    is_share: bool = False


def quantities(log: Log, weights: Weights) -> dict[str, Quantity]:
    """By a key of `KNOWN`, or by a name after `part:`, `check:` or `other:`."""
    found = series(log, weights)
    known = {}
    for key, about in KNOWN.items():
        if curve := found.known.get(key):
            unit = f" in {'tokens' if curve.source else log.length_unit}" if key == "length" else ""
            known[key] = Quantity(about.title + unit, curve, curve.source, about.is_share)
    parts = {f"part:{name}": Quantity(f"Reward part: {name}", curve) for name, curve in found.parts.items()}
    others = {OTHER + name: Quantity(name, curve) for name, curve in found.others.items()}
    return known | _of_groups(log, weights) | parts | others


def _of_groups(log: Log, weights: Weights) -> dict[str, Quantity]:
    if not log.has_rollouts:
        return {}
    summed = digest(log, weights)
    mixed = Metric(log.steps, summed.counts[:, 0] / summed.counts.sum(axis=1))
    found = {GROUPS: Quantity("Groups by kind", mixed, is_share=True)} if (log.sizes > 1).any() else {}
    for name, means in summed.checks.items():
        is_scored = ~np.isnan(means)
        found[f"check:{name}"] = Quantity(f"Check: {name}", Metric(log.steps[is_scored], means[is_scored]))
    return found


def evidence(finding: Finding, offered: Mapping[str, Quantity]) -> list[str]:
    """The curves that show it. Where the kinds of group are known, they say more than the share of level ones."""
    keys = (GROUPS if key == "level" and GROUPS in offered else key for key in finding.curves)
    return [key for key in keys if key in offered]


def usual(offered: Mapping[str, Quantity], found: Sequence[Finding], *, is_ours: bool = False) -> list[str]:
    """Below the reward: each finding's most telling curve, and then the common ones, or for our runs the method's."""
    telling = [key for finding in found for key in evidence(finding, offered)[:1] if key not in ON_TOP]
    checks = [key for key in offered if key.startswith("check:")]
    parts = [key for key in offered if key.startswith("part:")]
    common = [*checks, GROUPS if GROUPS in offered else "level", *_USUAL, *(parts if len(parts) > 1 else [])]
    if is_ours:
        common = ["loss", *(key for key in offered if key.endswith("log-ratio")), *checks]
    keys = [key for key in dict.fromkeys([*telling, *common]) if key in offered]
    if not keys and not offered.keys() & ON_TOP:
        keys = list(offered)
    return keys[: max(_USUAL_COUNT, len(set(telling)))]
