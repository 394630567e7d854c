"""Scores a log's replies with another reward. No weights are loaded, but a classifier's."""

import json
from collections.abc import Sequence

import numpy as np

from tokenglass.rl.conversations import prompt_turns, written
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.rescoring import Rescored, rescored
from tokenglass.rl.logs.run_file import LoggedRollout
from tokenglass.rl.logs.summary import number
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.rewards.rules import RULES, Context, Reply
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Pace, Progress, Task
from tokenglass.service.services import services
from tokenglass.service.trying import said_and_thought

_BATCH = 8  # replies between two chances to stop


def rescore(log: Log, reward: Sequence[Part], model: str | None = None) -> Task[Rescored]:
    """`model` counts the tokens, where the log has none of its own."""
    _check(log, reward)
    yield from parts.load_models(reward)
    replies = yield from _replies(log, reward, model)
    scores = np.empty((len(reward), len(replies)))
    pace = Pace()
    for first in range(0, len(replies), _BATCH):
        if pace.due():
            yield Progress("Scoring the replies", first / len(replies))
        batch = replies[first : first + _BATCH]
        scores[:, first : first + _BATCH] = np.array(parts.score_each(reward, batch), dtype=float)
    if np.isnan(scores).all():
        raise Refusal("it cannot score any reply of this log, with the answers that the log has.", field="reward")
    names = parts.names_of(reward)
    weights = {name: part.weight for name, part in zip(names, reward, strict=True)}
    return rescored(log, dict(zip(names, scores, strict=True)), weights)


def _check(log: Log, reward: Sequence[Part]) -> None:
    if not log.has_rollouts:
        raise Refusal("This log has curves alone, and no replies to score.")
    if not log.has_texts:
        raise Refusal("This log came in a link without its replies. Open its files to score them.")
    if not reward:
        raise Refusal("the reward has no parts.", field="reward")
    parts.check(reward)
    for at, part in enumerate(reward):
        if RULES[part.rule].needs_answer and not log.answers.str.strip().astype(bool).any():
            reason = "this rule needs the right answers, and no column of the log was taken for them."
            raise Refusal(reason, field=f"reward[{at}].rule")
        if part.rule == "ended" and log.ended is None:
            raise Refusal("the log does not say which replies were cut off.", field=f"reward[{at}].rule")


def _replies(log: Log, reward: Sequence[Part], model: str | None) -> Task[list[Reply]]:
    cells = log.replies.tolist()
    ids: list[Sequence[int]] = [()] * len(cells)
    if any(RULES[part.rule].needs_tokens for part in reward):
        ids = yield from _token_ids(log, model)
    longest = max(map(len, ids))
    answers = log.answers.tolist()
    prompts = [tuple((turn.role, turn.content) for turn in prompt_turns(cell)) for cell in log.prompts.tolist()]
    kept = _kept_rollouts(log)
    replies = []
    pace = Pace()
    for row, (cell, group) in enumerate(zip(cells, log.group.tolist(), strict=True)):
        if pace.due():
            yield Progress("Reading the replies", row / len(cells))
        is_episode = bool(kept and kept[row].messages)  # whose last turn alone was rewarded
        said, reasoning = (kept[row].text, kept[row].reasoning) if is_episode else said_and_thought(cell)
        others = {name: number(values[row]) for name, values in log.others.items()}
        context = Context(prompts[group], columns=json.dumps(others))
        ended = log.ended is None or log.ended[row] != 0
        limit = log.run.stage_at(int(log.group_step[group])).recipe.get("max_new_tokens") if log.run else None
        replies.append(Reply(said, answers[group], ids[row], bool(ended), limit or longest, reasoning, context))
    return replies


def _kept_rollouts(log: Log) -> list[LoggedRollout]:
    """Empty for a trainer's log."""
    steps = sorted(log.run.steps, key=lambda step: step.step) if log.run else []
    return [rollout for step in steps for group in step.groups for rollout in group.rollouts]


def _token_ids(log: Log, model: str | None) -> Task[list[Sequence[int]]]:
    if log.run:
        return [rollout.own_ids for rollout in _kept_rollouts(log)]
    vocabulary = (yield from services.catalogue.choose(model)).vocabulary
    ids: list[Sequence[int]] = []
    pace = Pace()
    for cell in log.replies.tolist():
        if pace.due():
            yield Progress("Counting tokens", len(ids) / len(log.replies))
        ids.append(vocabulary.encode_continuation(written(cell)))
    return ids
