"""The before-and-after player: a few of a run's replies, which change as its reward moves."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from tokenglass.rl.conversations import prompt_turns, reply_turns
from tokenglass.rl.logs.digest import Weights, digest, mean_of
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import EvaluatedProblem, Evaluation, RunFile
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.serving.derived import derived
from tokenglass.ui.framework.block_types import About, Box, Player
from tokenglass.ui.framework.blocks import caption, counted
from tokenglass.ui.framework.breakdown import figure_of
from tokenglass.ui.framework.cards import result_card

_ROWS = 4
_MOST_FRAMES = 24
_LETTERS = 160


class _Said(NamedTuple):
    when: str
    reply: str


def draw(log: Log, weights: Weights = None) -> Box:
    """Held-out replies if the run has them at two steps, and otherwise those that it trained on."""
    if log.has_texts and log.run and len(evaluations_of(log.run)) > 1:
        return result_card("run", title(log.run), of_held_out(log.run), caption(about_held_out(log.run)))
    if reason := _why_not(log, weights):
        return result_card("run", "Before and after", caption(f"There is nothing to play: {reason}"), style="card more")
    player = _of_training(log, weights)
    stretches = " A stop on the slider stands for several steps." if len(log.steps) > _MOST_FRAMES else ""
    return result_card(
        "run",
        f"Watch its replies change from step {log.steps[0]:,} to step {log.steps[-1]:,}",
        player,
        caption(
            "These are replies from the training itself, each the first of its group. The prompts change from step to "
            f"step, so an earlier reply is shown only where the same prompt was asked before.{stretches}"
            + (about_tools(log.run) if log.run else "")
        ),
    )


def _why_not(log: Log, weights: Weights) -> str:
    if not log.has_texts:
        return "this run came without its prompts and replies."
    if not log.has_rollouts:
        return "this run has held-out replies at fewer than two steps." if log.run else "this log has no replies."
    if len(log.steps) < 2:
        return "all of its replies are from one step."
    if len(_of_training(log, weights).frames) < 2:
        return "fewer than two stretches of its steps have a reward."
    return ""


def evaluations_of(run: RunFile) -> list[Evaluation]:
    """Those that measured the same thing as the last, and could score something."""
    return [found for found in run.comparable_evaluations if found.scored_problems]


def _is_right_or_wrong(evaluations: Sequence[Evaluation]) -> bool:
    rewards = {reward for found in evaluations for row in found.rows for reward in row.rewards}
    # A reward that has a check beside it is not trusted to say what is right.
    return rewards <= {0, 1, None} and all(found.pass_at and found.check is None for found in evaluations)


def _score(reward: float, is_share: bool) -> str:
    return f"{reward:.0%}" if is_share else f"{reward:z.2f}"


def _steps_by_method(run: RunFile, first: int, last: int) -> str:
    later = sorted(stage.first_step for stage in run.stages if first < stage.first_step <= last)
    stretches = groupby(pairwise([first, *later, last + 1]), lambda span: run.stage_at(span[0]).method)
    return ", then ".join(
        f"{counted(sum(stop - start for start, stop in spans), 'step')} of {method}" for method, spans in stretches
    )


def title(run: RunFile) -> str:
    evaluations = evaluations_of(run)
    first, *_, last = evaluations
    is_share = _is_right_or_wrong(evaluations)
    before = _score(first.reward, is_share)
    after = _score(last.reward, is_share)
    steps = f"in {_steps_by_method(run, first.step + 1, last.step)}"
    if before == after:
        return f"Watch it begin and end at {f'{after} right' if is_share else f'a reward of {after}'} {steps}"
    return f"Watch it go from {f'{before} right' if is_share else f'a reward of {before}'} to {after} {steps}"


def about_held_out(run: RunFile) -> str:
    evaluations = evaluations_of(run)
    first = evaluations[0]
    samples = len(first.rows[0].replies)
    said = f"At each point, the model samples {counted(samples, 'time')} on each problem"
    said += ", and the first reply is shown." if samples > 1 else "."
    if _is_right_or_wrong(evaluations):
        said += f" A right reply earns 1, so {first.reward:.0%} right is a mean reward of {first.reward:.2f}."
    return said + about_tools(run)


def about_tools(run: RunFile) -> str:
    """To follow a sentence. An evaluation keeps only a reply's last turn, which looks like the model's own work."""
    if not (tools := run.recipe.get("tools")):
        return ""
    offered = "a calculator" if tools == ["calculator"] else "tools"
    return f" The model could call {offered}. Only its final turn is shown, without any call or result before it."


def of_held_out(run: RunFile, *, plays: bool = False) -> Player:
    evaluations = evaluations_of(run)
    first, *_, last = evaluations
    is_share = _is_right_or_wrong(evaluations)
    shown = {row.index: row for row in first.rows[:: max(1, len(first.rows) // _ROWS)][:_ROWS]}

    def said(found: Evaluation, row: EvaluatedProblem) -> _Said:
        return _Said(f"After {counted(found.step, 'step')}" if found.step else "Before training", row.replies[0])

    def as_row(found: Evaluation, row: EvaluatedProblem) -> Json:
        earlier = None if found is first else said(first, shown[row.index])
        return _row(row.prompt, said(found, row), row.rewards[0], earlier, is_share=is_share)

    frames = []
    for found in evaluations:
        rows = [as_row(found, row) for row in found.rows if row.index in shown]
        frame = _frame(found.step, f"step {found.step:,}", found.reward, rows, is_share=is_share)
        frames.append(frame if found.check is None else frame | {"check": found.check})
    who = "it never trained on" if run.is_history_known else "this run did not train on"
    measure = f"{'right,' if is_share else 'mean reward'} on {counted(last.scored_problems, 'problem')} that {who}"
    player = _player(frames, measure, "Replies to held-out problems", is_share=is_share, aside=about_tools(run))
    return replace(player, plays=plays)


@derived
def _first_asked(log: Log) -> np.ndarray:
    """For each group, the first one with its prompt. A prompt that was not logged is like no other."""
    codes, _ = pd.factorize(log.prompts)
    firsts = np.unique(codes, return_index=True)[1][codes]
    return np.where(log.prompts.str.len().to_numpy() > 0, firsts, np.arange(len(codes)))


@derived
def _of_training(log: Log, weights: Weights) -> Player:
    rewards = digest(log, weights).reward
    first_asked = _first_asked(log)

    def said(group: int) -> _Said:
        turns = [turn for turn in reply_turns(log.replies.iloc[log.starts[group]]) if turn.role == "assistant"]
        reply = (turns[-1].content or turns[-1].calls or turns[-1].reasoning) if turns else ""
        return _Said(f"At step {log.group_step[group]:,}", reply)

    frames = []
    for steps in np.array_split(log.steps, min(len(log.steps), _MOST_FRAMES)):
        groups = np.arange(*np.searchsorted(log.group_step, [steps[0], steps[-1] + 1]))
        mean = mean_of(rewards[log.starts[groups[0]] : log.starts[groups[-1] + 1]])
        if not np.isfinite(mean):
            continue
        is_repeat = log.group_step[first_asked[groups]] < steps[0]
        rows = []
        for group in groups[np.argsort(~is_repeat, kind="stable")][:_ROWS]:
            turns = prompt_turns(log.prompts.iloc[group])
            reward = float(rewards[log.starts[group]])
            earlier = said(first_asked[group]) if is_repeat[group - groups[0]] else None
            prompt = turns[-1].content if turns else ""
            rows.append(_row(prompt, said(group), None if np.isnan(reward) else reward, earlier))
        label = f"step {steps[0]:,}" if len(steps) == 1 else f"steps {steps[0]:,} to {steps[-1]:,}"
        frames.append(_frame(int(steps[-1]), label, mean, rows))
    return _player(frames, "mean reward in training", "Replies from the training")


def _short(text: str) -> str:
    line = " ".join(text[: 4 * _LETTERS].split())
    return line if len(line) <= _LETTERS else f"{line[: _LETTERS - 1]}…"


def _row(prompt: str, now: _Said, reward: float | None, earlier: _Said | None, *, is_share: bool = False) -> Json:
    return {
        "prompt": _short(prompt),
        "when": now.when,
        "reply": _short(now.reply) or "(empty)",
        "earlier": f"{earlier.when}: {_short(earlier.reply) or '(empty)'}" if earlier else "",
        "reward": figure_of(reward),
        "is_right": bool(reward) if is_share and reward is not None else None,
    }


def _frame(step: int, label: str, reward: float, rows: list[Json], *, is_share: bool = False) -> Json:
    return {"step": step, "label": label, "reward": reward, "score": _score(reward, is_share), "rows": rows}


def _player(frames: list[Json], measure: str, subject: str, *, is_share: bool = False, aside: str = "") -> Player:
    values = [frame[name] for frame in frames for name in ("reward", "check") if name in frame]
    levels = np.linspace(min([0, *values]), max([1, *values]), 3).tolist()
    ticks = [(level, f"{level:.0%}" if is_share else f"{level:z.3g}") for level in levels]
    scale = "A tick is a right reply, and a cross a wrong one." if is_share else "Beside each reply is its reward."
    method = f"The curve is the mean reward of all such replies.{aside}"
    about = About("player", f"{subject}, step by step", method, scale)
    return Player(frames, measure, ticks, about=about)
