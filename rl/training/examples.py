"""One problem of a step, with how the method pushed each of its tokens."""

import numpy as np
from torch import Tensor

from tokenglass.rl.algorithms.base import Collected
from tokenglass.rl.logs.run_file import LoggedExample, PushedReply

_MOST_REPLIES = 2
_MOST_TOKENS = 256
_LONGEST_PROMPT = 500


def example(collected: Collected, logp: Tensor, push: Tensor, learns_from: str) -> LoggedExample:
    """The first problem whose rewards differ, or else with any push. Of its group, the most pushed up and down."""
    size = len(collected.groups[0].rollouts)
    rewards = collected.batch.rewards.view(-1, size)
    is_mixed = (rewards != rewards[:, :1]).any(dim=1)
    is_pushed = push.view(len(collected.groups), -1).any(dim=1)
    at = int((is_pushed.int() + (is_pushed & is_mixed).int()).argmax())
    group = collected.groups[at]
    rows = list(range(at * size, (at + 1) * size))
    if size > _MOST_REPLIES:
        rows.sort(key=lambda row: -push[row].sum().item())
        rows = [rows[0], rows[-1]]
    batch = collected.batch
    replies = []
    for row in rows:
        rollout = group.rollouts[row - at * size]
        length = min(len(rollout.tokens), _MOST_TOKENS)
        replies.append(
            PushedReply(
                labels=[token.label for token in rollout.tokens[:length]],
                trained=rollout.covered[:length],
                push=_rounded(push[row, :length]),
                logp=_rounded(logp[row, :length]),
                teacher_logp=_rounded(batch.ref_logp[row, :length]) if learns_from == "teacher" else [],
                reward=rollout.reward,
                left_out=len(rollout.tokens) - length,
            )
        )
    assert group.source is not None
    prompt = group.source.problem.turns[-1].content if group.source.problem.turns else ""
    return LoggedExample(learns_from=learns_from, prompt=prompt[:_LONGEST_PROMPT], replies=replies)


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.3g}") for value in np.nan_to_num(values.numpy()).tolist()]
