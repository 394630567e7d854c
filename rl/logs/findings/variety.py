"""A model that has stopped trying different things."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tokenglass.rl.logs.findings.case import LEAST_REPLIES, SAMPLED_REPLIES, Answers, Case, Fault, Lack
from tokenglass.rl.logs.findings.replies import NEXT_TO_NOTHING
from tokenglass.rl.logs.trends import LEAST_STEPS, ends, settles_below, third_of
from tokenglass.rl.logs.wording import capital, count, figure, share

_SMALL_PART = 0.2  # of the first entropy or variety
_TINY_PART = 0.05  # of the first entropy, for a run that is still learning
_LOOP_CHARACTERS = 100
_LOOP_ROUNDS = 4


class _Sameness(NamedTuple):
    part: int
    whole: int
    things: str
    groups: np.ndarray
    sentence: str
    brief: str


def collapse(case: Case) -> Answers:
    if found := _shrunk(case) or (_alike(case) if case.has_texts else None):
        yield found
    elif not case.has_texts:
        yield Lack.REPLIES


def _shrunk(case: Case) -> Fault | None:
    length = case.curves.get("length")
    if length is None or len(length.steps) < LEAST_STEPS:
        return None
    start, end = ends(length.values)
    start = max(start, length.values[0])
    if case.log.has_rollouts and case.is_empty[case.log.step_place[case.log.group] == 0].mean() > 0.5:
        return None  # they were empty from the start
    has_paid = case.trend is not None and case.trend.gap.sign > 0  # a short answer may be just what is wanted
    is_nothing = end <= NEXT_TO_NOTHING and end <= start / 3
    if not start or not (is_nothing or (end <= start / 20 and not has_paid)):
        return None
    steps = length.steps[settles_below(length.values, end + (start - end) / 100) :]
    shrank = f"the replies shrank from {figure(start)} {case.length_unit} to {figure(end)}"
    brief = f"{shrank}, nearly all of it by step {steps[0]:,}"
    if "actor/reward_kl_penalty" in case.log.metrics:
        cause = (
            "The KL penalty is taken from the reward at every token, so saying nothing costs least. Set "
            "algorithm.use_kl_in_reward=False, or lower algorithm.kl_ctrl.kl_coef."
        )
    else:
        cause = (
            "Saying nothing seems to score no worse than trying. Look for a penalty that grows with length in "
            f"{case.names.weights}, and give an empty reply the lowest reward."
        )
    advice = f"{cause} Then go back to a checkpoint from before the replies shrank."
    return case.in_steps("collapse", f"{capital(brief)}.", advice, steps, "length", brief=brief)


def _alike(case: Case) -> Fault | None:
    names = case.names
    early, late = case.thirds
    for measure, least, most in ((_same_texts, 4, 0.5), (_loops, LEAST_REPLIES, 0.25)):
        now = measure(case, late)
        if now.whole < least or now.part < most * now.whole:
            continue
        before = measure(case, early)
        message = now.sentence
        advice = f"Raise {names.temperature} or {names.kl}, lower {names.learning_rate}, or stop earlier."
        remedy = f"Check the stop tokens and {names.temperature}, or penalise repetition."
        if len(case.log.steps) == 1 or not before.whole:
            advice = f"There are no earlier steps to tell whether training caused this. {remedy}"
        else:
            message += f" In the first steps, that holds for {count(before.part, before.whole, now.things)}."
            pooled = (before.part + now.part) / (before.whole + now.whole)
            error = np.sqrt(pooled * (1 - pooled) * (1 / before.whole + 1 / now.whole))
            growth = now.part / now.whole - before.part / before.whole
            if growth <= 0:
                advice = f"Training did not cause this. {remedy}"
            elif growth < 2 * error:
                advice = f"The rise is within chance, so training may not be the cause. {remedy}"
        return case.in_groups("collapse", message, advice, now.groups, "entropy", "length", brief=now.brief)
    return None


def _with_text(case: Case, among: np.ndarray) -> np.ndarray:
    """Those of the groups that have several replies, not all empty."""
    has_text = np.bincount(case.log.group, ~case.is_empty, len(case.log.sizes)) > 0
    return np.flatnonzero(among & (case.log.sizes > 1) & has_text)


def _distinct(case: Case, groups: np.ndarray) -> np.ndarray:
    """How many different replies each has."""
    rows = np.flatnonzero(np.isin(case.log.group, groups))
    return pd.Series(pd.factorize(case.log.replies.iloc[rows])[0]).groupby(case.log.group[rows]).nunique().to_numpy()


def _same_texts(case: Case, among: np.ndarray) -> _Sameness:
    log = case.log
    groups = _with_text(case, among)
    # Only replies of one length can be the same, which spares reading most of the text.
    is_even = np.maximum.reduceat(log.length, log.starts[:-1]) == np.minimum.reduceat(log.length, log.starts[:-1])
    even = groups[is_even[groups]]
    same = even[_distinct(case, even) == 1]
    counted = count(len(same), max(len(groups), 1), "groups")
    sentence = f"In {counted}{case.where(groups)}, every reply is the same text."
    return _Sameness(len(same), len(groups), "groups", same, sentence, f"{counted} of the last third hold one text")


def _loops(case: Case, among: np.ndarray) -> _Sameness:
    rows, texts = case.sampled(np.flatnonzero(among[case.log.group]))
    loops = rows[np.array([_repeats_words(text) or _ends_in_a_loop(text) for text in texts], dtype=bool)]
    counted = count(len(loops), len(rows), "sampled replies", ("repeats itself", "repeat themselves"))
    sentence = f"{counted}{case.where(np.flatnonzero(among))}."
    return _Sameness(len(loops), len(rows), "sampled replies", np.unique(case.log.group[loops]), sentence, counted)


def _repeats_words(text: str) -> bool:
    words = text[-1000:].split()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return len(trigrams) >= 8 and len(set(trigrams)) < 0.5 * len(trigrams)


def _ends_in_a_loop(text: str) -> bool:
    """By characters, for a row of one sign and for scripts without spaces. The last few may close the reply."""
    tail = text[-2000:-10]
    period = len(tail) - 30 - tail.rfind(tail[-30:], 0, -1)
    size = max(_LOOP_CHARACTERS, _LOOP_ROUNDS * period)
    return len(tail) >= size and tail[-size:-period] == tail[period - size :]


def entropy_collapse(case: Case) -> Answers:
    entropy = case.curves.get("entropy")
    if entropy is not None and len(entropy.steps) >= LEAST_STEPS:
        start, end = ends(entropy.values)
        if 0 <= end < (_TINY_PART if _is_still_learning(case) else _SMALL_PART) * start:
            steps = entropy.steps[settles_below(entropy.values, _SMALL_PART * start) :]
            brief = f"entropy fell from {figure(start)} to {figure(end)}"
            message = f"{capital(brief)}, and is under a fifth of where it began from step {steps[0]:,} on."
            yield case.in_steps("entropy_collapse", message, _to_explore(case), steps, "entropy", brief=brief)
    elif case.has_texts and len(case.log.steps) >= LEAST_STEPS:
        yield from _less_variety(case)
    else:
        yield Lack.STEPS if entropy or len(case.reward.steps) < LEAST_STEPS else Lack.ENTROPY


def _is_still_learning(case: Case) -> bool:
    """A model that finds the answer grows sure of it, which does no harm while its groups still give a signal."""
    level = case.curves.get("level")
    has_signal = level is None or level.values[-third_of(len(level.values)) :].mean() < 0.75
    return has_signal and case.trend is not None and case.trend.gap.value > case.trend.gap.margin / 2


def _less_variety(case: Case) -> Answers:
    sizes = case.log.sizes
    sides = []
    for third in case.thirds:
        groups = np.random.default_rng(0).permutation(_with_text(case, third))
        sides.append(np.sort(groups[np.cumsum(sizes[groups]) <= SAMPLED_REPLIES]))
    if min(map(len, sides)) < 4:
        yield Lack.ENTROPY
        return
    before, after = (((_distinct(case, groups) - 1) / (sizes[groups] - 1)).mean() for groups in sides)
    if before >= 0.25 and after < _SMALL_PART * before and not _is_still_learning(case):
        brief = f"the variety within groups fell from {share(before)} to {share(after)}"
        message = (
            f"{capital(brief)}, between {len(sides[0]):,} groups from the first third of the steps and "
            f"{len(sides[1]):,} from the last. At 100% all of a group's replies differ, and at 0% none does."
        )
        yield case.in_groups("entropy_collapse", message, _to_explore(case), sides[1], "level", brief=brief)


def _to_explore(case: Case) -> str:
    names = case.names
    levers = f"{names.kl} or {names.entropy}" if names.entropy else names.kl
    remedy = f"lower {names.learning_rate}, or raise {levers}."
    if case.trend and case.trend.gap.sign > 0:
        return (
            f"The reward rose meanwhile, so this does no harm if the task is learnt. If more is to be learnt, {remedy}"
        )
    return (
        f"A model that always says the same cannot find anything better. Go back to an earlier checkpoint, and {remedy}"
    )
