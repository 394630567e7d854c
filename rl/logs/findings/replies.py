"""Replies that never get as far as an answer: empty, cut off, or stuck on a tool."""

import re

import numpy as np

from tokenglass.rl.logs.findings.case import LEAST_REPLIES, Answers, Case, Lack
from tokenglass.rl.logs.tools import tool_counts
from tokenglass.rl.logs.trends import LEAST_STEPS, Estimate, finite, third_of
from tokenglass.rl.logs.wording import count, figure, interval, several, share, span, style_for

NEXT_TO_NOTHING = 1.5  # tokens, the end token among them
_MOST_EMPTY = 0.1
_MOST_CUT_OFF = 0.25
_MOST_TOOLS_NAMED = 3


def empty_replies(case: Case) -> Answers:
    advice = (
        "Look for errors from the inference server, and check the chat template, the stop tokens and "
        f"{case.names.length}."
    )
    if case.log.has_rollouts:
        if case.is_empty.mean() >= _MOST_EMPTY:
            groups = np.unique(case.log.group[case.is_empty])
            brief = f"{count(int(case.is_empty.sum()), len(case.is_empty), 'replies', ('is', 'are'))} empty"
            yield case.in_groups(
                "empty_replies", f"{brief}{case.where(groups)}.", advice, groups, "length", brief=brief
            )
        return
    if "length" not in case.curves:
        yield Lack.LENGTH
        return
    length = case.curves["length"]
    steps = length.steps[length.values <= NEXT_TO_NOTHING]
    aborted = case.log.metrics.get("response/aborted_ratio")
    if len(steps) >= _MOST_EMPTY * len(length.steps):
        counted = count(len(steps), len(length.steps), "logged steps")
        message = (
            f"In {counted}, within {span(steps)}, the replies average {NEXT_TO_NOTHING} tokens or fewer, which is "
            "little more than the end token."
        )
        yield case.in_steps("empty_replies", message, advice, steps, "length", brief=f"{counted} have empty replies")
    elif aborted and aborted.values.mean() >= _MOST_EMPTY:
        brief = f"{share(aborted.values.mean())} of the replies are aborted without a token"
        message = f"On average over {several(len(aborted.steps), 'logged steps')}, {brief}."
        yield case.in_steps("empty_replies", message, advice, aborted.steps[aborted.values > 0], "length", brief=brief)
    else:
        yield Lack.REPLIES  # a mean does not show that some are empty


def truncated(case: Case) -> Answers:
    log = case.log
    advice = f"A reply that is cut off may never reach its answer. Raise {case.names.length}, or ask for brevity."
    if log.ended is not None and not np.isnan(log.ended).all():
        rows = np.flatnonzero(~np.isnan(log.ended))
        is_cut = log.ended[rows] == 0
        verbs = ("stops", "stop")
        how = "at the length limit"
        things = "replies" if len(rows) == len(log.ended) else "replies whose end is logged"
    elif "cut_off" in case.curves:
        yield from _cut_off_curve(case, advice)
        return
    elif not case.has_texts or len(log.length) < LEAST_REPLIES:
        yield Lack.NO_NEED if case.has_texts else Lack.REPLIES
        return
    else:
        # Without tokens, a reply counts as cut off if it is among the long ones and stops in the middle of a sentence.
        rows, texts = case.sampled(np.arange(len(log.length)))
        is_open = np.array([bool(re.search(r"(?:[^\W\d]|[,:;=+(\\-])\Z", text[-20:].rstrip())) for text in texts])
        is_cut = is_open & (log.length[rows] >= max(40, 0.6 * np.percentile(log.length, 95)))
        verbs = ("seems", "seem")
        how = "to stop at the length limit: they are among the longest, and end in the middle of a sentence"
        things = "replies" if len(rows) == len(log.length) else "sampled replies"
    if is_cut.mean() >= _MOST_CUT_OFF:
        groups = np.unique(log.group[rows[is_cut]])
        message = f"{count(int(is_cut.sum()), len(rows), things, verbs)} {how}{case.where(groups)}."
        brief = f"{count(int(is_cut.sum()), len(rows), things, ('is', 'are'))} cut off"
        yield case.in_groups("truncated", message, advice, groups, "cut_off", "length", brief=brief)


def _cut_off_curve(case: Case, advice: str) -> Answers:
    curve = case.curves["cut_off"]
    size = len(curve.steps)
    which = several(size, "logged steps")
    if curve.values.mean() < _MOST_CUT_OFF and size >= LEAST_STEPS:
        size = third_of(size)
        which = f"the last {size:,} logged steps"
    values = curve.values[-size:]
    if values.mean() >= _MOST_CUT_OFF:
        brief = f"{share(values.mean())} of the replies stop at the length limit"
        steps = curve.steps[-size:][values >= _MOST_CUT_OFF]
        message = f"On average over {which}, {brief}."
        yield case.in_steps("truncated", message, advice, steps, "cut_off", "length", brief=brief)


def tool_errors(case: Case) -> Answers:
    if not case.has_texts or not (counts := tool_counts(case.log)).tools:
        yield from _failing_calls(case)
        return
    sentences = []
    shows = np.zeros(len(case.log.length), dtype=bool)
    for name, tool in sorted(counts.tools.items(), key=lambda named: -named[1].errors)[:_MOST_TOOLS_NAMED]:
        has_failed = np.zeros_like(shows)
        has_failed[tool.failed_in] = True
        cost = _cost(case, has_failed)
        if cost or (tool.results >= LEAST_REPLIES and tool.errors >= 0.5 * tool.results):
            sentences.append(f"“{name}” gives an error in {count(tool.errors, tool.results, 'results')}.{cost}")
            shows |= has_failed
    advice = (
        ["Read the errors: mend a broken tool, and describe better one that is called wrongly."] if sentences else []
    )
    if counts.out_of_turns is not None:
        ran_out = counts.out_of_turns == 1
        cost = _cost(case, ran_out)
        if cost or (len(ran_out) >= LEAST_REPLIES and ran_out.mean() >= _MOST_CUT_OFF):
            sentences.append(
                f"{count(int(ran_out.sum()), len(ran_out), 'rollouts', ('runs', 'run'))} out of turns.{cost}"
            )
            advice.append(f"Raise {case.names.turns}, unless those rollouts go round in circles.")
            shows |= ran_out
    if sentences:
        groups = np.unique(case.log.group[shows])
        yield case.in_groups("tool_errors", " ".join(sentences), " ".join(advice), groups, "reward")


def _failing_calls(case: Case) -> Answers:
    logged = case.log.metrics.get("tools/failure_frequency")
    if logged is None or not len((curve := finite(logged)).steps):
        yield Lack.NO_NEED
    elif curve.values.mean() >= 0.5:
        yield case.in_steps(
            "tool_errors",
            f"On average over {several(len(curve.steps), 'logged steps')}, {share(curve.values.mean())} of the tool "
            "calls fail.",
            "Log the replies and read the errors: mend a broken tool, and describe better one that is called wrongly.",
            curve.steps[curve.values >= 0.5],
            "reward",
        )


def _cost(case: Case, is_hit: np.ndarray) -> str:
    """A sentence, if a tenth of the rollouts or more are hit and get clearly less. Each group counts as one draw."""
    scored = np.isfinite(case.summed.reward)
    reward = case.summed.reward[scored]
    group = case.log.group[scored]
    hit = is_hit[scored]
    freedom = min(len(np.unique(group[side])) for side in (hit, ~hit)) - 1
    if freedom < 2 or hit.mean() < 0.1:
        return ""
    hit_mean = reward[hit].mean()
    others = reward[~hit].mean()
    influence = np.where(hit, (reward - hit_mean) / hit.sum(), (others - reward) / (~hit).sum())
    variance = (np.bincount(group, influence) ** 2).sum() * (freedom + 1) / freedom
    gap = Estimate(float(hit_mean - others), float(variance), freedom)
    if gap.sign >= 0 or -gap.value < 0.1 * case.reward_range:
        return ""
    return (
        f" Those {hit.sum():,} rollouts have a mean reward of {figure(hit_mean)}, against {figure(others)} for the "
        f"other {(~hit).sum():,} ({interval(gap, style_for(gap.value))} for the gap)."
    )
