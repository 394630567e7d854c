"""The cards about what the models write: the replies, and their tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tokenglass.rl.changes.answers import HARDLY_MOVED, Answered, Answers
from tokenglass.rl.rewards.marks import Mark
from tokenglass.runtime.changes.records import ChangedReply
from tokenglass.ui.framework import blocks, breakdown, controls, figures
from tokenglass.ui.framework.block_types import About, Block, Button, Pick, Strip, Text
from tokenglass.ui.framework.blocks import Child, caption, chip, counted, fold, percent
from tokenglass.ui.framework.cards import with_method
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
    about = About(
        "unrelated" if first else "replies",
        name,
        "Each model always takes its likeliest token.",
        "The number before a reply is its reward."
        if any(row.gain is not None for row in rows)
        else "No reply is scored.",
    )
    return replace(blocks.table(name, header, cells, found.row - first if found.reply else None), about=about)


def answers(state: ChangesState, found: Findings, asked: Asked, listed: Answers) -> Iterator[Child]:
    if asked.has_two_models and asked.drawing.mode == "chat":
        yield blocks.warning(
            f"Both read the first model's chat template, which {asked.before.name} may not know. So a gain here may "
            "be one of form, and not of knowledge."
        )
    shows_all = bool(state.open.get("all"))
    shows_unrelated = bool(state.open.get("unrelated"))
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
            f"Greedy replies: each model always takes its likeliest token, for at most "
            f"{counted(asked.drawing.max_new_tokens, 'token')}. Click a prompt to read its reply below."
        ),
    )


def _prompt(found: Findings, asked: Asked) -> str:
    prompts = [each.messages[-1].content for each in asked.problems]
    prompts += [row.prompt for row in found.answers.unrelated] if found.answers else []
    return prompts[within(found.row, len(prompts))]


def naming_the_prompt(found: Findings, asked: Asked, block: Block) -> Block:
    """For the figures of one token, where they stand alone."""
    return with_method(block, f"The token is in the reply to {blocks.excerpt(_prompt(found, asked), 200)}.")


def reply_text(state: ChangesState, found: Findings, asked: Asked, reply: ChangedReply) -> Iterator[Block]:
    prompt = _prompt(found, asked)
    yield caption(blocks.excerpt(prompt, 200))
    yield Strip(
        "The reply, coloured by its change",
        [each.label for each in reply.tokens],
        ["special" if each.special else "" for each in reply.tokens],
        [round(100 * min(1, max(each.js, 0) / _FULL_COLOUR)) for each in reply.tokens],
        field="position",
        selected=state.chosen(reply),
        assign={"part": None},
        numbers={name: [getattr(each, name) for each in reply.tokens] for name in ("js", "logp", "base_logp")},
        about=About(
            "reply",
            f"Which tokens changed in the reply to {blocks.excerpt(prompt)}",
            f"Both models read the reply of {asked.writer()}, and predict each of its tokens.",
            "The colour is the Jensen-Shannon divergence between their predictions, in nats.",
            top=_FULL_COLOUR,
        ),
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
                "The stronger a token's colour, the more the two models disagree about what should stand there. "
                f"At “{token.label}” their Jensen-Shannon divergence is {token.js:.3f} nats, where 0.693 is complete "
                f"disagreement and under {HARDLY_MOVED} counts as hardly moved."
            ),
        ),
        blocks.table("Both predictions", ["What could stand there", "Before", "After"], odds, 0),
    )
    if len(reply.checkpoints) > 1:
        title = f"When in the training did “{token.label}” change?"
        yield fold(
            "along", title, state.open, lambda: [naming_the_prompt(found, asked, _training(state, reply, position))]
        )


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
            about=About(
                "along",
                f"The probability of “{label}” along the training",
                f"{counted(len(steps), 'checkpoint')} of the run read the same reply.",
                "The grey band marks the chosen step.",
            ),
            shapes=[marker],
            pick=Pick(custom=["checkpoint"]),
        ),
    )


def over_the_set(listed: Answers) -> Iterator[Child]:
    means = sentences.mean_by_position(listed)
    yield Text(sentences.about_the_set(listed), "subtitle")
    x = figures.index_axis("position in the reply", len(means))
    y = figures.axis("divergence, nats", rangemode="tozero")
    about = About(
        "positions",
        "Where in a reply the change lies",
        f"Both models read the {len(listed.rows)} greedy replies that came after.",
        "A bar is the mean Jensen-Shannon divergence between their predictions, over the replies that are so long.",
    )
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
        figures.figure(about.subject, [figures.bars(means)], x, y, 170, about=about),
        blocks.box("stack", *lists, caption("How much more often, or less often, a token is expected in one reply.")),
    )
