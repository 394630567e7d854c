"""Which rollouts a trainer compared with each other."""

import numpy as np

_MOST_ODD_SHARE = 0.02
_LEAST_BALANCED = 12  # pieces whose advantages add up to 0, so that it is not by chance


def by_key(steps: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rollouts' order, and where each group starts in it. Groups stand as they first appear in their step."""
    _, firsts, group = np.unique(steps * (int(keys.max()) + 1) + keys, return_index=True, return_inverse=True)
    order = np.lexsort((firsts[group], steps))
    return order, _starts(steps[order], keys[order])


def consecutive(
    steps: np.ndarray, keys: np.ndarray, reward: np.ndarray, advantage: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """As `by_key`, for a trainer that writes a group's rollouts one after another.

    A run of one prompt may be several groups: the prompt was drawn twice, or it is one text for different pictures.
    """
    order = np.argsort(steps, kind="stable")
    starts = _starts(steps[order], keys[order])
    lengths, counts = np.unique(np.diff(starts), return_counts=True)
    pieces = [starts[-1:]]
    usual = None
    for length in lengths[np.lexsort((lengths, lengths * counts))[::-1]].tolist():
        places = starts[:-1][np.diff(starts) == length, None] + np.arange(length)
        rows = order[places]
        size = _size(reward[rows], None if advantage is None else advantage[rows], usual)
        usual = usual or size
        pieces.append(places[:, ::size].ravel())
    return order, np.sort(np.concatenate(pieces))


def _starts(steps: np.ndarray, keys: np.ndarray) -> np.ndarray:
    is_new = (np.diff(steps, prepend=-1) != 0) | (np.diff(keys, prepend=-1) != 0)
    return np.append(np.flatnonzero(is_new), len(steps))


def _size(reward: np.ndarray, advantage: np.ndarray | None, usual: int | None) -> int:
    """Of the groups in runs of one length. The arrays are [runs, rollouts]."""
    length = reward.shape[1]
    sizes = np.arange(length, 1, -1)
    sizes = sizes[length % sizes == 0].tolist()
    likeliest = usual if usual is not None and usual in sizes else length
    if advantage is None or np.isnan(advantage).all() or length == 1:
        return likeliest
    advantage = np.nan_to_num(advantage)
    for size in dict.fromkeys([likeliest, *sizes]):
        if _follow_the_rewards(reward.reshape(-1, size), advantage.reshape(-1, size)):
            return size
    # Under other weights or another formula, a group's advantages still add up to 0.
    for size in reversed(sizes):
        pieces = advantage.reshape(-1, size)
        amounts = np.abs(pieces).sum(axis=1)
        is_balanced = (np.abs(pieces.sum(axis=1)) <= 0.002 * amounts)[amounts > 1e-3]
        if is_balanced.all() and (size == likeliest or len(is_balanced) >= _LEAST_BALANCED):
            return size
    return likeliest


def _follow_the_rewards(reward: np.ndarray, advantage: np.ndarray) -> bool:
    """As they do under GRPO, Dr. GRPO or RLOO. The arrays are [groups, rollouts]."""
    is_scored = ~np.isnan(reward)
    count = is_scored.sum(axis=1, keepdims=True)
    others = np.maximum(count - 1, 1)
    centred = np.nan_to_num(reward - np.nansum(reward, axis=1, keepdims=True) / np.maximum(count, 1))
    spread = np.sqrt((centred**2).sum(axis=1, keepdims=True) / others)
    return any(
        (~np.isclose(expected, advantage, 0.01, 0.01)).any(axis=1).mean() <= _MOST_ODD_SHARE
        for expected in (centred / (spread + 1e-4), centred, centred * count / others)
    )
