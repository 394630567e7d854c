"""The cards about what the models write: the replies, their tokens, and the hand-over."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tokenglass.rl.changes.answers import HARDLY_MOVED, Answered, Answers
from tokenglass.rl.changes.hand_over import Estimate, HandOver
from tokenglass.rl.rewards.marks import Mark
from tokenglass.runtime.changes.records import ChangedReply
from tokenglass.ui.framework import blocks, breakdown, controls, figures
from tokenglass.ui.framework.block_types import Block, Button, Pick, Strip, Text
from tokenglass.ui.framework.blocks import Child, caption, chip, counted, percent
from tokenglass.ui.framework.figures import BLUE, GREY, Spec
from tokenglass.ui.tabs.changes import sentences
from tokenglass.ui.tabs.changes.state import Asked, ChangesState, Findings
from tokenglass.ui.tabs.results import within

_FIRST_ROWS = 3
_FULL_COLOUR = 0.3  # nats


def _table(name: str, found: Findings, rows: Sequence[Answered], first: int) -> Block:
    def said(text: str, reward: float | None, marks: Sequence[Mark]) -> Block:
        earned = None if reward is None else chip(f"{reward:.3g}", 0.5 * reward, hint="Its reward")
        why = breakdown.of_reply("Why", marks) if marks and earned else None
        return blocks.box("said", earned, Text(text.strip() or "(empty)"), why)

    def prompt(at: int, row: Answered) -> Block:
        button = Button(row.prompt[:200], "read", {"row": at}, style="quiet", hint="Read its reply token by token")
        return blocks.row(button, caption("trained on")) if row.trained_on else button

    cells = [
        [
            prompt(at, row),
            said(row.before, row.reward_before, row.marks_before),
            said(row.after, row.reward_after, row.marks_after),
        ]
        for at, row in enumerate(rows, first)
    ]
    header = ["Unrelated prompt" if first else "Prompt", "Before", "After"]
    if found.shown and found.shown.has_two_models:
        header[1:] = f"Before: {found.shown.before.name}", f"After: {found.shown.after.name}"
    return blocks.table(name, header, cells, found.row - first if found.reply else None)


def answers(state: ChangesState, found: Findings, asked: Asked, listed: Answers) -> Iterator[Child]:
    yield Text(sentences.about_answers(asked, listed), "lead")
    if asked.has_two_models and asked.drawing.mode == "chat":
        yield blocks.warning(
            f"Both read the first model's chat template, which {asked.before.name} may not know. So a gain here may "
            "be one of form, and not of knowledge."
        )
    is_disturbed = any(row.before != row.after for row in listed.unrelated)
    shows_all = bool(state.open.get("all"))
    shows_unrelated = state.open.get("unrelated", is_disturbed)
    yield _table("Replies before and after", found, listed.rows[: None if shows_all else _FIRST_ROWS], 0)
    if shows_unrelated and listed.unrelated:
        yield _table("Unrelated replies", found, listed.unrelated, len(listed.rows))
    more = Button(f"All {len(listed.rows)}", assign={"open.all": not shows_all}, style="chip", pressed=shows_all)
    yield blocks.row(
        more if len(listed.rows) > _FIRST_ROWS else None,
        Button(
            "Unrelated texts", assign={"open.unrelated": not shows_unrelated}, style="chip", pressed=shows_unrelated
        ),
        caption(
            f"Greedy replies of at most {counted(asked.drawing.max_new_tokens, 'token')}. Click a prompt to read one."
        ),
    )


def reply_text(state: ChangesState, found: Findings, asked: Asked, reply: ChangedReply) -> Iterator[Block]:
    prompts = [each.messages[-1].content for each in asked.problems]
    prompts += [row.prompt for row in found.answers.unrelated] if found.answers else []
    yield caption(blocks.excerpt(prompts[within(found.row, len(prompts))], 200))
    yield Strip(
        "The reply, coloured by its change",
        [each.label for each in reply.tokens],
        ["special" if each.special else "" for each in reply.tokens],
        [round(100 * min(1, max(each.js, 0) / _FULL_COLOUR)) for each in reply.tokens],
        field="position",
        selected=state.chosen(reply),
        assign={"part": None},
        numbers={name: [getattr(each, name) for each in reply.tokens] for name in ("js", "logp", "base_logp")},
    )


def tokens(state: ChangesState, found: Findings, asked: Asked, reply: ChangedReply) -> Iterator[Child]:
    position = state.chosen(reply)
    token = reply.tokens[position]
    yield Text(sentences.about_reply(reply), "lead")
    odds = [[chip(each.label), blocks.meter(each.before), blocks.meter(each.after)] for each in token.contenders]
    yield blocks.columns(
        blocks.box(
            "stack large",
            *reply_text(state, found, asked, reply),
            caption(
                f"The colour is the Jensen-Shannon divergence between the two predictions: {token.js:.3f} nats at "
                f"“{token.label}”, of at most 0.693. Under {HARDLY_MOVED} counts as hardly moved."
            ),
        ),
        blocks.table("Both predictions", ["Token", "Before", "After"], odds, 0),
    )
    if len(reply.checkpoints) > 1:
        yield _training(state, reply, position)


def _training(state: ChangesState, reply: ChangedReply, position: int) -> Block:
    steps = [each.step for each in reply.checkpoints]
    label = reply.tokens[position].label
    chances = [math.exp(each.logp[position]) for each in reply.checkpoints]
    at = within(state.checkpoint, len(steps))
    line = figures.line(steps, chances, customdata=[[number] for number in range(len(steps))])
    y = figures.axis("probability", tickformat=".0%", rangemode="tozero")
    marker = figures.band(steps[at] - 0.2, steps[at] + 0.2)
    slider = controls.stops(state, "checkpoint", list(map(str, steps)), fallback=at)
    return blocks.columns(
        blocks.box(
            "stack",
            slider,
            Text(f"After {counted(steps[at], 'step')}, “{label}” had {percent(chances[at])}, and the reply was:"),
            blocks.box("bubble assistant", Text(reply.checkpoints[at].text.strip() or "(empty)", "message")),
        ),
        figures.figure(
            "The token's probability along the training",
            [line],
            figures.axis("training step"),
            y,
            160,
            shapes=[marker],
            pick=Pick(custom=["checkpoint"]),
        ),
    )


def over_the_set(listed: Answers) -> Iterator[Child]:
    means = sentences.mean_by_position(listed)
    yield Text(sentences.about_the_set(listed), "subtitle")
    x = figures.index_axis("position in the reply", len(means))
    y = figures.axis("mean divergence", rangemode="tozero")
    lists = (
        blocks.box(
            "row tokens",
            Text(title, "heading"),
            *(chip(f"{each.label} {each.value:+.2f}", np.clip(each.value, -1, 1)) for each in moved),
        )
        for title, moved in (("Most raised", listed.raised), ("Most lowered", listed.lowered))
        if moved
    )
    yield blocks.columns(
        figures.figure("Where in a reply the change lies", [figures.bars(means)], x, y, 170),
        blocks.box("stack", *lists, caption("Each is a token's change of probability, summed along a reply.")),
    )


def _with_interval(
    x: Sequence[int], values: Sequence[Estimate], colour: str, name: str, dash: str = "solid"
) -> list[Spec]:
    lows = [each.low for each in values]
    highs = [each.high for each in values]
    line = figures.line(x, [each.mean for each in values], colour, dash, name=name)
    return [figures.between(x, lows, highs, colour, name), line]


def skill(state: ChangesState, asked: Asked, found: HandOver) -> Iterator[Child]:
    yield Text(sentences.about_skill(asked, found), "lead")
    curve = found.curve
    places = range(len(found.curve))
    at = curve.index(sentences.turning_point(found) or curve[1]) if state.cut is None else within(state.cut, len(curve))
    names = [*(str(point.tokens) for point in curve[:-1]), "all"]
    data = _with_interval(places, [point.reward for point in curve], BLUE, "the whole reply")
    data.append(figures.line(places, [point.alone for point in curve], GREY, "dot", name="those tokens alone"))
    x = figures.labelled_axis(f"tokens that {asked.writer()} writes", dict(enumerate(names)))
    handing = figures.figure(
        "Hand-over", data, x, figures.axis("reward"), 240, shapes=[figures.band(at - 0.1, at + 0.1)], pick=Pick(x="cut")
    )
    sample = blocks.box("handed", Text(curve[at].opening, "opening"), Text(curve[at].rest))
    yield blocks.columns(
        blocks.box(
            "stack",
            handing,
            controls.stops(state, "cut", names, fallback=at),
            blocks.box("bubble assistant", sample),
            caption(f"One sample. {asked.writer('The')} wrote what is underlined, and {asked.before.name} the rest."),
        ),
        _passes(asked, found),
    )


def _passes(asked: Asked, found: HandOver) -> Block:
    sentence = sentences.about_passes(asked, found)
    if not found.pass_before:
        return caption(sentence)
    tries = range(1, len(found.pass_before) + 1)
    data = _with_interval(tries, found.pass_before, GREY, "before", dash="dot")
    data += _with_interval(tries, found.pass_after, BLUE, "after")
    y = figures.axis("pass@k", tickformat=".0%", range=[0, 1.03])
    return blocks.box(
        "stack",
        figures.figure("Pass at k", data, figures.index_axis("samples, k", len(tries)), y, 240),
        caption(
            f"{sentence} The bands are 95% intervals over the problems. These are fresh samples, so by chance their "
            "rewards differ from a run's own evaluation."
        ),
    )
