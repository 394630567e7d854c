"""Whether the rewards give the gradient anything to follow."""

import numpy as np

from tokenglass.rl.logs.digest import ALL_HIGH, ALL_LOW, MIXED
from tokenglass.rl.logs.findings.case import LEAST_REPLIES, Answers, Case, Fault, Lack
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.trends import LEAST_STEPS, finite, third_of
from tokenglass.rl.logs.wording import count, figure, listed, several, share, span

_BROKEN = "The reward may be broken. Try it on a reply that should score otherwise."
_FEW_PROMPTS = 2  # in a step
_LEAST_BATCHES = 20  # to speak of most steps


def no_groups(case: Case) -> Answers:
    log = case.log
    if log.is_thinned:
        return
    if not log.has_rollouts:
        if "level" not in case.curves:
            yield Lack.REPLIES
        return
    alone = np.flatnonzero(log.sizes == 1)
    if len(alone) >= 0.9 * len(log.sizes):
        if "level" in case.curves and case.series.known["level"].source:
            return  # the trainer had groups, and logged one reply of each
        yield case.in_groups(
            "no_groups",
            f"{count(len(alone), len(log.sizes), 'prompts', ('has', 'have'))} a single rollout, so there is nothing "
            "to compare it with.",
            f"For GRPO, raise {case.names.group} to 4 or more. PPO with a critic, or a validation log, needs no "
            "groups.",
            alone,
        )


def no_signal(case: Case) -> Answers:
    if case.log.has_rollouts and not case.log.is_thinned and (case.log.sizes > 1).mean() > 0.1:
        yield from _idle_groups(case)
    elif "level" in case.curves and case.series.known["level"].source:
        yield from _level_curve(case)
    else:
        yield from _idle_steps(case)


def _idle_groups(case: Case) -> Answers:
    log = case.log
    real = log.sizes > 1
    idle = np.flatnonzero(real & (case.summed.kind != MIXED))
    if len(idle) < 0.5 * real.sum():
        return
    is_scored = case.scored[idle] > 1
    level = idle[is_scored]
    unscored = idle[~is_scored]
    sentences = [_equal_rewards(case, level)] if len(level) else []
    if len(unscored):
        counted = count(len(unscored), int(real.sum()), "groups", ("has", "have"))
        sentences.append(f"{counted} fewer than two rollouts with a reward{case.where(unscored)}.")
    is_high = case.summed.kind[level] == ALL_HIGH
    if len(unscored) >= len(level):
        advice = f"The reward does not score these replies. Check their answers, and {case.names.weights}."
    elif not _has_high_and_low(case):
        advice = _BROKEN
    elif _went_from_low_to_high(case, level, is_high):
        advice = "The low groups come early and the high ones late, so the task is learnt by now. Add harder problems."
    else:
        advice = _by_difficulty(case, is_high.mean())
    brief = f"{count(len(idle), int(real.sum()), 'groups', ('gives', 'give'))} no signal"
    yield case.in_groups("no_signal", " ".join(sentences), advice, idle, "level", "reward", brief=brief)


def _went_from_low_to_high(case: Case, level: np.ndarray, is_high: np.ndarray) -> bool:
    early, late = (is_high[third[level]] for third in case.thirds)
    return min(len(early), len(late)) >= 4 and early.mean() <= 1 / 3 and late.mean() >= 0.9


def _by_difficulty(case: Case, high_share: float) -> str:
    """`high_share` is of the groups with equal rewards."""
    names = case.names
    if high_share >= 0.8:
        return "Most are too easy, or are learnt by now. Add harder problems, or leave out the solved ones."
    if high_share > 0.2:
        return f"Some problems are too easy and some too hard. Add ones in between, or raise {names.group}."
    cut_off = case.curves["cut_off"].values.mean() if "cut_off" in case.curves else None
    if cut_off is not None and cut_off >= 0.5:
        return f"Most replies are cut off, perhaps before their answer. Raise {names.length} first."
    return (
        "Most are too hard, or the reward is broken. Read a few replies against their answers. Then add easier "
        f"problems or partial credit, or raise {names.group}{f' or {names.length}' if cut_off is None else ''}."
    )


def _has_high_and_low(case: Case) -> bool:
    """A reward that is always 5 may be the best or the worst."""
    lowest = np.nanmin(case.summed.reward)
    highest = np.nanmax(case.summed.reward)
    return bool(highest > lowest or highest in (0, 1))


def _effect(case: Case, is_one: bool = False) -> str:
    if case.has_a_critic:
        return ", which give a signal only through PPO's critic"
    return f" and so {'teaches' if is_one else 'teach'} nothing"


def _equal_rewards(case: Case, level: np.ndarray) -> str:
    summed = case.summed
    counted = count(len(level), int((case.log.sizes > 1).sum()), "groups", ("has", "have"))
    start = f"{counted} equal rewards{_effect(case, len(level) == 1)}{case.where(level)}"
    lowest = np.nanmin(summed.reward)
    highest = np.nanmax(summed.reward)
    if not _has_high_and_low(case):
        return f"{start}: every reward is {highest:g}."
    high, low = (int((summed.kind[level] == kind).sum()) for kind in (ALL_HIGH, ALL_LOW))
    sentence = f"{start}: {high:,} {'is' if high == 1 else 'are'} all high and {low:,} all low."
    rewards = summed.group_reward[level]
    if (np.isclose(rewards, lowest) | np.isclose(rewards, highest)).all():
        return sentence
    return f"{sentence} High is above {(lowest + highest) / 2:g}, the middle of the log's range."


def _advice_from_curves(case: Case, level: float) -> str:
    rewards = case.reward.values
    if not len(rewards) or rewards.min() < 0 or rewards.max() > 1:
        if len(rewards) > 1 and not np.ptp(rewards):
            return _BROKEN
        return (
            "The curves do not tell whether these problems are too easy or too hard. Read a few replies against "
            f"their answers, or raise {case.names.group}."
        )
    # The mixed groups are taken to score a half.
    advice = _by_difficulty(case, (rewards.mean() - (1 - level) / 2) / level)
    return f"{advice} That takes the mean reward of {figure(rewards.mean())} to be on a scale from 0 to 1."


def _level_curve(case: Case) -> Answers:
    curve = case.curves["level"]
    level = curve.values.mean()
    if level >= 0.5:
        yield case.in_steps(
            "no_signal",
            f"On average over {several(len(curve.steps), 'logged steps')}, {share(level)} of the groups have equal "
            f"rewards{_effect(case)}.",
            _advice_from_curves(case, level),
            curve.steps[curve.values >= 0.5],
            "level",
            "reward",
            brief=f"{share(level)} of the groups give no signal",
        )


def _is_idle(case: Case) -> Metric | None:
    """For each step, whether no group in it had different rewards."""
    if "level" in case.curves:
        return Metric(case.curves["level"].steps, case.curves["level"].values > 1 - 1e-6)
    if "spread" in case.curves:
        return Metric(case.curves["spread"].steps, case.curves["spread"].values < 1e-9)
    highest, lowest = (case.log.metrics.get(f"critic/score/{end}") for end in ("max", "min"))
    if highest and lowest and np.array_equal(highest.steps, lowest.steps):
        return Metric(highest.steps, highest.values == lowest.values)
    return None


def _idle_steps(case: Case) -> Answers:
    idle = _is_idle(case)
    reward = case.reward
    if idle and idle.values.mean() >= 0.5:
        steps = idle.steps[idle.values]
        counted = count(len(steps), len(idle.steps), "logged steps")
        message = f"In {counted}, within {span(steps)}, all groups have equal rewards{_effect(case)}."
        advice = _advice_from_curves(case, idle.values.mean())
        yield case.in_steps("no_signal", message, advice, steps, "spread", "reward", brief=f"{counted} give no signal")
    elif len(reward.steps) >= LEAST_STEPS and not np.ptp(reward.values):
        brief = f"the mean reward is {reward.values[0]:g} in all {len(reward.steps):,} logged steps"
        message = f"Nothing seems to tell one reply from another: {brief}."
        yield case.in_steps("no_signal", message, _BROKEN, reward.steps, "reward", brief=brief)
    else:
        yield Lack.NO_NEED if case.log.has_rollouts else Lack.REPLIES


def _prompts_in_a_step(case: Case) -> int | None:
    """From curves, a share of 0, a half or 1 at every step tells that there are one or two."""
    if case.log.has_rollouts and not case.series.known["level"].source:
        return int(np.median(np.bincount(case.log.step_place)))
    shares = case.curves["level"].values
    return next((size for size in range(1, 65) if np.allclose(shares * size, np.round(shares * size), atol=1e-4)), None)


def small_batch(case: Case) -> Answers:
    idle = _is_idle(case)
    if case.has_a_critic or (idle is None and case.log.has_rollouts):
        yield Lack.NO_NEED
    elif idle is None or len(idle.steps) < _LEAST_BATCHES:
        yield Lack.STEPS if idle else Lack.REPLIES
    elif idle.values.mean() >= 0.5:
        yield from _mostly_idle(case, idle)


def _mostly_idle(case: Case, idle: Metric) -> Answers:
    size = third_of(len(idle.steps))
    # Without any signal in a whole third, the reward is at fault, or the task is learnt.
    if (~idle.values).mean() < 0.1 or idle.values[:size].all() or idle.values[-size:].all():
        return
    if "level" in case.curves:
        prompts = _prompts_in_a_step(case)
        if prompts is None or prompts > _FEW_PROMPTS:
            return
        cause = f"A step has only {several(prompts, 'prompts')}."
    else:
        cause = "They alternate with steps that have one, as happens when a step has few prompts."
    steps = idle.steps[idle.values]
    counted = count(len(steps), len(idle.steps), "logged steps", ("has", "have"))
    yield case.in_steps(
        "small_batch",
        f"{counted} no gradient from the reward, since the rewards are equal in each of their groups. {cause}",
        f"Raise {case.names.prompts} until a step has 8 prompts or more, or raise {case.names.group}.",
        steps,
        "level",
        "spread",
        "grad_norm",
        brief=f"{counted} no gradient",
    )


def constant_part(case: Case) -> Answers:
    has_rollouts = case.log.has_rollouts and bool(case.log.parts)
    if not has_rollouts and not case.series.parts:
        yield Lack.NO_NEED if case.log.has_rollouts else Lack.PARTS
    elif constant := _constant_in_rollouts(case) if has_rollouts else _constant_in_curves(case):
        yield _constant(case, constant, has_rollouts)


def _constant(case: Case, constant: dict[str, str], has_rollouts: bool) -> Fault:
    names = listed([f"“{name}”" for name in constant])
    is_one = len(constant) == 1
    facts = listed([f"“{name}” is {fact}" for name, fact in constant.items()])
    return case.in_steps(
        "constant_part",
        f"The reward part {facts}, so {'it teaches' if is_one else 'they teach'} nothing.",
        f"Try {'it' if is_one else 'each'} on a reply that should score otherwise. If it is right, no rollout ever "
        f"differs in what it measures: show the behaviour in the prompt, or take the part out of {case.names.weights}.",
        case.log.steps if has_rollouts else case.series.parts[next(iter(constant))].steps,
        *(f"part:{name}" for name in constant),
        brief=f"{names} never {'varies' if is_one else 'vary'}",
    )


def _constant_in_rollouts(case: Case) -> dict[str, str]:
    log = case.log
    found = {}
    for (name, values), weight in zip(log.parts.items(), case.weights or log.weights.values(), strict=True):
        known = values[~np.isnan(values)]
        if not weight or len(known) < LEAST_REPLIES or known.min() != known.max():
            continue
        # Where it is missing it adds nothing to the reward, which can tell a rollout from its neighbours too.
        added = np.where(np.isnan(case.summed.reward), np.nan, np.nan_to_num(values))
        if not (np.fmax.reduceat(added, log.starts[:-1]) > np.fmin.reduceat(added, log.starts[:-1])).any():
            which = "" if len(known) == len(values) else " that it scored"
            found[name] = f"{known[0]:g} in all {len(known):,} rollouts{which}"
    return found


def _constant_in_curves(case: Case) -> dict[str, str]:
    found = {}
    for name, curve in case.series.parts.items():
        values = finite(curve).values
        spread = case.log.metrics.get(curve.source.removesuffix("/mean") + "/std")
        varies = spread is not None and (spread.values > 1e-6).any()
        if len(values) >= LEAST_STEPS and not np.ptp(values) and not varies and name not in case.check_curves:
            found[name] = f"{values[0]:g} in all {len(values):,} logged steps"
    return found
