"""Whether a run's reward is rising, falling or flat, or too noisy to tell."""

import numpy as np

from tokenglass.rl.logs.findings.case import Case
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.statements import Finding, Trend, Verdict
from tokenglass.rl.logs.trends import LEAST_STEPS, Change, by_thirds, of_independent, third_of
from tokenglass.rl.logs.wording import figure, interval, several, span, style_for

_FLAT = 0.1  # of the reward's range
_LEAST_GROUPS = 4  # in a step, to compare it with another


def verdict(case: Case, fall: Finding | None) -> Verdict:
    """`fall` is the finding `reward_fell`, which sees a late or an early fall that the thirds blur."""
    reward = case.reward
    if not len(reward.steps):
        return _without_a_reward(case)
    if len(reward.steps) == 1:
        return _of_one_step(case)
    if case.trend is None:
        return _of_few_steps(case)
    found = _of_curve(reward, case.trend, "reward", case.reward_range)
    if left_out := len(case.series.known["reward"].steps) - len(reward.steps):
        why = "had another reward or other problems" if case.log.run else "had no finite reward"
        found = Verdict(
            found.trend, found.headline, f"{found.sentence} Left out: {several(left_out, 'steps')} that {why}."
        )
    if fall and fall.last_step == reward.steps[-1] and found.trend != "falling":
        headline = "The reward rose, then fell" if found.trend == "rising" else "The reward fell"
        return Verdict(
            "falling",
            headline,
            f"{fall.message} Comparing thirds of the run, as follows, hides that fall. {found.sentence}",
        )
    return found


def _of_curve(curve: Metric, change: Change, name: str, size: float) -> Verdict:
    if not np.ptp(curve.values):
        sentence = f"The mean {name} is {curve.values[0]:g} in all {len(curve.steps):,} logged steps."
        return Verdict("flat", f"The {name} is flat", sentence)
    third = third_of(len(curve.steps))
    counted = f"the first and the last {third:,} of {len(curve.steps):,} logged steps"
    return _judged(change, name, size, span(curve.steps[:third]), span(curve.steps[-third:]), counted)


def _judged(change: Change, name: str, size: float, first: str, last: str, counted: str) -> Verdict:
    gap = change.gap
    style = style_for(gap.value, gap.margin)
    sentence = (
        f"The mean {name} went from {change.before.value:{style}} in {first} to {change.after.value:{style}} in "
        f"{last}: a change of {gap.value:+{style}} ({interval(gap, style)}), between {counted}."
    )
    if gap.sign:
        trend: Trend = "rising" if gap.sign > 0 else "falling"
        return Verdict(trend, f"The {name} is {trend}", sentence)
    if abs(gap.value) + gap.margin <= _FLAT * size:
        return Verdict("flat", f"The {name} is flat", sentence)
    return Verdict("unclear", "Too noisy to tell", f"{sentence} That leaves room for a rise and for a fall.")


def _without_a_reward(case: Case) -> Verdict:
    evaluation = case.curves.get("evaluation")
    if evaluation is not None and len(evaluation.steps) >= LEAST_STEPS:
        size = max(np.ptp(evaluation.values), abs(evaluation.values.mean()))
        return _of_curve(evaluation, by_thirds(evaluation.values), "evaluation reward", size)
    if evaluation is not None:
        sentence = (
            f"The log has no training reward, and {several(len(evaluation.steps), 'evaluations')}; a trend takes "
            f"{LEAST_STEPS}. The last, at step {evaluation.steps[-1]:,}, is {figure(evaluation.values[-1])}."
        )
        return Verdict("unclear", "Too few steps to tell", sentence)
    if case.log.has_rollouts:
        sentence = f"Nothing is scored among the log's {several(len(case.log.length), 'rollouts')}."
    elif "reward" in case.series.known:
        sentence = "The reward is NaN or infinite at every logged step."
    else:
        sentence = f"No reward is known among the log's {several(len(case.log.metrics), 'metrics')}."
    return Verdict("unclear", "No reward to judge", sentence)


def _group_rewards(case: Case, step: int) -> np.ndarray:
    if not case.has_rewards:
        return np.zeros(0)
    rewards = case.summed.group_reward[case.log.group_step == step]
    return rewards[np.isfinite(rewards)]


def _of_one_step(case: Case) -> Verdict:
    """As in the log of an evaluation."""
    value = case.reward.values[0]
    groups = _group_rewards(case, case.reward.steps[0])
    sentence = f"The mean reward is {value:,.3g}"
    if len(groups):
        rollouts = int(case.scored[case.log.group_step == case.reward.steps[0]].sum())
        sentence += f", over {several(rollouts, 'scored rollouts')} in {several(len(groups), 'groups')}"
    if len(groups) > 1 and np.ptp(groups):
        mean = of_independent(groups)
        style = style_for(mean.margin)
        low = max(mean.low, np.nanmin(case.summed.reward))
        high = min(mean.high, np.nanmax(case.summed.reward))
        sentence += f" (95% interval {low:{style}} to {high:{style}}, for the mean of the groups)"
    return Verdict("unclear", "One step, so no trend", f"{sentence}.")


def _of_few_steps(case: Case) -> Verdict:
    steps = case.reward.steps
    first, last = (_group_rewards(case, step) for step in steps[[0, -1]])
    if min(len(first), len(last)) >= _LEAST_GROUPS and (np.ptp(first) or np.ptp(last)):
        change = Change(of_independent(first), of_independent(last))
        counted = f"their {len(first):,} and {len(last):,} groups"
        return _judged(change, "reward", case.reward_range, span(steps[:1]), span(steps[-1:]), counted)
    values = case.reward.values
    return Verdict(
        "unclear",
        "Too few steps to tell",
        f"The mean reward is {figure(values[0])} at step {steps[0]:,} and {figure(values[-1])} at step {steps[-1]:,}. "
        f"That is {len(steps)} logged steps, and a trend takes {LEAST_STEPS}.",
    )
