"""What a real update did, and how training went."""

from collections.abc import Sequence

import numpy as np

from tokenglass.rl.group import Group
from tokenglass.rl.logs.digest import digest
from tokenglass.rl.requests import AlgorithmName
from tokenglass.rl.settings import GrpoSettings
from tokenglass.rl.training.update import Update
from tokenglass.runtime.adapters.training_state import StepSummary
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Text
from tokenglass.ui.framework.blocks import caption, counted, percent, quoted
from tokenglass.ui.tabs.rl.carried import History
from tokenglass.ui.tabs.rl.group_figures import strips
from tokenglass.ui.tabs.rl.sentences import Selection
from tokenglass.ui.viewer import curves


def measured_update(group: Group, update: Update, selection: Selection) -> list[Block]:
    if not update.stepped:
        cause = "the learning rate was 0" if update.push.any() else "every token's push was 0"
        return [blocks.warning(f"No step was taken, and no adapter was made: {cause}.")]
    against = int((update.push * update.measured < 0).sum())
    pushed = int(np.count_nonzero(update.push))
    token = group.rollouts[selection[0]].tokens[selection[1]]
    sides = (
        blocks.box(
            "rollouts",
            Text(title, "heading"),
            *strips(group, values, selection, title, clipped),
            about=About(name, title, _method(update), "Blue is up, and orange is down.", float(np.abs(values).max())),
        )
        for name, title, values, clipped in (
            ("push", "The push", update.push, None),
            ("measured", "The measured change in log-probability", update.measured, update.epochs[-1].clipped),
        )
    )
    why = " That can happen, because all tokens share the same weights." if against else ""
    return [
        Text(f"{against} of {counted(pushed, 'pushed token')} moved against their push.{why}", "lead"),
        blocks.columns(*sides),
        caption(
            f"Blue is up, and orange is down. {quoted(token)} had a push of {update.push[selection]:+.4f}, and its "
            f"log-probability moved by {update.measured[selection]:+.4f}."
        ),
        *_epochs(update),
    ]


def _method(update: Update) -> str:
    return f"One real update of a LoRA, in {counted(len(update.epochs), 'epoch')} on these rollouts."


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
        shapes = []
        fractions = [0.0 for _ in numbers]
        sentence = "Clipping was off, so nothing held the ratios back."
    elif isinstance(settings, GrpoSettings) and settings.formula.is_capped:
        shapes = [figures.band(0, settings.cispo_cap, along="y")]
        fractions = [float((epoch_ratios > settings.cispo_cap).mean()) for epoch_ratios in ratios]
        sentence = (
            f"CISPO drops no token, but caps its weight at a ratio of {settings.cispo_cap:g}. After the last epoch, "
            f"{percent(fractions[-1])} of the tokens are above that."
        )
    else:
        shapes = [figures.band(*settings.clip_range, along="y")]
        fractions = [0.0, *(epoch.clip_fraction for epoch in update.epochs)]
        sentence = (
            "Clipping sets in where a ratio leaves the grey band. After the last epoch, "
            f"{percent(fractions[-1])} of the tokens are clipped."
        )
    steps = figures.axis("epochs done", dtick=1)
    ratio = "A token's ratio says how many times as likely it is now as when it was sampled."
    of_ratios = About("ratios", "How far the tokens moved, by epoch", _method(update), f"{ratio} {sentence}")
    of_clipping = About("clipped", "The share of clipped tokens, by epoch", _method(update), sentence)
    return [
        blocks.columns(
            figures.figure(
                "Ratios by epoch", spread, steps, figures.axis("ratio"), 200, shapes=shapes, about=of_ratios
            ),
            figures.figure(
                "Clipping by epoch",
                [figures.bars(fractions)],
                steps,
                figures.axis("clipped", tickformat=".0%", rangemode="nonnegative"),
                200,
                about=of_clipping,
            ),
        ),
        caption(f"{ratio} {sentence}"),
    ]


def training_curves(history: History, step: int | None, algorithm: AlgorithmName) -> list[Block]:
    """As the viewer of Train and Logs draws any run."""
    log = history.as_log()
    run = curves.Plotted(history.maker, log, digest(log), step_field="step")
    shown = next((each for each in history.steps if each.step == step), history.steps[-1])
    keys = [key for key in ("groups", "length", "entropy", "kl", "clipped") if key in run.offered]
    rows = [("none" if sample.reward is None else f"{sample.reward:g}", sample.text) for sample in shown.samples]
    about = About(
        "curves",
        f"Training on this one prompt, by {algorithm.upper()}",
        f"The reward is the mean of a step's {counted(len(shown.samples), 'sample')}.",
        f"The upright line marks step {shown.step}. A noisy curve is drawn faint, behind its weighted mean.",
    )
    return [
        curves.stack([run], keys, curves.Look(step=shown.step), about),
        caption(f"{outcome(history.summaries(), algorithm)} Click a step for its samples."),
        blocks.table("Samples", ["Reward", f"Samples of step {shown.step}"], rows),
    ]


def outcome(history: Sequence[StepSummary], algorithm: AlgorithmName) -> str:
    rewards = [[reward for _, reward in step.samples if reward is not None] for step in history]
    samples = sum(len(step.samples) for step in history)
    unscored = samples - sum(map(len, rewards))
    if unscored == samples:
        return "No sample could be scored."
    first = f"{history[0].reward:z.2f}"
    last = f"{history[-1].reward:z.2f}"
    if len(history) == 1:
        sentence = f"Mean reward was {first} in the first step."
    else:
        course = f"began and ended at {last}" if first == last else f"went from {first} to {last}"
        sentence = f"Mean reward {course} in {len(history)} steps."
        sentence += f" A step has only {len(history[-1].samples)} samples, so single steps are noisy."
    if unscored:
        sentence += f" That leaves out {unscored} of {samples} samples, which had no reward."
    level = sum(len(set(of_step)) == 1 for of_step in rewards)
    if level and algorithm == "grpo":  # PPO compares with its critic
        steps = counted(len(history), "step")
        sentence += f" In {level} of {steps}, all rewards were equal, so no rollout stood out to learn from."
    return sentence
