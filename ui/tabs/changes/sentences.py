"""The sentence that answers each question, computed from its numbers."""

import math
from itertools import pairwise

import numpy as np

from rl.changes.answers import HARDLY_MOVED, Answered, Answers
from rl.changes.hand_over import HandedOver, HandOver
from rl.training.evaluation import interval
from runtime.changes.records import ChangedReply, ChangedToken, Remainder
from ui.framework.blocks import counted, excerpt, percent
from ui.tabs.changes.asking import as_ranges
from ui.tabs.changes.state import Asked

LEAST_GAP = 0.02  # nats; a share of a smaller change is mostly rounding
_MOST_OF_IT, _SOME_OF_IT = 0.75, 0.25
_FEW_PROBLEMS = 8


def _differing(rows: list[Answered]) -> int:
    return sum(row.before != row.after for row in rows)


def about_answers(asked: Asked, found: Answers) -> str:
    rows = found.rows
    if len(rows) == 1:
        sentence = f"The greedy reply {'differs' if _differing(rows) else 'is the same'}"
    else:
        sentence = f"The greedy reply differs on {_differing(rows)} of {counted(len(rows), asked.noun)}"
    pairs = np.array([(row.reward_before, row.reward_after or 0) for row in rows if row.reward_before is not None])
    if len(pairs):
        (before, after), (low, high) = pairs.mean(axis=0), interval(pairs[:, 1] - pairs[:, 0])
        course = f"stays at {after:.2f}" if before == after else f"goes from {before:.2f} to {after:.2f}"
        sentence += f", and the reward {course}"
        if len(pairs) > 1 and before != after and low <= 0 <= high:
            sentence += ", which may be chance"
    return f"{sentence}. Of {len(found.unrelated)} unrelated replies, {_differing(found.unrelated)} changed."


def about_reply(reply: ChangedReply) -> str:
    token = reply.tokens[reply.largest]
    if token.js < HARDLY_MOVED:
        return "No token of this reply moved: both models predict nearly the same at every position."
    share = token.js / sum(max(each.js, 0) for each in reply.tokens)
    still = sum(each.js < HARDLY_MOVED for each in reply.tokens)
    place = "the first token" if reply.largest == 0 else f"token {reply.largest}"
    return (
        f"{percent(share)} of this reply's change is at {place}, “{token.label}”, which {course(token)}. "
        f"{still} of its {counted(len(reply.tokens), 'token')} hardly moved."
    )


def course(token: ChangedToken) -> str:
    return f"went from {percent(math.exp(token.base_logp))} to {percent(math.exp(token.logp))}"


def mean_by_position(found: Answers) -> list[float]:
    """Over the replies that are so long."""
    longest = max(len(row.js) for row in found.rows)
    return [float(np.mean([row.js[at] for row in found.rows if at < len(row.js)])) for at in range(longest)]


def about_the_set(found: Answers) -> str:
    values = [value for row in found.rows for value in row.js]
    still = sum(value < HARDLY_MOVED for value in values) / len(values)
    sentence = f"Over all {len(found.rows)} replies, {percent(still)} of the positions hardly moved"
    if still == 1 or sum(values) <= 0:
        return f"{sentence}."
    first = sum(row.js[0] for row in found.rows) / sum(values)
    return f"{sentence}, and the first token holds {percent(first)} of the change."


def _share(skill: HandOver, point: HandedOver) -> float:
    start, end = skill.curve[0].reward.mean, skill.curve[-1].reward.mean
    return (point.reward.mean - start) / (end - start) if end > start else 0


def turning_point(skill: HandOver) -> HandedOver | None:
    """The shortest opening that gives most of the gain, or else some of it, without itself earning the reward."""
    start = skill.curve[0].reward.mean
    openings = [point for point in skill.curve[1:-1] if point.alone - start <= (point.reward.mean - start) / 2]
    enough = (point for least in (_MOST_OF_IT, _SOME_OF_IT) for point in openings if _share(skill, point) >= least)
    return next(enough, None)


def about_skill(asked: Asked, skill: HandOver) -> str:
    before, after, other = skill.curve[0].reward.mean, skill.curve[-1].reward.mean, asked.before.name
    rewards = f"When sampling, {other} earns {before:.2f} and {asked.after.name} {after:.2f}."
    few = " So few problems say little." if skill.problems < _FEW_PROBLEMS else ""
    if skill.gain.high < 0:
        return f"Neither: the reward fell. {rewards}{few}"
    if skill.gain.low <= 0 or after <= before:
        return f"Neither shows. {rewards} The difference is within its interval.{few}"
    point = turning_point(skill)
    if point is None:
        late = "Most of the gain comes only once the adapter has itself written what is rewarded."
        return f"More than a new opening. {rewards} {late}{few}"
    share, opening = _share(skill, point), counted(point.tokens, "token").removeprefix("1 ")
    return (
        f"{'Mostly' if share >= _MOST_OF_IT else 'Partly'} a new habit. {rewards} Handed only the adapter's first "
        f"{opening}, {other} finishes for {point.reward.mean:.2f}, although that opening alone earns "
        f"{point.alone:.2f}. So {share:.0%} of the gain comes from how the reply begins.{few}"
    )


def in_short(asked: Asked, skill: HandOver) -> str:
    """Empty unless an opening explains most of the gain."""
    point = turning_point(skill)
    if skill.gain.low <= 0 or point is None or _share(skill, point) < _MOST_OF_IT:
        return ""
    before, after = skill.curve[0].reward.mean, skill.curve[-1].reward.mean
    return (
        f"In short: it mostly learnt how to begin. Given only an opening such as {excerpt(point.opening)}, "
        f"{asked.before.name} earns {point.reward.mean:.2f} in place of {before:.2f}. The adapter earns {after:.2f}."
    )


def about_passes(skill: HandOver) -> str:
    before, after, tries = skill.pass_before[-1], skill.pass_after[-1], len(skill.pass_before)
    overlap = ", and those intervals overlap" if after.low <= before.high and before.low <= after.high else ""
    return (
        f"Within {counted(tries, 'sample')}, {before.mean:.0%} of the problems were solved before, and "
        f"{after.mean:.0%} are now{overlap}."
    )


def steps_of(token: ChangedToken) -> list[float]:
    """What each layer adds to the share of the change that is recovered."""
    return [high - low for low, high in pairwise([0, *token.recovered])]


def carrying_layers(token: ChangedToken) -> range:
    """The shortest stretch of layers that adds most of the change."""
    shares, count = [0, *token.recovered], len(token.recovered)
    for size in range(1, count):
        start = max(range(count - size + 1), key=lambda low: shares[low + size] - shares[low])
        if shares[start + size] - shares[start] >= _MOST_OF_IT:
            return range(start, start + size)
    return range(count)


def about_layers(token: ChangedToken) -> str:
    if abs(token.gap) < LEAST_GAP:
        return f"The probability of “{token.label}” hardly changed, so there is nothing to locate."
    layers, steps = carrying_layers(token), steps_of(token)
    share, top = sum(steps[at] for at in layers), int(np.argmax(steps))
    subject = f"Layer {layers[0]} carries" if len(layers) == 1 else f"Layers {as_ranges(list(layers))} carry"
    sentence = f"{subject} {percent(share)} of the change in “{token.label}”, which {course(token)}."
    if len(layers) > 1:
        sentence += f" The largest step, {percent(steps[top])}, is at layer {top}."
    if token.recovered[-1] < 0.9:
        sentence += f" {percent(1 - token.recovered[-1])} comes after the last layer."
    return sentence


def about_remainder(left: Remainder, token: ChangedToken, position: int) -> str:
    logp, noun = left.logp[position], "layer" if len(left.layers) == 1 else "layers"
    sentence = f"With the adapter off in {noun} {as_ranges(left.layers)}, “{token.label}” has {percent(math.exp(logp))}"
    if abs(token.gap) < LEAST_GAP:
        return f"{sentence}."
    share, steps = (logp - token.base_logp) / token.gap, steps_of(token)
    sentence += f": {share:.0%} of the change in its log-probability is left."
    carried = sum(step for layer, step in enumerate(steps) if layer in left.layers)
    if share + carried > 1 + _SOME_OF_IT:
        sentence += (
            f" Patching gave that part {percent(carried)}, so it is enough for much of the change, but less needed: "
            "the other layers stand in."
        )
    return sentence
