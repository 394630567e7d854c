"""Whether the updates are of a sound size, and keep what was learnt."""

import numpy as np
import pandas as pd

from tokenglass.rl.logs.findings.case import Answers, Case, Lack
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.trends import LEAST_STEPS, by_thirds, ends
from tokenglass.rl.logs.wording import capital, count, figure, listed, several, span, style_for

_CALLED = {
    "grad_norm": "the gradient norm",
    "loss": "the loss",
    "kl": "KL",
    "entropy": "entropy",
    "reward": "the reward",
}
_RECENT = 20  # logged steps that a jump is measured against
_JUMP = 10
_LEAST_KL_SPIKE = 0.1
_STILL_KL = 1e-3
_STILL_ENTROPY = 0.05  # of its first value
_STILL_STEPS = 30  # with KL; entropy alone needs `_STILL_STEPS_WITHOUT_KL`
_STILL_STEPS_WITHOUT_KL = 50
# verl's published limits: what the curve is called, and its range.
_SAMPLER = {
    "sampler_weight": ("the mean importance weight is outside 0.5 to 2", 0.5, 2.0),
    "sampler_ess": ("the effective sample size is under 0.3", 0.3, np.inf),
    "sampler_kl": ("KL from the sampler is over 0.1", -0.1, 0.1),
}


def not_finite(case: Case) -> Answers:
    logged = {name: case.series.known[name] for name in _CALLED if name in case.series.known}
    bad = {name: steps for name, curve in logged.items() if len(steps := curve.steps[~np.isfinite(curve.values)])}
    if not bad:
        if not any(curve.source for curve in logged.values()):
            yield Lack.NO_NEED
        return
    order = sorted(bad, key=lambda name: bad[name][0])
    facts = [f"{_CALLED[name]} in {count(len(bad[name]), len(logged[name].steps), 'logged steps')}" for name in order]
    steps = np.unique(np.concatenate(list(bad.values())))
    if "reward" in bad and bad["reward"][0] == steps[0]:
        advice = "It begins in the reward. Look there for a division by zero, or for a step that nothing scored."
    elif order == ["grad_norm"] and len(steps) <= 0.1 * len(logged["grad_norm"].steps) and _recovers(case, steps[-1]):
        advice = (
            "The run went on, so these updates were probably skipped, as fp16's loss scaling does. bf16 avoids that."
        )
    else:
        advice = (
            f"Go back to a checkpoint from before step {steps[0]:,}. Use bf16 rather than fp16, and lower "
            f"{case.names.learning_rate}."
        )
    message = f"NaN or infinity first appears at step {steps[0]:,}. It is logged for {listed(facts)}."
    yield case.in_steps("not_finite", message, advice, steps, *order)


def _recovers(case: Case, step: int) -> bool:
    norm = case.curves["grad_norm"]
    return bool((norm.values[norm.steps > step] > 0).any())


def _kl(case: Case) -> Metric | None:
    """Some trainers log 0 when they have no reference."""
    curve = case.curves.get("kl")
    return curve if curve is not None and curve.values.any() else None


def kl_spike(case: Case) -> Answers:
    curves = {name: curve for name, curve in (("kl", _kl(case)), ("grad_norm", case.curves.get("grad_norm"))) if curve}
    if not any(len(curve.steps) > LEAST_STEPS for curve in curves.values()):
        yield Lack.STEPS if curves else Lack.KL
        return
    facts = {}
    steps = []
    for name, curve in curves.items():
        kept = curve.values > 0  # a step without any gradient says nothing of the usual size
        values = curve.values[kept]
        recent = pd.Series(values).shift().rolling(_RECENT, min_periods=LEAST_STEPS if name == "kl" else 10)
        usual = recent.median().to_numpy()
        is_jump = (values >= _JUMP * usual) & (values >= (3 if name == "kl" else 5) * recent.max().to_numpy())
        jumps = np.flatnonzero(is_jump & (values >= (_LEAST_KL_SPIKE if name == "kl" else 0)))
        if len(jumps):
            top = jumps[values[jumps].argmax()]
            others = f", and jumped at {several(len(jumps) - 1, 'other steps')}" if len(jumps) > 1 else ""
            facts[name] = (
                f"{_CALLED[name]} jumped to {figure(values[top])} at step {curve.steps[kept][top]:,}, from a median of "
                f"{figure(usual[top])} in the steps before{others}"
            )
            steps.append(curve.steps[kept][jumps])
    if facts:
        names = case.names
        yield case.in_steps(
            "kl_spike",
            " ".join(f"{capital(fact)}." for fact in facts.values()),
            f"Read the replies at that step: one odd batch does no lasting harm. If the reward suffers or it happens "
            f"again, lower {names.learning_rate} or {names.clipping}.",
            np.concatenate(steps),
            *facts,
            brief=f"{listed([_CALLED[name] for name in facts])} jumped",
        )


def sampler_mismatch(case: Case) -> Answers:
    logged = {name: case.curves[name] for name in _SAMPLER if name in case.curves}
    if not logged:
        yield Lack.NO_NEED if case.log.run else Lack.SAMPLER
        return
    facts = {}
    steps = []
    for name, curve in logged.items():
        fact, low, high = _SAMPLER[name]
        is_out = (curve.values < low) | (curve.values > high)
        if is_out.mean() >= 0.1 or (len(is_out) >= 3 and is_out[-3:].all()):
            counted = count(int(is_out.sum()), len(is_out), "logged steps")
            facts[name] = f"{fact} in {counted}, with a median there of {figure(np.median(curve.values[is_out]))}"
            steps.append(curve.steps[is_out])
    if facts:
        advice = (
            "Check that both have the same weights, precision and chat template, and correct for the rest with "
            f"{case.names.correction}."
        )
        if "sampler_weight" in facts and np.median(logged["sampler_weight"].values) < 1:
            advice = (
                f"Set {case.names.top_p} to 1 first: top-p alone shrinks the weight by the mass that it keeps. {advice}"
            )
        message = f"The sampler's probabilities are not the trained model's: {'; '.join(facts.values())}."
        yield case.in_steps("sampler_mismatch", message, advice, np.concatenate(steps), *facts)


def reward_fell(case: Case) -> Answers:
    steps = case.reward.steps
    values = case.reward.values
    if len(steps) < LEAST_STEPS:
        yield Lack.STEPS if len(steps) else Lack.REWARD
    elif fall := case.fall:
        before = values[fall.before].mean()
        during = values[fall.during].mean()
        style = style_for(before - during)
        fell = (
            f"The reward fell from {before:{style}} in {span(steps[fall.before])} "
            f"to {during:{style}} in {span(steps[fall.during])}"
        )
        if fall.lasts:
            message = f"{fell}, and did not come back."
            advice = (
                f"Go back to a checkpoint from before step {steps[fall.during][0]:,}. Unless the problems or the "
                f"grader changed there, lower {case.names.learning_rate} or raise {case.names.kl}."
            )
        else:
            after = slice(fall.during.stop, fall.during.stop + fall.before.stop - fall.before.start)
            message = f"{fell}, and was back at {values[after].mean():{style}} in {span(steps[after])}."
            advice = "Read those steps' replies. Look for refusals, a grader that was down, or harder problems."
        brief = f"the reward fell from {before:{style}} to {during:{style}}"
        yield case.in_steps("reward_fell", message, advice, steps[fall.during], "reward", brief=brief)


def not_moving(case: Case) -> Answers:
    kl = _kl(case)
    entropy = case.curves.get("entropy")
    steps = case.reward.steps
    watched = {name: curve for name, curve in (("kl", kl), ("entropy", entropy)) if curve}
    if not watched:
        yield Lack.KL
        return
    least = _STILL_STEPS if kl else _STILL_STEPS_WITHOUT_KL
    if not case.trend or np.ptp(steps) + 1 < least or min(len(each.steps) for each in watched.values()) < LEAST_STEPS:
        yield Lack.STEPS if len(steps) else Lack.REWARD
        return
    has_signal = case.curves["level"].values.mean() < 0.9 if "level" in case.curves else np.ptp(case.reward.values) > 0
    if not has_signal:  # standing still would then be no fault of its own, and no virtue either
        yield Lack.NO_NEED
        return
    if case.trend.gap.sign or case.fall:
        return
    facts = [
        f"the reward went from {figure(case.trend.before.value)} to {figure(case.trend.after.value)}, within its noise"
    ]
    if kl:
        end = ends(kl.values)[1]
        if abs(end) >= _STILL_KL:
            return
        facts.append(f"KL is {figure(end)} at the end")
    if entropy:
        change = by_thirds(entropy.values)
        if abs(change.gap.value) >= _STILL_ENTROPY * abs(change.before.value):
            return
        facts.append(f"entropy went from {figure(change.before.value)} to {figure(change.after.value)}")
    rate = case.curves.get("learning_rate")
    highest = f", which is at most {rate.values.max():.2g} here" if rate else ""
    yield case.in_steps(
        "not_moving",
        f"The rewards differ, but the model hardly changes over {span(steps)}: {'; '.join(facts)}.",
        f"Raise {case.names.learning_rate}{highest}; a LoRA needs about ten times the rate of full training. Check too "
        "that the weights are not frozen, and that the sampler gets the new ones.",
        steps,
        *watched,
        "reward",
        "learning_rate",
        brief="the model hardly changes",
    )
