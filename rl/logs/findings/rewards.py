"""Whether the reward pays for what was meant, and reaches the gradient as it was given."""

import numpy as np
import pandas as pd

from tokenglass.rl.conversations import written
from tokenglass.rl.logs.agreement import agreement, fitting_weights
from tokenglass.rl.logs.digest import MIXED, mean_of, means, weighted
from tokenglass.rl.logs.findings.case import SAMPLED_REPLIES, Answers, Case, Fault, Lack
from tokenglass.rl.logs.trends import LEAST_STEPS, Change, by_thirds, of_independent, third_of
from tokenglass.rl.logs.wording import count, interval, listed, style_for
from tokenglass.rl.rewards.matching import contains

_READ_END = 200  # characters of a reply, in which its answer is looked for
_LEAST_MOVES = 15  # from step to step, to correlate two curves
_LEAST_EVALUATIONS = 4


def inverted_reward(case: Case) -> Answers:
    log = case.log
    if not case.has_texts or not (log.answers != "").any():
        yield Lack.ANSWERS if case.has_texts else Lack.REPLIES
        return
    summed = case.summed
    candidates = np.flatnonzero((summed.kind == MIXED) & (log.answers != "").to_numpy())
    compared = upright = 0
    inverted = []
    lower = []
    sampled = np.random.default_rng(0).permutation(candidates)
    for group in np.sort(sampled[np.cumsum(log.sizes[sampled]) <= SAMPLED_REPLIES // 3]).tolist():
        rows = log.rows(group)
        answer = log.answers.iloc[group][:200]
        cells = log.replies.iloc[rows.start : rows.stop].tolist()
        rewards = summed.reward[rows.start : rows.stop]
        is_right = np.array([contains(written(cell)[-_READ_END:], answer) for cell in cells])
        gap = mean_of(rewards[is_right]) - mean_of(rewards[~is_right])
        if not np.isnan(gap):
            compared += 1
            upright += gap > 1e-9
            if gap < -1e-9:
                lower.append(group)
            if -gap > summed.group_spread[group] / 2:
                inverted.append(group)
    if len(lower) >= max(10, 10 * upright):
        inverted = lower  # a grader with the wrong answer pays only some of the wrong replies, so its gaps are small
    if not compared:
        yield Lack.NO_NEED
    elif len(inverted) >= max(4, compared / 4):
        # A sign test: a reward that ignores the answer goes either way as often.
        if len(inverted) - upright >= 2 * np.sqrt(len(inverted) + upright):
            advice = f"The grader may be reversed, or read the wrong answer. Check {case.names.weights}."
        else:
            advice = (
                "That does not show a reversed grader: a reward that follows something other than the answer does "
                f"this too. Read these groups, and check {case.names.weights}."
            )
        groups = np.array(inverted)
        yield case.in_groups(
            "inverted_reward",
            f"Replies with the expected answer in their last {_READ_END} characters get less than those without, in "
            f"{count(len(groups), compared, 'sampled groups')} that have both{case.where(groups)}. "
            f"They get more in {upright:,}.",
            advice,
            groups,
            "reward",
        )


def length_bias(case: Case) -> Answers:
    if not case.has_rewards:
        yield from _reward_follows_length(case)
    elif found := _paid_by_length(case) or _wrong_replies_grew(case):
        yield found


def _paid_by_length(case: Case) -> Fault | None:
    log = case.log
    summed = case.summed
    groups = len(log.sizes)
    length = np.where(np.isnan(summed.reward), np.nan, log.length)
    x = np.nan_to_num(length - means(length, log.group, groups)[log.group])
    y = np.nan_to_num(summed.reward - summed.group_reward[log.group])
    scale = np.sqrt(np.bincount(log.group, x * x, groups) * np.bincount(log.group, y * y, groups))
    varied = np.flatnonzero((scale > 1e-9) & (summed.kind == MIXED))
    each = np.bincount(log.group, x * y, groups)[varied] / scale[varied]
    # By chance alone, a correlation over n replies has the variance 1 / (n - 1).
    by_chance = np.sqrt((1 / (case.scored[varied] - 1)).sum())
    if not (len(varied) >= 10 and abs(each.mean()) >= 0.5 and abs(each.sum()) >= 3 * by_chance):
        return None
    brief = f"the {'longer' if each.mean() > 0 else 'shorter'} replies get the higher rewards"
    return case.in_groups(
        "length_bias",
        f"Within a group, {brief}: the mean correlation is {each.mean():+.2f}, over {len(varied):,} "
        f"groups{case.where(varied)}.",
        f"The model may learn length in place of the task. Read these groups, and check {case.names.weights}.",
        varied[each * np.sign(each.mean()) >= 0.5],
        "length",
        "reward",
        brief=brief,
    )


def _wrong_replies_grew(case: Case) -> Fault | None:
    log = case.log
    reward = case.summed.reward
    is_wrong = reward < (np.nanmin(reward) + np.nanmax(reward)) / 2
    early, late = (is_wrong & third[log.group] for third in case.thirds)
    if len(log.steps) < LEAST_STEPS or min(early.sum(), late.sum()) < 10:
        return None
    before = log.length[early].mean()
    after = log.length[late].mean()
    error = np.sqrt(sum(log.length[rows].var() / rows.sum() for rows in (early, late)))
    if not before or after < max(1.5 * before, before + 3 * error):
        return None
    return case.in_groups(
        "length_bias",
        f"Replies with a low reward grew from {before:,.0f} {log.length_unit} in the first third of the steps "
        f"to {after:,.0f} in the last.",
        f"A loss that divides by each reply's length punishes long wrong ones least. Try {case.names.unbiased}.",
        np.unique(log.group[late]),
        "length",
        brief="replies with a low reward grew longer",
    )


def _reward_follows_length(case: Case) -> Answers:
    """Hard problems give long replies and low rewards too, so between steps it takes a nearly perfect match."""
    if "length" not in case.curves:
        yield Lack.LENGTH
        return
    length = case.curves["length"]
    steps, in_reward, in_length = np.intersect1d(case.reward.steps, length.steps, return_indices=True)
    moves = np.diff([case.reward.values[in_reward], length.values[in_length]])
    ranks = pd.DataFrame(moves.T).rank()  # so that one leap of both does not decide
    correlation = ranks[0].corr(ranks[1]) if len(steps) > _LEAST_MOVES and moves.std(axis=1).all() else 0.0
    if abs(correlation) < 0.9:
        yield Lack.REPLIES
        return
    brief = f"the reward {'rises' if correlation > 0 else 'falls'} whenever the replies grow"
    yield case.in_steps(
        "length_bias",
        f"From one to the next of {len(steps):,} logged steps, {brief}: the rank correlation is {correlation:+.2f}.",
        f"The model may learn length in place of the task. Check {case.names.weights}.",
        steps,
        "length",
        "reward",
        brief=brief,
    )


def _by_groups(case: Case, values: np.ndarray) -> Change | None:
    """Of a number for each rollout, from the first third of the steps to the last."""
    by_group = means(values, case.log.group, len(case.log.sizes))
    early, late = (by_group[third & np.isfinite(by_group)] for third in case.thirds)
    return Change(of_independent(early), of_independent(late)) if min(len(early), len(late)) > 1 else None


def _check(case: Case) -> tuple[Change, np.ndarray] | None:
    """How the check went, and its values."""
    log = case.log
    if log.checks:
        values = weighted(log.checks, tuple(log.run.check.values()) if log.run else (1.0,) * len(log.checks))
        change = _by_groups(case, values)
        return (change, values) if change else None
    curves = [curve.values for curve in case.check_curves.values() if np.array_equal(curve.steps, case.reward.steps)]
    return (by_thirds(np.sum(curves, axis=0)), np.sum(curves, axis=0)) if curves else None


def reward_hacking(case: Case) -> Answers:
    log = case.log
    if log.run and any(stage.reward != log.run.reward for stage in log.run.stages):
        yield Lack.NO_NEED  # the first steps and the last are not on one scale
        return
    by_groups = case.has_rewards and len(log.steps) >= LEAST_STEPS
    rise = _by_groups(case, case.summed.reward) if by_groups else case.trend
    if rise is None:
        yield Lack.STEPS if len(case.reward.steps) else Lack.REWARD
        return
    check = _check(case)
    evaluations = log.run.comparable_evaluations if log.run else getattr(case.curves.get("evaluation"), "steps", ())
    if check is None and len(evaluations) < (2 if log.run else _LEAST_EVALUATIONS):
        yield Lack.EVALUATION
        return
    gain = rise.gap.value
    if gain <= 2.5 * np.sqrt(rise.gap.variance) or gain < 0.15 * case.reward_range:
        return
    steps = log.steps if by_groups else case.reward.steps
    style = style_for(gain)
    told = _check_lags(case, gain, *check) if check else None
    told = told or (_held_out_lags if log.run else _evaluation_lags)(case, rise, steps)
    if told:
        message = (
            f"The trained reward rose from {rise.before.value:{style}} in the first third of the steps to "
            f"{rise.after.value:{style}} in the last, while {told[0]}."
        )
        late = steps[-third_of(len(steps)) :]
        yield case.in_steps("reward_hacking", message, told[1], late, "reward", "evaluation")


def _check_lags(case: Case, gain: float, change: Change, values: np.ndarray) -> tuple[str, str] | None:
    """What the check did, and the advice."""
    enough = gain / 4
    # A penalty that stays at its best has nowhere to rise to.
    best = 0.0 if (values < 0).any() and not (values > 0).any() else np.nanmax(values, initial=1.0)
    lags = change.gap.value < max(enough, min(2 * np.sqrt(change.gap.variance), 2 * enough))
    if not lags or best - change.after.value <= 2 * enough:
        return None
    style = style_for(gain)
    return (
        f"the check went from {change.before.value:{style}} to {change.after.value:{style}}",
        "Read the late replies: the model may have found what the reward misses. Put the check into "
        f"{case.names.weights}.",
    )


def _covers(first: int, last: int, steps: np.ndarray) -> bool:
    """Whether evaluations at those two steps lie in the first third and the last."""
    size = third_of(len(steps))
    return bool(first <= steps[size - 1] and last >= steps[-size])


def _held_out_lags(case: Case, rise: Change, steps: np.ndarray) -> tuple[str, str] | None:
    evaluations = case.log.run.comparable_evaluations if case.log.run else []
    if len(evaluations) < 2:
        return None
    start, *_, end = evaluations
    gain = rise.gap.value
    if (
        not _covers(start.step, end.step, steps)
        or end.reward - start.reward >= gain / 4
        or end.reward >= rise.after.value
    ):
        return None
    style = style_for(gain)
    if end.high - start.reward < gain:
        advice = "It may be learning these prompts by heart. Add more problems."
    else:
        advice = (
            f"The held-out reward could be as high as {end.high:{style}}, so this does not show that it learns "
            "its prompts by heart. Hold out more problems to tell."
        )
    return f"the held-out reward went from {start.reward:{style}} to {end.reward:{style}}", advice


def _evaluation_lags(case: Case, rise: Change, steps: np.ndarray) -> tuple[str, str] | None:
    curve = case.curves.get("evaluation")
    if curve is None or len(curve.steps) < _LEAST_EVALUATIONS or not _covers(curve.steps[0], curve.steps[-1], steps):
        return None
    size = max(2, third_of(len(curve.steps)))
    change = Change(of_independent(curve.values[:size]), of_independent(curve.values[-size:]))
    gain = rise.gap.value
    # It may be on another scale, so any clear rise of its own clears it.
    if change.gap.sign > 0 or change.gap.high >= gain / 2 or change.after.value >= rise.after.value:
        return None
    style = style_for(gain)
    return (
        f"the evaluation went from {change.before.value:{style}} in its first {size:,} rounds to "
        f"{change.after.value:{style}} in its last {size:,} ({interval(change.gap, style)} for the change)",
        "It may be learning these prompts by heart, or have found what the reward misses. Read the late replies, and "
        "add more problems.",
    )


def fitted_weights(case: Case) -> dict[str, float]:
    """Those that give the logged advantages; empty if none do."""
    weights = fitting_weights(case.log)
    return dict(zip(case.log.parts, weights, strict=True)) if weights else {}


def written_weights(weights: dict[str, float]) -> str:
    return listed([f"{weight:g} for “{name}”" for name, weight in weights.items()])


def advantage_mismatch(case: Case) -> Answers:
    found = agreement(case.log, case.weights) if case.log.has_rollouts else None
    if found is None:
        has_all = case.log.has_rollouts and not case.log.is_thinned
        yield Lack.NO_NEED if case.log.run else Lack.ADVANTAGES if has_all else Lack.REPLIES
    elif found.is_flipped:
        message = (
            "The logged advantages have the opposite sign to what these rewards give: worse replies are pushed up."
        )
        advice = f"Look for a reversed subtraction, or a negative entry in {case.names.weights}."
        yield case.in_groups("advantage_mismatch", message, advice, found.odd_groups, "reward")
    elif found.agrees:
        return
    elif (fitted := fitted_weights(case)) and max(fitted.values()) > 0:
        if min(fitted.values()) >= 0:
            yield Lack.WEIGHTS
            return
        yield case.in_groups(
            "advantage_mismatch",
            f"The logged advantages fit the weights {written_weights(fitted)}, so a part counts against a reply.",
            f"If that is meant, enter those weights here. If not, check the signs in {case.names.weights}.",
            found.odd_groups,
        )
    elif found.is_unknown_formula and len(found.reversed_groups) < len(found.odd_groups) / 2:
        yield Lack.FORMULA
    else:
        yield case.in_groups(
            "advantage_mismatch",
            f"In {count(len(found.odd_groups), found.compared, 'groups')}{case.where(found.odd_groups)}, the logged "
            "advantages are not what these rewards give, by any usual formula.",
            f"The weights here may differ from {case.names.weights}, or a column may be no reward. If they are "
            "right, the trainer compared other rollouts than those of one prompt.",
            found.odd_groups,
        )
