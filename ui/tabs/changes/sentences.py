"""The sentence that answers each question, computed from its numbers."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tokenglass.rl.changes.answers import HARDLY_MOVED, Answered, Answers
from tokenglass.rl.changes.hand_over import HandedOver, HandOver
from tokenglass.rl.changes.requests import scores_wholly
from tokenglass.rl.training.evaluation import interval
from tokenglass.runtime.changes.records import LEAST_GAP, ChangedReply, ChangedToken, Remainder
from tokenglass.ui.framework.blocks import counted, excerpt, percent
from tokenglass.ui.tabs.changes.asking import as_ranges
from tokenglass.ui.tabs.changes.state import Asked

MOST_OF_IT = 0.75
_SOME_OF_IT = 0.25
_NEARLY_ALL = 0.9
_FEW_PROBLEMS = 8
LEAST_PROBLEMS = 6  # fewer all move the same way by chance more than once in twenty, whatever a bootstrap says


def _differing(rows: list[Answered]) -> int:
    return sum(row.before != row.after for row in rows)


def about_answers(asked: Asked, found: Answers) -> str:
    rows = found.rows
    if len(rows) == 1:
        differs = f"The greedy reply {'differs' if _differing(rows) else 'is the same'}."
    else:
        differs = f"The greedy reply differs on {_differing(rows)} of {counted(len(rows), asked.noun)}."
    said = [differs, *_about_rewards(asked, rows), _about_training(asked, found)]
    if count := len(found.unrelated):
        prompts = counted(count, "prompt")
        said.append(f"On {prompts} about other things, {counted(_differing(found.unrelated), 'answer')} changed.")
    return " ".join(filter(None, said))


def _about_rewards(asked: Asked, rows: list[Answered]) -> Iterator[str]:
    scored = [row for row in rows if row.gain is not None]
    if not scored:
        if asked.is_unscorable or asked.reward:
            yield f"The reward cannot score {'it' if len(rows) == 1 else 'any of them'}."
        return
    gains = np.array([row.gain for row in scored], dtype=float)
    before = f"{np.array([row.reward_before for row in scored]).mean():z.2f}"
    after = f"{np.array([row.reward_after for row in scored]).mean():z.2f}"
    course = f"stays at {after}" if before == after else f"goes from {before} to {after}"
    if len(rows) == 1:
        yield f"Its reward {course}."
    elif len(scored) == 1:
        yield f"Only 1 of the {len(rows)} could be scored, and its reward {course}."
    else:
        which = f"all {len(rows)}" if len(scored) == len(rows) else f"the {len(scored)} that could be scored"
        moves = f": it rose on {(gains > 0).sum()} and fell on {(gains < 0).sum()}" if gains.any() else ""
        low, high = interval(gains)
        is_unsure = before != after and (low <= 0 <= high or np.count_nonzero(gains) < LEAST_PROBLEMS)
        yield f"Over {which}, the mean reward {course}{moves}{', which may be chance' if is_unsure else ''}."
    if changed := _differing([row for row in rows if row.gain is None]):
        yield f"That leaves out {changed} whose reply changed, for better or worse."
    if partly := sum(not scores_wholly(row.answer, asked.reward) for row in scored):
        yield f"For {partly}, a part of the reward could not be scored."


def trained_on(seen: int, count: int) -> str:
    if count == 1:
        return "trained on this prompt" if seen else "never trained on this prompt"
    return f"trained on {'all' if seen == count else seen or 'none'} of these {count} prompts"


def _about_training(asked: Asked, found: Answers) -> str:
    if found.knows_its_training is None:
        return ""
    seen = sum(row.trained_on for row in found.rows)
    known = f"The adapter {trained_on(seen, len(found.rows))}"
    if found.knows_its_training or seen == len(found.rows):
        return f"{known}."
    if asked.has_two_models:
        unknown = "Nothing here records what the two models were trained on."
        return f"{known}. {unknown}" if seen else unknown
    if seen:
        return f"{known} here, and perhaps on more elsewhere."
    return "The adapter has no full record of what it was trained on."


def about_reply(reply: ChangedReply) -> str:
    token = reply.tokens[reply.largest]
    if token.js < HARDLY_MOVED:
        return "No token of this reply moved: both models predict nearly the same at every position."
    if len(reply.tokens) == 1:
        return f"The reply is one token, “{token.label}”, which {course(token)}."
    share = token.js / sum(max(each.js, 0) for each in reply.tokens)
    still = sum(each.js < HARDLY_MOVED for each in reply.tokens)
    equals = sum(math.isclose(each.js, token.js, rel_tol=0.02) for each in reply.tokens) - 1
    place = "the first token" if reply.largest == 0 else f"position {reply.largest}"
    tie = f" {counted(equals, 'other token')} changed about as much." if equals else ""
    return (
        f"The largest change is at {place}, “{token.label}”, which {course(token)}.{tie} "
        f"{still} of the {len(reply.tokens)} tokens hardly moved, and that one holds {percent(share)} of the change."
    )


def course(token: ChangedToken) -> str:
    before = percent(math.exp(token.base_logp))
    after = percent(math.exp(token.logp))
    if before == after and abs(token.gap) >= LEAST_GAP:
        return f"{'rose' if token.gap > 0 else 'fell'} by {abs(token.gap):.2f} nats and is at {after}"
    return f"stayed at {after}" if before == after else f"went from {before} to {after}"


def mean_by_position(found: Answers) -> list[float]:
    """Over the replies that are so long."""
    longest = max(len(row.js) for row in found.rows)
    return [float(np.mean([row.js[at] for row in found.rows if at < len(row.js)])) for at in range(longest)]


def about_the_set(found: Answers) -> str:
    values = [value for row in found.rows for value in row.js]
    still = sum(value < HARDLY_MOVED for value in values) / len(values)
    sentence = f"Over all {len(found.rows)} replies, {percent(still)} of the positions hardly moved"
    if still == 1 or len(values) == len(found.rows):
        return f"{sentence}."
    first = sum(row.js[0] for row in found.rows) / sum(values)
    return f"{sentence}, and the first token holds {percent(first)} of the change."


def _share(skill: HandOver, point: HandedOver) -> float:
    start = skill.curve[0].reward.mean
    end = skill.curve[-1].reward.mean
    return (point.reward.mean - start) / (end - start) if end > start else 0


def turning_point(skill: HandOver) -> HandedOver | None:
    """The shortest opening that gives most of the gain, or else some of it, without itself earning the reward."""
    start = skill.curve[0].reward.mean
    openings = [point for point in skill.curve[1:-1] if point.alone - start <= (point.reward.mean - start) / 2]
    enough = (point for least in (MOST_OF_IT, _SOME_OF_IT) for point in openings if _share(skill, point) >= least)
    return next(enough, None)


def _counted_problems(asked: Asked, skill: HandOver) -> str:
    if len(asked.problems) > skill.problems:
        return f"the {skill.problems} of {len(asked.problems)} problems that could be scored"
    return counted(skill.problems, "problem")


def about_skill(asked: Asked, skill: HandOver) -> str:
    before = skill.curve[0].reward.mean
    after = skill.curve[-1].reward.mean
    other = asked.before.name
    rewards = (
        f"When sampling on {_counted_problems(asked, skill)}, {other} earns {before:z.2f} and {asked.after.name} "
        f"{after:z.2f}."
    )
    few = " So few problems say little." if skill.problems < _FEW_PROBLEMS else ""
    if skill.gain.low == skill.gain.high == 0:
        return f"Neither shows. {rewards}{few}"
    if skill.problems < LEAST_PROBLEMS:
        return f"Too few problems to tell. {rewards} A verdict needs at least {LEAST_PROBLEMS}."
    if skill.gain.high < 0:
        return f"Neither: the reward fell. {rewards}{few}"
    if skill.gain.low <= 0 or after <= before:
        return f"Neither shows. {rewards} The difference is within its interval.{few}"
    if len(skill.curve) == 2:
        return f"The reward rose. {rewards} A reply of one token has no opening to hand over.{few}"
    point = turning_point(skill)
    if point is None:
        late = "No opening that was tried gives a quarter of the gain without itself earning the reward."
        return f"More than a new opening. {rewards} {late}{few}"
    share = _share(skill, point)
    opening = counted(point.tokens, "token").removeprefix("1 ")
    return (
        f"{'Mostly' if share >= MOST_OF_IT else 'Partly'} a new habit. {rewards} Handed only {asked.writer()}'s first "
        f"{opening}, {other} finishes for {point.reward.mean:z.2f}, although that opening alone earns "
        f"{point.alone:z.2f}. So {'all' if share >= 1 else f'{share:.0%}'} of the gain comes from how the reply "
        f"begins.{few}"
    )


def explaining_opening(skill: HandOver) -> HandedOver | None:
    """The opening that explains most of the gain, on enough problems to need no caveat."""
    point = turning_point(skill)
    if skill.problems < _FEW_PROBLEMS or skill.gain.low <= 0 or point is None:
        return None
    return point if _share(skill, point) >= MOST_OF_IT else None


def in_short(asked: Asked, skill: HandOver) -> str:
    point = explaining_opening(skill)
    if point is None:
        return ""
    before = skill.curve[0].reward.mean
    after = skill.curve[-1].reward.mean
    gist = "the gain lies mostly in how a reply begins" if asked.has_two_models else "it mostly learnt how to begin"
    return (
        f"In short: {gist}. On {_counted_problems(asked, skill)}, the reward went from {before:z.2f} to {after:z.2f}. "
        f"But {asked.before.name} already earns {point.reward.mean:z.2f} if its reply is begun for it, as with "
        f"{excerpt(point.opening)}."
    )


def about_passes(asked: Asked, skill: HandOver) -> str:
    if not skill.pass_before and skill.partly_scored < skill.problems:
        return "There is no pass@k: this reward does not say whether a problem is solved."
    if not skill.pass_before:
        return "There is no pass@k: on every problem, a part of the reward could not be scored."
    before = skill.pass_before[-1]
    after = skill.pass_after[-1]
    judged = skill.problems - skill.partly_scored
    left_out = len(asked.problems) - judged
    overlaps = after.low <= before.high and before.low <= after.high and before.mean != after.mean
    sentence = (
        f"Of {counted(judged, 'problem')}, {round(before.mean * judged)} earned the full reward within "
        f"{counted(len(skill.pass_before), 'sample')} before, and {round(after.mean * judged)} now"
        f"{'; those intervals overlap' if overlaps else ''}."
    )
    return f"{sentence} That leaves out {left_out} that the reward cannot score in full." if left_out > 0 else sentence


def steps_of(token: ChangedToken) -> list[float]:
    """What each layer adds to the share of the change that is recovered."""
    return [high - low for low, high in pairwise([0, *token.recovered])]


def carrying_layers(token: ChangedToken) -> range:
    """The shortest stretch of layers that adds most of the change. Empty if none does, or it is too small to locate."""
    shares = [0, *token.recovered]
    count = len(token.recovered) if token.can_be_located else 0
    for size in range(1, count + 1):
        start = max(range(count - size + 1), key=lambda low: shares[low + size] - shares[low])
        if shares[start + size] - shares[start] >= MOST_OF_IT:
            return range(start, start + size)
    return range(0)


def _rounding(token: ChangedToken) -> str:
    """Empty where it could not change a printed share."""
    return f" Rounding can move a share by {100 * token.share_error:.0f} points." if token.share_error >= 0.01 else ""


def about_layers(token: ChangedToken) -> str:
    if max(abs(token.gap), token.error) < LEAST_GAP:
        return f"The probability of “{token.label}” hardly changed, so there is nothing to locate."
    if not token.can_be_located:
        return (
            f"The change in “{token.label}” is too small to locate: it is {abs(token.gap):.2f} nats, and at this "
            f"model's precision rounding can move it by {token.error:.2f}."
        )
    change = f"the change in “{token.label}”, which {course(token)}"
    layers = carrying_layers(token)
    if not layers:
        carried = f"The layers together carry {token.recovered[-1]:z.0%} of {change}."
        return f"{carried} The rest comes after the last one.{_rounding(token)}"
    steps = steps_of(token)
    share = sum(steps[at] for at in layers)
    subject = f"Layer {layers[0]} carries" if len(layers) == 1 else f"Layers {as_ranges(list(layers))} carry"
    sentence = f"{subject} {percent(share)} of {change}."
    if share > 1 / _NEARLY_ALL:
        sentence += " That is more than all of it, as other parts work against it."
    second, top = sorted([0, *steps])[-2:]
    if len(layers) > 1 and top - second > max(token.share_error, 0.005):
        sentence += f" The largest step, {percent(top)}, is at layer {steps.index(top)}."
    if token.recovered[-1] < _NEARLY_ALL:
        sentence += f" {percent(1 - token.recovered[-1])} comes after the last layer."
    return sentence + _rounding(token)


def about_weights(moved: Sequence[float]) -> str:
    least, most = (f"{100 * value:.3g}%" for value in (min(moved), max(moved)))
    if not any(moved):
        return "The weights of every layer are the same in both models."
    if least == most:
        return f"The weights of each layer differ by {most} of their size."
    top = [layer for layer, value in enumerate(moved) if f"{100 * value:.3g}%" == most]
    furthest = (
        f"The weights differ most in {'layer' if len(top) == 1 else 'layers'} {as_ranges(top)}, by {most} of their size"
    )
    if same := moved.count(0):
        return f"{furthest}. In {same} of the {len(moved)} layers they are the same."
    return f"{furthest}, and by at least {least} in every layer."


def about_remainder(left: Remainder, token: ChangedToken, position: int) -> str:
    logp = left.logp[position]
    noun = "layer" if len(left.layers) == 1 else "layers"
    sentence = f"With the adapter off in {noun} {as_ranges(left.layers)}, “{token.label}” has {percent(math.exp(logp))}"
    if not token.can_be_located:
        return f"{sentence}. Its change is too small to say what share is left."
    share = (logp - token.base_logp) / token.gap
    if share < -max(token.share_error, 0.005):
        return f"{sentence}: its log-probability now moves the other way, by {-share:.0%} of the whole change."
    sentence += f": {max(share, 0):z.0%} of the change in its log-probability is left."
    carried = sum(step for layer, step in enumerate(steps_of(token)) if layer in left.layers)
    if carried > _SOME_OF_IT and share + carried > 1 + _SOME_OF_IT + token.share_error:
        sentence += (
            f" Patching gave that part {percent(carried)}, so it is enough for much of the change, but less needed: "
            "the other layers stand in."
        )
    return sentence + _rounding(token)
