"""The record of a group of rollouts. Every preview is computed from here, on the CPU."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenglass.rl.conversations import Turn
from tokenglass.rl.episodes import Episode
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import Context, Reply
from tokenglass.rl.settings import MethodSettings
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.generation.prompts import Prepared
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.text.tokens import Token


@dataclass(frozen=True)
class Problem:
    prompt: Prepared
    answer: str = ""
    index: int = 0  # in its set
    turns: tuple[Turn, ...] = ()  # the prompt before the template, for a log
    context: Context = field(default_factory=Context)
    given: tuple[Episode, ...] = ()  # replies to learn from: a demonstration, or a chosen and a rejected one


def as_reply(model: Model, problem: Problem, ids: Sequence[int], max_new_tokens: int) -> Reply:
    prompt = problem.prompt
    reading = prompt.reader.read(model.vocabulary.spell(ids, after=prompt.encoded.ids))
    ended = bool(ids) and ids[-1] in model.end_ids
    return Reply(reading.text, problem.answer, tuple(ids), ended, max_new_tokens, reading.reasoning, problem.context)


@dataclass(frozen=True)
class Policy:
    """A model with its adapter, at the temperature at which it is sampled and scored."""

    adapter: Adapter
    temperature: float

    @property
    def model(self) -> str:
        return self.adapter.model


@dataclass(frozen=True)
class Source:
    """What a group was drawn from: all that a real update needs."""

    problem: Problem
    policy: Policy
    seed: int


@dataclass(frozen=True)
class Rollout:
    tokens: tuple[Token, ...]
    text: str  # the reply alone: no reasoning, no special tokens
    logp: np.ndarray
    old_logp: np.ndarray
    ref_logp: np.ndarray
    ended: bool
    reasoning: str = ""
    reward: float | None = None  # one that was imported, or given in training
    part_scores: tuple[float | None, ...] = ()  # behind `reward`, where training gave it
    values: dict[str, np.ndarray] = field(default_factory=dict)  # by critic
    entropy: float = 0.0  # summed over its tokens, where it was sampled here
    trained: np.ndarray | None = None  # for each token, whether the loss covers it; None is all
    messages: tuple[Json, ...] = ()  # its turns and their results, where it has tools; `text` is the last turn's

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(token.id for token in self.tokens)

    @property
    def covered(self) -> list[bool]:
        return [True] * len(self.tokens) if self.trained is None else self.trained.astype(bool).tolist()

    @property
    def own_ids(self) -> tuple[int, ...]:
        """Without a tool's and the template's."""
        return tuple(compress(self.ids, self.covered))


@dataclass(frozen=True)
class Forks:
    """Fresh continuations from the rollouts' prefixes. Kept as text, so that a new answer or rule needs no sampling."""

    replies: dict[tuple[int, ...], tuple[Reply, ...]]  # by prefix


@dataclass(frozen=True)
class Group:
    rollouts: tuple[Rollout, ...]
    max_new_tokens: int
    answer: str = ""
    source: Source | None = None  # None for imported numbers
    forks: Forks | None = None
    critic_note: str = ""  # why the owner's pretrained critic gave no values
    question: dict[str, Any] = field(default_factory=dict)  # the fields of its request, for an export

    @property
    def mask(self) -> Tensor:
        """[rollouts, tokens]: true up to each rollout's end."""
        return padded(np.ones(len(rollout.tokens)) for rollout in self.rollouts).bool()

    @property
    def loss_mask(self) -> Tensor:
        """[rollouts, tokens]: true where the loss covers a token. Unlike `mask` it may have holes."""
        rows = (np.ones(len(row.tokens)) if row.trained is None else row.trained for row in self.rollouts)
        return padded(rows).bool()

    def expected(self, settings: MethodSettings) -> str:
        answer = self.answer if settings.answer is None else settings.answer
        parts.check(settings.parts)
        return answer

    def replies(self, answer: str) -> list[Reply]:
        context = self.context(answer)
        return [
            Reply(row.text, answer, row.own_ids, row.ended, self.max_new_tokens, row.reasoning, context)
            for row in self.rollouts
        ]

    def context(self, answer: str) -> Context:
        """An answer that was typed since stands alone."""
        context = self.source.problem.context if self.source else Context()
        return context if answer == self.answer else replace(context, other_answers=())

    def rewarded(self, reward: Sequence[parts.Part]) -> "Group":
        by_rollout = zip(*parts.score_each(reward, self.replies(self.answer)), strict=True)
        rollouts = (
            replace(rollout, reward=parts.total(reward, scores), part_scores=scores)
            for rollout, scores in zip(self.rollouts, by_rollout, strict=True)
        )
        return replace(self, rollouts=tuple(rollouts))

    def rewards(self, settings: MethodSettings) -> list[float | None]:
        """For each rollout: the edited reward, else the imported one, else the rules'. If none has any, all get 0."""
        edited = settings.rewards or [None] * len(self.rollouts)
        if len(edited) != len(self.rollouts):
            raise Refusal(f"got {len(edited)} for a group of {len(self.rollouts)} rollouts.", field="rewards")
        answer = self.expected(settings)
        given = [rollout.reward if edit is None else edit for rollout, edit in zip(self.rollouts, edited, strict=True)]
        ruled = parts.totals(settings.parts, self.replies(answer)) if None in given else given
        rewards = [rule if known is None else float(known) for known, rule in zip(given, ruled, strict=True)]
        return rewards if any(reward is not None for reward in rewards) else [0.0] * len(rewards)


def padded(rows: Iterable[Sequence[float] | np.ndarray]) -> Tensor:
    """[rollouts, longest] in float64, with zeros after each rollout's end."""
    tensors = [torch.tensor(row, dtype=torch.float64) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)


def ragged(values: Tensor, mask: Tensor) -> list[list[float]]:
    """Back to lists by rollout, then token."""
    return [row[:length] for row, length in zip(values.tolist(), mask.sum(dim=1).tolist(), strict=True)]
