"""What each part of a log's reward made of one rollout."""

import math
from collections.abc import Sequence

from tokenglass.rl.conversations import prompt_turns
from tokenglass.rl.logs.record import Log
from tokenglass.rl.requests import ScoreRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.marks import Mark
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.rewards.rules import RULES, Context, Reply
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import parse
from tokenglass.service.trying import said_and_thought
from tokenglass.ui.framework import breakdown
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.viewer import origins
from tokenglass.ui.viewer.state import LogState


def _rules(state: LogState, log: Log, group: int) -> Sequence[Part]:
    """Those that gave the rewards, where that was done here."""
    if rescoring := origins.find(state.log_id, origins.Rescoring):
        return rescoring.reward
    if not log.run:
        return ()
    recipe = log.run.stage_at(int(log.group_step[group])).recipe
    try:
        listed = parse(ScoreRequest, {"replies": [], "reward": recipe.get("reward")}).reward
        parts.check([part for part in listed if RULES[part.rule].take])
    except Refusal:  # a run's file may name any rule; its scores are still shown
        return ()
    return listed


def opening(state: LogState, log: Log, row: int) -> Child:
    group = int(log.group[row])
    listed = _rules(state, log, group) if log.has_texts else ()
    if not listed:
        return None
    said, reasoning = said_and_thought(log.replies.iloc[row])
    prompt = tuple((turn.role, turn.content) for turn in prompt_turns(log.prompts.iloc[group]))
    reply = Reply(said, log.answers.iloc[group], reasoning=reasoning, context=Context(prompt))
    rules = dict(zip(parts.names_of(listed), listed, strict=True))
    weights = state.view.weights_for(log)
    marks = []
    for name, weight in zip(log.parts, weights or log.weights.values(), strict=True):
        if name in rules:
            score = float(log.parts[name][row])
            took = parts.taken(rules[name], reply)
            # A log keeps one accepted answer, and the reply may have earned with another.
            took = None if score > 0 and not took else took
            marks.append(Mark(name=name, weight=weight, score=score if math.isfinite(score) else None, took=took))
    return breakdown.of_reply("Why", marks) if marks else None
