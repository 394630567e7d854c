"""What is wrong with a run, in sentences that are computed from its log. A healthy run has no finding."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tokenglass.rl.conversations import written
from tokenglass.rl.logs.agreement import agreement
from tokenglass.rl.logs.digest import ALL_HIGH, ALL_LOW, MIXED, Digest, Weights, digest, mean_of, means, weighted
from tokenglass.rl.logs.formats import format_named
from tokenglass.rl.logs.record import Log
from tokenglass.rl.rewards.matching import contains
from tokenglass.runtime.serving.derived import derived

_SAMPLED_REPLIES = 1500  # for what must read the text itself
_LEAST_STEPS = 6  # to speak of a trend
_LEAST_REPLIES = 8  # to speak of what is usual among them
_READ_END = 200  # characters of a reply, in which its answer is looked for


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    advice: str
    groups: np.ndarray  # that show it
    first_step: int | None = None
    last_step: int | None = None
    curves: tuple[str, ...] = ()  # that show it: keys of `metrics.KNOWN`, the most telling first


Check = Callable[[Log, Digest, Mapping[str, str]], Iterator[Finding]]


def _share(part: int, whole: int) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < part < 0.01 * whole:
        return "under 1%"
    return "over 99%" if 0.99 * whole < part < whole else f"{part / whole:.0%}"


def _count(part: int, whole: int, things: str, verbs: tuple[str, str] | None = None) -> str:
    """`verbs` are for one and for several."""
    things = re.sub(r"ies$", "y", things).removesuffix("s") if whole == 1 else things
    counted = f"{part:,} of {whole:,} {things} ({_share(part, whole)})"
    return f"{counted} {verbs[part != 1]}" if verbs else counted


def _decimals(change: float) -> int:
    """Enough of them to show it."""
    return max(2, -int(np.floor(np.log10(change))))


def _where(log: Log, groups: np.ndarray) -> str:
    if len(log.steps) == 1 or not len(groups):
        return ""
    first = log.group_step[groups].min()
    last = log.group_step[groups].max()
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
            f"{_count(len(alone), len(log.sizes), 'prompts', ('has', 'have'))} a single rollout, so there is nothing "
            "to compare it with.",
            f"For GRPO, raise {names['group']} to 4 or more. PPO with a critic, or a validation log, needs no groups.",
            alone,
        )


def _scored(log: Log, summed: Digest) -> np.ndarray:
    """How many rollouts of each group have a reward."""
    return np.bincount(log.group, ~np.isnan(summed.reward), len(log.sizes))


def _has_a_critic(log: Log) -> bool:
    return log.run is not None and any(stage.recipe.get("algorithm") == "ppo" for stage in log.run.stages)


def _is_empty(log: Log) -> np.ndarray:
    """Our own lengths count the end token."""
    return (log.replies.str.strip() == "").to_numpy() if log.run and log.has_texts else log.length == 0


def _no_signal(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    real = log.sizes > 1
    idle = np.flatnonzero(real & (summed.kind != MIXED))
    if real.mean() <= 0.1 or len(idle) < 0.5 * real.sum():
        return
    is_scored = _scored(log, summed)[idle] > 1
    level = idle[is_scored]
    unscored = idle[~is_scored]
    sentences = [_equal_rewards(log, summed, level)] if len(level) else []
    if len(unscored):
        counted = _count(len(unscored), int(real.sum()), "groups", ("has", "have"))
        sentences.append(f"{counted} fewer than two rollouts with a reward{_where(log, unscored)}.")
    high = int((summed.kind[level] == ALL_HIGH).sum())
    if _is_empty(log)[np.isin(log.group, idle)].mean() > 0.5:
        advice = "Most of their replies are empty, so mend that first."
    elif len(unscored) >= len(level):
        advice = f"The reward does not score these replies. Check their answers, and {names['weights']}."
    elif not _has_high_and_low(summed):
        advice = "The reward may be broken. Try it on a reply that should score otherwise."
    elif high >= 2 / 3 * len(level):
        advice = "Most are too easy, or are learnt by now. Add harder problems, or leave out the solved ones."
    elif high > len(level) / 3:
        advice = f"Some problems are too easy and some too hard. Add ones in between, or raise {names['group']}."
    else:
        advice = (
            "Most are too hard, or the reward is broken. Read a few replies against their answers. Then add "
            f"easier problems or partial credit, or raise {names['group']} or {names['length']}."
        )
    yield Finding("no_signal", " ".join(sentences), advice, idle)


def _has_high_and_low(summed: Digest) -> bool:
    """A reward that is always 5 may be the best or the worst."""
    lowest = np.nanmin(summed.reward)
    highest = np.nanmax(summed.reward)
    return bool(highest > lowest or highest in (0, 1))


def _equal_rewards(log: Log, summed: Digest, level: np.ndarray) -> str:
    counted = _count(len(level), int((log.sizes > 1).sum()), "groups", ("has", "have"))
    if _has_a_critic(log):
        effect = ", which give a signal only through PPO's critic"
    else:
        effect = f" and so {'teaches' if len(level) == 1 else 'teach'} nothing"
    start = f"{counted} equal rewards{effect}{_where(log, level)}"
    lowest = np.nanmin(summed.reward)
    highest = np.nanmax(summed.reward)
    if not _has_high_and_low(summed):
        return f"{start}: every reward is {highest:g}."
    high, low = (int((summed.kind[level] == kind).sum()) for kind in (ALL_HIGH, ALL_LOW))
    sentence = f"{start}: {high:,} {'is' if high == 1 else 'are'} all high and {low:,} all low."
    rewards = summed.group_reward[level]
    if (np.isclose(rewards, lowest) | np.isclose(rewards, highest)).all():
        return sentence
    return f"{sentence} High is above {(lowest + highest) / 2:g}, the middle of the log's range."


def _empty_replies(log: Log, _: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    is_empty = _is_empty(log)
    if is_empty.mean() >= 0.1:
        groups = np.unique(log.group[is_empty])
        yield Finding(
            "empty_replies",
            f"{_count(int(is_empty.sum()), len(is_empty), 'replies', ('is', 'are'))} empty{_where(log, groups)}.",
            f"Look for errors from the inference server, and check the chat template, the stop tokens and "
            f"{names['length']}.",
            groups,
        )


def _truncated(log: Log, _: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    if log.ended is not None and not np.isnan(log.ended).all():
        rows = np.flatnonzero(~np.isnan(log.ended))
        is_cut = log.ended[rows] == 0
        verbs = ("stops", "stop")
        how = "at the length limit"
        things = "replies" if len(rows) == len(log.ended) else "replies whose end is logged"
    elif len(log.length) < _LEAST_REPLIES:
        return
    else:
        # Without tokens, a reply counts as cut off if it is among the long ones and stops in the middle of a sentence.
        rows, texts = _sampled(log, np.arange(len(log.length)))
        is_open = np.array([bool(re.search(r"(?:[^\W\d]|[,:;=+(\\-])\Z", text[-20:].rstrip())) for text in texts])
        is_cut = is_open & (log.length[rows] >= max(40, 0.6 * np.percentile(log.length, 95)))
        verbs = ("seems", "seem")
        how = "to stop at the length limit: they are among the longest, and end in the middle of a sentence"
        things = "replies" if len(rows) == len(log.length) else "sampled replies"
    if is_cut.mean() >= 0.25:
        groups = np.unique(log.group[rows[is_cut]])
        yield Finding(
            "truncated",
            f"{_count(int(is_cut.sum()), len(rows), things, verbs)} {how}{_where(log, groups)}.",
            f"A reply that is cut off may never reach its answer. Raise {names['length']}, or ask for brevity.",
            groups,
        )


def _inverted_reward(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    candidates = np.flatnonzero((summed.kind == MIXED) & (log.answers != "").to_numpy())
    compared = upright = 0
    inverted = []
    sampled = np.random.default_rng(0).permutation(candidates)
    for group in np.sort(sampled[np.cumsum(log.sizes[sampled]) <= _SAMPLED_REPLIES // 3]).tolist():
        rows = log.rows(group)
        answer = log.answers.iloc[group][:200]
        cells = log.replies.iloc[rows.start : rows.stop].tolist()
        rewards = summed.reward[rows.start : rows.stop]
        is_right = np.array([contains(written(cell)[-_READ_END:], answer) for cell in cells])
        gap = mean_of(rewards[is_right]) - mean_of(rewards[~is_right])
        if not np.isnan(gap):
            compared += 1
            upright += gap > 1e-9
            if -gap > summed.group_spread[group] / 2:
                inverted.append(group)
    if len(inverted) >= max(4, compared / 4):
        # A sign test: a reward that ignores the answer goes either way as often.
        if len(inverted) - upright >= 2 * np.sqrt(len(inverted) + upright):
            advice = f"The grader may be reversed, or read the wrong answer. Check {names['weights']}."
        else:
            advice = (
                "That does not show a reversed grader: a reward that follows something other than the answer does "
                f"this too. Read these groups, and check {names['weights']}."
            )
        yield Finding(
            "inverted_reward",
            f"Replies with the expected answer in their last {_READ_END} characters get less than those without, in "
            f"{_count(len(inverted), compared, 'sampled groups')} that have both{_where(log, np.array(inverted))}. "
            f"They get more in {upright:,}.",
            advice,
            np.array(inverted),
        )


def _constant_part(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    for (name, values), weight in zip(log.parts.items(), summed.weights or log.weights.values(), strict=True):
        known = values[~np.isnan(values)]
        if not weight or len(known) < _LEAST_REPLIES or known.min() != known.max():
            continue
        # Where it is missing it adds nothing to the reward, which can tell a rollout from its neighbours too.
        added = np.where(np.isnan(summed.reward), np.nan, np.nan_to_num(values))
        if not (np.fmax.reduceat(added, log.starts[:-1]) > np.fmin.reduceat(added, log.starts[:-1])).any():
            which = "" if len(known) == len(values) else " that it scored"
            yield Finding(
                "constant_part",
                f"The reward part “{name}” is {known[0]:g} in all {len(known):,} rollouts{which}, so it teaches "
                "nothing.",
                "Try it on a reply that should score otherwise. If it is right, no rollout ever differs in what it "
                f"measures: show the behaviour in the prompt, or take the part out of {names['weights']}.",
                np.arange(len(log.sizes)),
            )


def _length_bias(log: Log, summed: Digest, names: Mapping[str, str]) -> Iterator[Finding]:
    count = len(log.sizes)
    scored = ~np.isnan(summed.reward)
    length = np.where(scored, log.length, np.nan)
    x = np.nan_to_num(length - means(length, log.group, count)[log.group])
    y = np.nan_to_num(summed.reward - summed.group_reward[log.group])
    scale = np.sqrt(np.bincount(log.group, x * x, count) * np.bincount(log.group, y * y, count))
    varied = np.flatnonzero((scale > 1e-9) & (summed.kind == MIXED))
    each = np.bincount(log.group, x * y, count)[varied] / scale[varied]
    # By chance alone, a correlation over n replies has the variance 1 / (n - 1).
    by_chance = np.sqrt((1 / (_scored(log, summed)[varied] - 1)).sum())
    if len(varied) >= 10 and abs(each.mean()) >= 0.5 and abs(each.sum()) >= 3 * by_chance:
        yield Finding(
            "length_bias",
            f"Within a group, the {'longer' if each.mean() > 0 else 'shorter'} replies get the higher rewards: the "
            f"mean correlation is {each.mean():+.2f}, over {len(varied):,} groups{_where(log, varied)}.",
            f"The model may learn length in place of the task. Read these groups, and check {names['weights']}.",
            varied[each * np.sign(each.mean()) >= 0.5],
        )
    elif len(log.steps) >= _LEAST_STEPS and scored.any():
        is_wrong = summed.reward < (np.nanmin(summed.reward) + np.nanmax(summed.reward)) / 2
        early, late = (is_wrong & third[log.group] for third in _thirds(log))
        before = mean_of(log.length[early])
        after = mean_of(log.length[late])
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
    if not log.has_texts:
        return
    early, late = _thirds(log)
    for measure, least, share in ((_same_texts, 4, 0.5), (_loops, _LEAST_REPLIES, 0.25)):
        now = measure(log, late)
        if now.whole < least or now.part < share * now.whole:
            continue
        before = measure(log, early)
        message = now.sentence
        advice = f"Raise {names['temperature']} or {names['kl']}, lower the learning rate, or stop earlier."
        remedy = f"Check the stop tokens and {names['temperature']}, or penalise repetition."
        if len(log.steps) == 1 or not before.whole:
            advice = f"There are no earlier steps to tell whether training caused this. {remedy}"
        else:
            message += f" In the first steps, that holds for {_count(before.part, before.whole, now.things)}."
            pooled = (before.part + now.part) / (before.whole + now.whole)
            error = np.sqrt(pooled * (1 - pooled) * (1 / before.whole + 1 / now.whole))
            growth = now.part / now.whole - before.part / before.whole
            if growth <= 0:
                advice = f"Training did not cause this. {remedy}"
            elif growth < 2 * error:
                advice = f"The rise is within chance, so training may not be the cause. {remedy}"
        yield Finding("collapse", message, advice, now.groups)
        return


class _Sameness(NamedTuple):
    part: int
    whole: int
    things: str
    groups: np.ndarray
    sentence: str


def _same_texts(log: Log, among: np.ndarray) -> _Sameness:
    has_text = np.bincount(log.group, ~_is_empty(log), len(log.sizes)) > 0
    groups = np.flatnonzero(among & (log.sizes > 1) & has_text)
    # Only replies of one length can be the same, which spares reading most of the text.
    is_even = np.maximum.reduceat(log.length, log.starts[:-1]) == np.minimum.reduceat(log.length, log.starts[:-1])
    rows = np.flatnonzero(np.isin(log.group, groups[is_even[groups]]))
    distinct = pd.Series(pd.factorize(log.replies.iloc[rows])[0]).groupby(log.group[rows]).nunique()
    same = distinct.index[distinct == 1].to_numpy()
    counted = _count(len(same), max(len(groups), 1), "groups")
    sentence = f"In {counted}{_where(log, groups)}, every reply is the same text."
    return _Sameness(len(same), len(groups), "groups", same, sentence)


def _loops(log: Log, among: np.ndarray) -> _Sameness:
    rows, texts = _sampled(log, np.flatnonzero(among[log.group]))
    loops = rows[np.array(list(map(_repeats_itself, texts)), dtype=bool)]
    counted = _count(len(loops), len(rows), "sampled replies", ("repeats itself", "repeat themselves"))
    sentence = f"{counted}{_where(log, np.flatnonzero(among))}."
    return _Sameness(len(loops), len(rows), "sampled replies", np.unique(log.group[loops]), sentence)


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
    if log.run and any(stage.reward != log.run.reward for stage in log.run.stages):
        return  # the first steps and the last are not on one scale
    style = f".{_decimals(after - before)}f"
    rose = (
        f"The trained reward rose from {before:{style}} in the first third of the steps to {after:{style}} in the last"
    )
    late = np.flatnonzero(_thirds(log)[1])
    enough = (after - before) / 4
    if log.checks:
        weights = tuple(log.run.check.values()) if log.run else (1.0,) * len(log.checks)
        check = weighted(log.checks, weights)
        first, last, spread = _rise(log, check)
        # A penalty that stays at its best has nowhere to rise to.
        best = 0.0 if (check < 0).any() and not (check > 0).any() else np.nanmax(check, initial=1.0)
        if last - first < max(enough, min(2 * spread, 2 * enough)) and best - last > 2 * enough:
            advice = (
                f"Read the late replies: the model may have found what the reward misses. Put the check into "
                f"{names['weights']}."
            )
            yield Finding(
                "reward_hacking", f"{rose}, while the check went from {first:{style}} to {last:{style}}.", advice, late
            )
            return
    if log.run and len(log.run.comparable_evaluations) > 1:
        start, *_, end = log.run.comparable_evaluations
        covers_the_rise = start.step <= log.group_step[_thirds(log)[0]].max() and end.step >= log.group_step[late].min()
        if covers_the_rise and end.reward - start.reward < enough and end.reward < after:
            message = f"{rose}, while the held-out reward went from {start.reward:{style}} to {end.reward:{style}}."
            if end.high - start.reward < after - before:
                advice = "It may be learning these prompts by heart. Add more problems."
            else:
                advice = (
                    f"The held-out reward could be as high as {end.high:{style}}, so this does not show that it learns "
                    "its prompts by heart. Hold out more problems to tell."
                )
            yield Finding("reward_hacking", message, advice, late)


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
            f"In {_count(len(found.odd_groups), found.compared, 'groups')}{_where(log, found.odd_groups)}, the logged "
            "advantages are not what these rewards give, by any usual formula.",
            f"The weights here may differ from {names['weights']}, or a column may be no reward. If they are "
            "right, the trainer compared other rollouts than those of one prompt.",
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
    summed = digest(log, weights)
    names = format_named(log.format).settings
    return [finding for check in CHECKS for finding in check(log, summed, names)]
