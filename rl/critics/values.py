"""Where PPO's values come from."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tokenglass.rl.group import Forks, Group, padded
from tokenglass.rl.rewards.parts import totals
from tokenglass.rl.settings import PpoSettings
from tokenglass.runtime.base.errors import Refusal

NAMES = {
    "none": "No critic",
    "imported": "Imported values",
    "monte_carlo": "Monte Carlo",
    "value_head": "Value head",
    "pretrained": "Pretrained critic",
    "baseline": "Group baseline",
}
_HOW_TO_GET = {
    "imported": "import a group whose rollouts all have values",
    "monte_carlo": "sample again with some Monte-Carlo samples",
    "value_head": "train with PPO first, then sample from the trained model",
    "pretrained": "the owner must name one in the config file, under [critic]",
}


@dataclass(frozen=True)
class Values:
    source: str
    values: Tensor  # [rollouts, tokens]
    error: Tensor | None = None  # Monte Carlo's standard error
    held: Tensor | None = None  # true where a value is carried on from an earlier token
    edited: bool = False


def available(group: Group) -> list[str]:
    """The critics that this group has values from, the preferred one first."""
    have = {"baseline", *(["monte_carlo"] if group.forks else [])}
    have |= set.intersection(*(set(rollout.values) for rollout in group.rollouts))
    return [kind for kind in NAMES if kind in have]


def values_for(group: Group, rewards: Tensor, scored: Tensor, settings: PpoSettings) -> Values:
    estimate = _estimate(group, rewards, scored, settings)
    if settings.values is None:
        return estimate
    if len(settings.values) != len(group.rollouts):
        raise Refusal(f"got {len(settings.values)} rows for a group of {len(group.rollouts)} rollouts.", field="values")
    values = estimate.values.numpy().copy()
    edited = False
    for index, (row, rollout) in enumerate(zip(settings.values, group.rollouts, strict=True)):
        if row is not None and len(row) != len(rollout.tokens):
            raise Refusal(f"got {len(row)} for a rollout of {len(rollout.tokens)} tokens.", field=f"values[{index}]")
        for position, value in enumerate(row or []):
            if value is not None and settings.critic:
                values[index, position] = value
                edited = True
    return replace(estimate, values=torch.from_numpy(values), edited=edited)


def _estimate(group: Group, rewards: Tensor, scored: Tensor, settings: PpoSettings) -> Values:
    if not settings.critic:
        return Values("none", torch.zeros_like(group.mask, dtype=torch.float64))
    kinds = available(group)
    kind = kinds[0] if settings.critic_kind == "auto" else settings.critic_kind
    if kind not in kinds:
        advice = f"{_HOW_TO_GET[kind]}. {group.critic_note}".strip()
        in_the_api = "sample again with critic_samples above 0." if kind == "monte_carlo" else advice
        raise Refusal(
            f"this group has no values from {kind}: {in_the_api}",
            field="critic_kind",
            on_page=f"this group has no values from “{NAMES[kind]}”: {advice}",
        )
    if kind == "baseline":
        # The mean of the others, written as a difference so that equal rewards give exactly that reward.
        count = (scored.sum() - scored.long()).clamp(min=1)
        others = rewards + ((rewards - rewards[:, None]) * scored).sum(dim=1) / count
        return Values(kind, others[:, None] * group.mask)
    if kind == "monte_carlo" and group.forks:
        return _monte_carlo(group, group.forks, settings)
    return Values(kind, padded(rollout.values[kind] for rollout in group.rollouts))


def _monte_carlo(group: Group, forks: Forks, settings: PpoSettings) -> Values:
    answer = group.expected(settings)
    estimates = {}
    for prefix, replies in forks.replies.items():
        asked = [replace(reply, answer=answer, context=group.context(answer)) for reply in replies]
        scores = np.array([score or 0.0 for score in totals(settings.parts, asked)])
        estimates[prefix] = scores.mean(), scores.std(ddof=1) / np.sqrt(len(scores)) if len(scores) > 1 else 0.0
    rows = []
    held = []
    for ids in (rollout.ids for rollout in group.rollouts):
        known: list[tuple[int, ...]] = [()]
        for position in range(1, len(ids)):
            known.append(ids[:position] if ids[:position] in estimates else known[-1])
        rows.append(np.array([estimates[prefix] for prefix in known]))
        held.append([len(prefix) < position for position, prefix in enumerate(known)])
    error = padded(row[:, 1] for row in rows) if len(forks.replies[()]) > 1 else None
    return Values("monte_carlo", padded(row[:, 0] for row in rows), error, padded(held).bool())
