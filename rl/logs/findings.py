"""What is wrong with a run, in sentences that are computed from its log. A healthy run has no finding."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rl.conversations import written
from rl.logs.agreement import agreement
from rl.logs.digest import ALL_HIGH, ALL_LOW, MIXED, Digest, Weights, digest, mean_of, means, weighted
from rl.logs.formats import format_named
from rl.logs.record import Log
from rl.rewards.matching import contains
from runtime.serving.result_cache import derived

_SAMPLED_REPLIES = 1500  # for what must read the text itself
_LEAST_STEPS = 6  # to speak of a trend


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    advice: str
    groups: np.ndarray  # that show it


Check = Callable[[Log, Digest, Mapping[str, str]], Iterator[Finding]]


def _count(part: int, whole: int, things: str) -> str:
    return f"{part:,} of {whole:,} {things} ({part / whole:.0%})"


def _where(log: Log, groups: np.ndarray) -> str:
    if len(log.steps) == 1 or not len(groups):
        return ""
    first, last = log.group_step[groups].min(), log.group_step[groups].max()
    return f", in step {first:,}" if first == last else f", in steps {first:,} to {last:,}"


def _thirds(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Which groups are in the first third of the steps, and which in the last."""
    size = max(1, len(log.steps) // 3)
    return log.step_place < size, log.step_place >= len(log.steps) - size


def _sampled(log: Log, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLED_REPLIES])
    return rows, [written(cell) for cell in log.replies.iloc[rows].tolist()]


def _no_groups(log: Log, _: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    alone = np.flatnonzero(log.sizes == 1)
    if len(alone) >= 0.9 * len(log.sizes):
        yield Finding(
            "no_groups",
            f"{_count(len(alone), len(log.sizes), 'prompts')} have a single rollout, so there is nothing to compare it "
            f"with.",
            f"For GRPO, raise {names['group']} to 4 or more. PPO with a critic, or a validation log, needs no groups.",
            alone,
        )


def _no_signal(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    real = log.sizes > 1
    level = np.flatnonzero(real & (summed.kind != MIXED))
    if real.mean() <= 0.1 or len(level) < 0.5 * real.sum():
        return
    high, low = (int((summed.kind[level] == kind).sum()) for kind in (ALL_HIGH, ALL_LOW))
    if (log.length[np.isin(log.group, level)] == 0).mean() > 0.5:
        advice = "Most of their replies are empty, so mend that first."
    elif high > low:
        advice = "These problems are too easy, or are learnt by now. Add harder ones, or leave out the solved ones."
    else:
        advice = (
            "These problems are too hard, or the reward is broken. Read a few replies against their answers. Then add "
            f"easier problems or partial credit, or raise {names['group']} or {names['length']}."
        )
    message = (
        f"{_count(len(level), int(real.sum()), 'groups')} have equal rewards and so teach nothing{_where(log, level)}: "
        f"{high:,} are all high and {low:,} all low."
    )
    yield Finding("no_signal", message, advice, level)


def _empty_replies(log: Log, _: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    is_empty = log.length == 0 if log.run is None else (log.replies.str.strip() == "").to_numpy()
    if is_empty.mean() >= 0.1:
        groups = np.unique(log.group[is_empty])
        yield Finding(
            "empty_replies",
            f"{_count(int(is_empty.sum()), len(is_empty), 'replies')} are empty{_where(log, groups)}.",
            f"Look for errors from the inference server, and check the chat template, the stop tokens and "
            f"{names['length']}.",
            groups,
        )


def _truncated(log: Log, _: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    if log.ended is not None and not np.isnan(log.ended).all():
        rows, is_cut, how = np.arange(len(log.ended)), log.ended == 0, "stop at the length limit"
        things = "replies"
    else:
        # Without tokens, a reply counts as cut off if it is among the long ones and stops in the middle of a sentence.
        rows, texts = _sampled(log, np.arange(len(log.length)))
        is_open = np.array([bool(re.search(r"(?:[^\W\d]|[,:;=+(\\-])\Z", text[-20:].rstrip())) for text in texts])
        is_cut = is_open & (log.length[rows] >= max(40, 0.6 * np.percentile(log.length, 95)))
        how = "seem to stop at the length limit: they are among the longest, and end in the middle of a sentence"
        things = "replies" if len(rows) == len(log.length) else "sampled replies"
    if is_cut.mean() >= 0.25:
        groups = np.unique(log.group[rows[is_cut]])
        yield Finding(
            "truncated",
            f"{_count(int(is_cut.sum()), len(rows), things)} {how}{_where(log, groups)}.",
            f"A reply that is cut off may never reach its answer. Raise {names['length']}, or ask for brevity.",
            groups,
        )


def _inverted_reward(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    candidates = np.flatnonzero((summed.kind == MIXED) & (log.answers != "").to_numpy())
    told, inverted = 0, []
    sampled = np.random.default_rng(0).permutation(candidates)
    for group in np.sort(sampled[np.cumsum(log.sizes[sampled]) <= _SAMPLED_REPLIES // 3]).tolist():
        rows, answer = log.rows(group), log.answers.iloc[group][:200]
        cells, rewards = log.replies.iloc[rows.start : rows.stop].tolist(), summed.reward[rows.start : rows.stop]
        is_right = np.array([contains(written(cell)[-200:], answer) for cell in cells])
        if is_right.any() and not is_right.all():
            told += 1
            if mean_of(rewards[~is_right]) - mean_of(rewards[is_right]) > summed.group_spread[group] / 2:
                inverted.append(group)
    if len(inverted) >= max(4, told / 4):
        yield Finding(
            "inverted_reward",
            f"Replies that end with the expected answer get less than those that do not, in "
            f"{_count(len(inverted), told, 'sampled groups')} that have both{_where(log, np.array(inverted))}.",
            f"The grader may be reversed, or read the wrong answer. Check {names['weights']}.",
            np.array(inverted),
        )


def _constant_part(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    for (name, values), weight in zip(log.parts.items(), summed.weights or log.weights.values(), strict=True):
        known = values[~np.isnan(values)]
        if weight and len(known) >= 8 and known.min() == known.max():
            yield Finding(
                "constant_part",
                f"The reward part “{name}” is {known[0]:g} in all {len(known):,} rollouts, so it teaches nothing.",
                "Try it on a reply that should score otherwise. If it is right, no rollout ever differs in what it "
                f"measures: show the behaviour in the prompt, or take the part out of {names['weights']}.",
                np.arange(len(log.sizes)),
            )


def _length_bias(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    count, scored = len(log.sizes), ~np.isnan(summed.reward)
    length = np.where(scored, log.length, np.nan)
    x = np.nan_to_num(length - means(length, log.group, count)[log.group])
    y = np.nan_to_num(summed.reward - summed.group_reward[log.group])
    scale = np.sqrt(np.bincount(log.group, x * x, count) * np.bincount(log.group, y * y, count))
    varied = np.flatnonzero((scale > 1e-9) & (summed.kind == MIXED))
    each = np.bincount(log.group, x * y, count)[varied] / scale[varied]
    if len(varied) >= 10 and abs(each.mean()) >= max(0.5, 3 * each.std() / np.sqrt(len(each))):
        yield Finding(
            "length_bias",
            f"Within a group, the {'longer' if each.mean() > 0 else 'shorter'} replies get the higher rewards: the "
            f"mean "
            f"correlation is {each.mean():+.2f}, over {len(varied):,} groups{_where(log, varied)}.",
            f"The model may learn length in place of the task. Read these groups, and check {names['weights']}.",
            varied[each * np.sign(each.mean()) >= 0.5],
        )
    elif len(log.steps) >= _LEAST_STEPS and scored.any():
        is_wrong = summed.reward < (np.nanmin(summed.reward) + np.nanmax(summed.reward)) / 2
        early, late = (is_wrong & third[log.group] for third in _thirds(log))
        before, after = mean_of(log.length[early]), mean_of(log.length[late])
        if min(early.sum(), late.sum()) < 10:
            return
        error = np.sqrt(sum(log.length[rows].var() / rows.sum() for rows in (early, late)))
        if after >= max(1.5 * before, before + 3 * error) and before > 0:
            yield Finding(
                "length_bias",
                f"Replies with a low reward grew from {before:,.0f} {log.length_unit} in the first third of the steps "
                f"to {after:,.0f} in the last.",
                f"A loss that divides by each reply's length punishes long wrong ones least. Try {names['unbiased']}.",
                np.unique(log.group[late]),
            )


def _collapse(log: Log, _: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    late = np.flatnonzero(_thirds(log)[1] & (log.sizes > 1) & (means(log.length, log.group, len(log.sizes)) > 0))
    advice = f"Raise {names['temperature']} or {names['kl']}, lower the learning rate, or stop earlier."
    # Only replies of one length can be the same, which spares reading most of the text.
    even = late[
        (np.maximum.reduceat(log.length, log.starts[:-1]) == np.minimum.reduceat(log.length, log.starts[:-1]))[late]
    ]
    if len(late) >= 4 and len(even) >= 0.5 * len(late):
        rows = np.flatnonzero(np.isin(log.group, even))
        distinct = pd.Series(pd.factorize(log.replies.iloc[rows])[0]).groupby(log.group[rows]).nunique()
        same = distinct.index[distinct == 1].to_numpy()
        if len(same) >= 0.5 * len(late):
            message = f"In {_count(len(same), len(late), 'groups')}{_where(log, late)}, every reply is the same text."
            yield Finding("collapse", message, advice, same)
            return
    rows, texts = _sampled(log, np.flatnonzero(_thirds(log)[1][log.group]))
    loops = np.array(list(map(_repeats_itself, texts)))
    if len(rows) >= 8 and loops.mean() >= 0.25:
        groups = np.unique(log.group[rows[loops]])
        early = np.mean(list(map(_repeats_itself, _sampled(log, np.flatnonzero(_thirds(log)[0][log.group]))[1])))
        message = f"{_count(int(loops.sum()), len(rows), 'sampled replies')} repeat themselves{_where(log, groups)}."
        if len(log.steps) > 1:
            message += f" In the first steps, {early:.0%} did."
        if early > loops.mean() / 2:
            advice = (
                f"Training did not cause this. Check the stop tokens and {names['temperature']}, or penalise "
                f"repetition."
            )
        yield Finding("collapse", message, advice, groups)


def _repeats_itself(text: str) -> bool:
    words = text[-1000:].split()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return len(trigrams) >= 8 and len(set(trigrams)) < 0.5 * len(trigrams)


def _rise(log: Log, values: np.ndarray) -> tuple[float, float, float]:
    """The mean in the first third of the steps and in the last, and the standard error of their difference."""
    by_group = means(values, log.group, len(log.sizes))
    early, late = (by_group[third & ~np.isnan(by_group)] for third in _thirds(log))
    if min(len(early), len(late)) < 2:
        return np.nan, np.nan, np.nan
    return early.mean(), late.mean(), np.sqrt(early.var(ddof=1) / len(early) + late.var(ddof=1) / len(late))


def _reward_hacking(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    if len(log.steps) < _LEAST_STEPS:
        return
    before, after, error = _rise(log, summed.reward)
    if not after - before > 2.5 * error or after - before < 0.15 * np.ptp(summed.reward[~np.isnan(summed.reward)]):
        return
    rose = f"The trained reward rose from {before:.2f} in the first third of the steps to {after:.2f} in the last"
    late, enough = np.flatnonzero(_thirds(log)[1]), (after - before) / 4
    if log.checks:
        weights = tuple(log.run.check.values()) if log.run else (1.0,) * len(log.checks)
        check = weighted(log.checks, weights)
        first, last, spread = _rise(log, check)
        # A penalty that stays at its best has nowhere to rise to.
        best = 0.0 if (check < 0).any() and not (check > 0).any() else max(np.nanmax(check), 1.0)
        if last - first < max(enough, min(2 * spread, 2 * enough)) and best - last > 2 * enough:
            advice = (
                f"Read the late replies: the model may have found what the reward misses. Put the check into "
                f"{names['weights']}."
            )
            yield Finding(
                "reward_hacking", f"{rose}, while the check went from {first:.2f} to {last:.2f}.", advice, late
            )
            return
    if log.run and len(log.run.evaluations) > 1:
        start, *_, end = log.run.evaluations
        if end.step >= log.group_step[late].min() and end.reward - start.reward < enough:
            message = f"{rose}, while the held-out reward went from {start.reward:.2f} to {end.reward:.2f}."
            yield Finding("reward_hacking", message, "It is learning these prompts by heart. Add more problems.", late)


def _advantage_mismatch(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    found = agreement(log, summed.weights)
    if found and found.is_flipped:
        message = (
            "The logged advantages have the opposite sign to what these rewards give: worse replies are pushed up."
        )
        advice = f"Look for a reversed subtraction, or a negative entry in {names['weights']}."
        yield Finding("advantage_mismatch", message, advice, found.odd_groups)
    elif found and not found.agrees:
        yield Finding(
            "advantage_mismatch",
            f"In {_count(len(found.odd_groups), len(log.sizes), 'groups')}{_where(log, found.odd_groups)}, the logged "
            "advantages are not what these rewards give, by any usual formula.",
            f"The weights here may differ from {names['weights']}, or a column may be no reward. If they are "
            f"right, the "
            "trainer compared other rollouts than those of one prompt.",
            found.odd_groups,
        )


# Causes come before what follows from them.
CHECKS: list[Check] = [
    _empty_replies,
    _no_groups,
    _inverted_reward,
    _reward_hacking,
    _no_signal,
    _advantage_mismatch,
    _constant_part,
    _collapse,
    _length_bias,
    _truncated,
]


@derived
def findings(log: Log, weights: Weights = None) -> list[Finding]:
    if not len(log.sizes):
        return []
    summed, names = digest(log, weights), format_named(log.format).settings
    return [finding for check in CHECKS for finding in check(log, summed, names)]
