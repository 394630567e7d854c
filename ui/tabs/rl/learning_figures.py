"""What a real update did, and how training went."""

from collections.abc import Sequence

import numpy as np

from rl.group import Group
from rl.requests import GrpoSettings
from rl.training.learner import StepSummary
from rl.training.update import Update
from ui.framework import blocks, figures
from ui.framework.block_types import Block, Pick, Text
from ui.framework.blocks import caption, quoted
from ui.tabs.rl.group_figures import Selection, strips

_CURVES = {
    "reward": "reward",
    "kl": "KL from base",
    "entropy": "entropy",
    "length": "length",
    "clip_fraction": "clip fraction",
}


def measured_update(group: Group, update: Update, selection: Selection) -> list[Block]:
    if not update.stepped:
        cause = "the learning rate was 0" if update.push.any() else "every token's push was 0"
        return [blocks.warning(f"No step was taken, and no adapter was made: {cause}.")]
    against = int((update.push * update.measured < 0).sum())
    token = group.rollouts[selection[0]].tokens[selection[1]]
    sides = (
        blocks.box("rollouts", Text(title, "heading"), *strips(group, values, selection, title, clipped))
        for title, values, clipped in (
            ("The push", update.push, None),
            ("The measured change in log-probability", update.measured, update.epochs[-1].clipped),
        )
    )
    return [
        blocks.columns(*sides),
        caption(
            f"{quoted(token)} had a push of {update.push[selection]:+.4f} and moved by "
            f"{update.measured[selection]:+.4f}. {against} of {np.count_nonzero(update.push)} pushed tokens "
            "moved against their push, as they can where all tokens share the weights."
        ),
        *_epochs(update),
    ]


def _epochs(update: Update) -> list[Block]:
    numbers = range(len(update.epochs) + 1)
    ratios = [np.ones(1), *(epoch.ratio[update.mask] for epoch in update.epochs)]
    spread = [
        figures.line(numbers, [np.percentile(epoch_ratios, level) for epoch_ratios in ratios], colour, dash, name=name)
        for level, colour, dash, name in (
            (95, figures.BLUE, "solid", "95th percentile"),
            (50, figures.GREY, "dot", "median"),
            (5, figures.ORANGE, "dash", "5th percentile"),
        )
    ]
    settings = update.settings
    if not settings.clipping:
        shapes, fractions = [], [0.0 for _ in numbers]
        sentence = "Clipping was off, so nothing held the ratios back."
    elif isinstance(settings, GrpoSettings) and settings.formula.is_capped:
        shapes = [figures.band(0, settings.cispo_cap, along="y")]
        fractions = [float((epoch_ratios > settings.cispo_cap).mean()) for epoch_ratios in ratios]
        sentence = (
            f"CISPO drops no token, but caps its weight at a ratio of {settings.cispo_cap:g}. After the last epoch, "
            f"{fractions[-1]:.0%} of the tokens are above that."
        )
    else:
        shapes = [figures.band(*settings.clip_range, along="y")]
        fractions = [0.0, *(epoch.clip_fraction for epoch in update.epochs)]
        sentence = (
            f"Clipping sets in as ratios leave the band. After the last epoch, {fractions[-1]:.0%} of the tokens are "
            "clipped."
        )
    steps = figures.axis("epochs done", dtick=1)
    return [
        blocks.columns(
            figures.figure("Ratios by epoch", spread, steps, figures.axis("ratio"), 200, shapes=shapes),
            figures.figure(
                "Clipping by epoch",
                [figures.bars(fractions)],
                steps,
                figures.axis("clipped", tickformat=".0%", rangemode="nonnegative"),
                200,
            ),
        ),
        caption(sentence),
    ]


def training_curves(history: Sequence[StepSummary], step: int | None) -> list[Block]:
    shown = next((summary for summary in history if summary.step == step), history[-1])
    steps = [summary.step for summary in history]
    curves = [
        figures.figure(
            label,
            [
                figures.line(steps, [getattr(summary, name) for summary in history]),
                figures.line(
                    [shown.step], [getattr(shown, name)], figures.ORANGE, marker={"size": 9}, hoverinfo="skip"
                ),
            ],
            figures.axis("step", dtick=max(1, len(steps) // 4)),
            figures.axis(label, rangemode="nonnegative"),
            160,
            pick=Pick(x="step"),
        )
        for name, label in _CURVES.items()
    ]
    rows = [("none" if reward is None else f"{reward:g}", text) for text, reward in shown.samples]
    return [
        blocks.box("curves", *curves),
        caption(f"{_outcome(history)} Click a step for its samples."),
        blocks.table("Samples", ["Reward", f"Samples of step {shown.step}"], rows),
    ]


def _outcome(history: Sequence[StepSummary]) -> str:
    if len(history) == 1:
        sentence = f"Mean reward was {history[0].reward:.2f} in the first step."
    else:
        sentence = f"Mean reward went from {history[0].reward:.2f} to {history[-1].reward:.2f} in {len(history)} steps."
        sentence += f" A step has only {len(history[-1].samples)} samples, so single steps are noisy."
    level = sum(len({reward for _, reward in step.samples}) == 1 for step in history)
    if level:
        sentence += (
            f" In {level} of {len(history)}, every rollout had the same reward, so none stood out to learn from."
        )
    return sentence
