"""Choosing groups of a log, and one group in full."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from tokenglass.rl.conversations import Turn, prompt_turns, written
from tokenglass.rl.logs.digest import KINDS, Weights, digest, means
from tokenglass.rl.logs.findings import findings
from tokenglass.rl.logs.record import Log
from tokenglass.rl.requests import ImportRequest, Question
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.generation.prompts import prepare
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.derived import derived

Order = Literal["step", "lowest", "highest", "spread", "longest"]


class Filter(Schema):
    step: NonNegativeInt | None = Field(None, title="Step", description="All steps if left out")
    kind: Literal["mixed", "all_high", "all_low"] | None = Field(None, title="Kind of group")
    finding: Annotated[str, Field(max_length=40)] | None = Field(
        None, description="Only groups that show this kind of finding"
    )
    prompt_of: NonNegativeInt | None = Field(None, description="Only groups with the same prompt as this one")
    search: str = Field("", max_length=200, title="Search the text")
    order: Order = Field("step", title="Order")


@derived
def _holding(log: Log, text: str, first: int, stop: int) -> np.ndarray:
    """Which of the groups from `first` up to `stop` have the text in their prompt or a reply."""
    rows = slice(log.starts[first], log.starts[stop])
    found = np.array(log.prompts.iloc[first:stop].str.contains(text, case=False, regex=False))
    found[log.group[rows][log.replies.iloc[rows].str.contains(text, case=False, regex=False).to_numpy()] - first] = True
    return found


@derived
def _same_prompt(log: Log, group: int) -> np.ndarray:
    return (log.prompts == log.prompts.iloc[log.group[log.rows(group).start]]).to_numpy()


def matching(log: Log, wanted: Filter, weights: Weights = None) -> np.ndarray:
    summed = digest(log, weights)
    first, stop = (
        (0, len(log.sizes)) if wanted.step is None else np.searchsorted(log.group_step, [wanted.step, wanted.step + 1])
    )
    groups = np.arange(first, stop)
    if wanted.search and len(groups):
        groups = groups[_holding(log, wanted.search, int(first), int(stop))]
    if wanted.kind:
        groups = groups[summed.kind[groups] == KINDS.index(wanted.kind)]
    if wanted.finding:
        showing = [finding.groups for finding in findings(log, weights) if finding.kind == wanted.finding]
        groups = groups[np.isin(groups, np.concatenate([[], *showing]))]
    if wanted.prompt_of is not None:
        groups = groups[_same_prompt(log, wanted.prompt_of)[groups]]
    if wanted.order == "step":
        return groups
    keys = {
        "lowest": lambda: summed.group_reward,
        "highest": lambda: -summed.group_reward,
        "spread": lambda: -summed.group_spread,
        "longest": lambda: -means(log.length, log.group, len(log.sizes)),
    }
    return groups[np.argsort(keys[wanted.order]()[groups], kind="stable")]


class Cut(Schema):
    """How much of a large group to open."""

    first_rollouts: Annotated[int, Field(ge=2, le=1_000_000)] | None = Field(None, title="Only the first rollouts")
    first_tokens: Annotated[int, Field(ge=1, le=1_000_000)] | None = Field(None, title="Only the first tokens of each")


def whose_numbers(model: str) -> str:
    return f"The log has no log-probabilities. Those here are computed by {model}, and are not the sampler's."


def as_import(log: Log, group: int, model: Model, cut: Cut, weights: Weights = None) -> ImportRequest:
    """The group as texts for `model` to score, with the log's rewards. Nothing is cut unless `cut` says so."""
    rows = log.rows(group)[: cut.first_rollouts]
    limits = model.limits
    if len(rows) < 2:
        raise Refusal("this prompt has one rollout, and a group needs two to compare.", field="index")
    if len(rows) > limits.imported_rollouts:
        raise Refusal(
            f"the group has {len(rows):,} rollouts; the limit is {limits.imported_rollouts}.", field="first_rollouts"
        )
    question = _question(log, group, model)
    rewards = digest(log, weights).reward
    completions = [_completion(log, row, model)[: cut.first_tokens] for row in rows]
    room = model.context - len(prepare(model, parse(Question, question).prompt()))
    lengths = list(map(len, completions))
    if max(lengths) > room or sum(lengths) > limits.imported_tokens:
        fits = max(1, min(room, limits.imported_tokens // len(rows)))
        raise Refusal(
            f"the replies have {sum(lengths):,} tokens, the longest {max(lengths):,}; the limits are "
            f"{limits.imported_tokens:,} and {max(room, 0):,}. Open the first {fits:,} of each, or fewer rollouts.",
            field="first_tokens",
        )
    scored = [
        {"token_ids": list(ids)}
        | ({} if np.isnan(rewards[row]) else {"reward": float(np.clip(rewards[row], -1e6, 1e6))})
        for row, ids in zip(rows, completions, strict=True)
    ]
    return parse(ImportRequest, question | {"model": model.id, "rollouts": scored})


def _question(log: Log, group: int, model: Model) -> Json:
    cell = log.prompts.iloc[group]
    turns = prompt_turns(cell)
    recipe = log.run.stage_at(int(log.group_step[group])).recipe if log.run else {}
    question = {
        name: recipe[name]
        for name in ("assistant_prefix", "thinking", "bos", "temperature", "tools", "max_turns")
        if name in recipe
    }
    is_plain_text = log.format in ("trl", "verl", "swift") and turns[:1] == [Turn("user", cell)]
    if is_plain_text or not model.template or (log.run and log.run.mode == "raw") or not turns:
        return question | {"mode": "raw", "prefix": "\n".join(turn.content for turn in turns)}
    *earlier, last = turns
    system = earlier.pop(0).content if earlier and earlier[0].role == "system" else ""
    before = [
        {"role": "assistant" if turn.role == "assistant" else "user", "content": turn.content} for turn in earlier
    ]
    return question | {"mode": "chat", "system": system, "earlier": before, "prefix": last.content}


def _completion(log: Log, row: int, model: Model) -> tuple[int, ...]:
    """An empty reply is the end token alone."""
    if log.run and log.run.model == model.id:
        steps = sorted(log.run.steps, key=lambda step: step.step)
        return tuple([rollout for step in steps for group in step.groups for rollout in group.rollouts][row].token_ids)
    ids = model.vocabulary.encode_continuation(written(log.replies.iloc[row]))
    ids = tuple(token for token in ids if token not in model.end_ids)
    end = model.vocabulary.tokenizer.eos_token_id
    is_cut_off = log.ended is not None and log.ended[row] == 0 and bool(ids)
    return ids if is_cut_off or end is None else (*ids, end)
