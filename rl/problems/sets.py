"""A set of problems, and which of them each step trains on."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from tokenglass.rl.conversations import Turn
from tokenglass.rl.group import Problem
from tokenglass.rl.rewards.rules import Context
from tokenglass.rl.settings import SamplingSettings
from tokenglass.runtime.adapters.lineage import Lineage, prompt_key
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.generation.prompts import prepare, require_room
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import Mode, Prompt


@dataclass(frozen=True, slots=True)
class Item:
    prompt: str | tuple[Turn, ...]
    answer: str = ""
    family: str = ""  # items with the same one stay on the same side of the split; by default, those with one prompt
    other_answers: tuple[str, ...] = field(default=(), repr=False)  # that are right too
    choices: tuple[str, ...] = field(default=(), repr=False)  # the prompt lists them; the answer is a letter
    columns: str = field(default="{}", repr=False)  # the rest of its row, as JSON
    answer_column: str = field(default="{}", repr=False)  # under its file's name, which a function may ask for
    # Replies, each as the turns that follow the prompt:
    demonstration: tuple[Turn, ...] = field(default=(), repr=False)
    chosen: tuple[Turn, ...] = field(default=(), repr=False)
    rejected: tuple[Turn, ...] = field(default=(), repr=False)

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (Turn("user", self.prompt),) if isinstance(self.prompt, str) else self.prompt

    @property
    def question(self) -> str:
        return self.turns[-1].content

    @property
    def added(self) -> tuple[object, ...]:
        """All that it has beside its prompt, answer and family."""
        return tuple(getattr(self, each.name) for each in fields(self) if not each.repr)

    @property
    def row(self) -> str:
        """All the columns that a reward function gets, as JSON."""
        return json.dumps(_merged(json.loads(self.columns), json.loads(self.answer_column)))

    @property
    def key(self) -> str:
        """By which an adapter remembers it."""
        return prompt_key(turn.content for turn in self.turns if turn.role != "system")

    def as_json(self) -> Json:
        prompt = self.prompt if isinstance(self.prompt, str) else [turn.as_message() for turn in self.prompt]
        answer = [self.answer, *self.other_answers] if self.other_answers else self.answer or None
        replies = {"demonstration": self.demonstration, "chosen": self.chosen, "rejected": self.rejected}
        optional = {"choices": list(self.choices), "columns": json.loads(self.columns)}
        optional |= {name: _as_given(turns) for name, turns in replies.items()}
        return {"prompt": prompt, "answer": answer} | {name: value for name, value in optional.items() if value}


def _merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {name: _merged(first.get(name), value) for name, value in second.items()}


def _as_given(reply: tuple[Turn, ...]) -> str | list[Json]:
    return reply[0].content if len(reply) == 1 else [turn.as_message() for turn in reply]


@dataclass(frozen=True)
class ProblemSet:
    name: str
    items: tuple[Item, ...]
    mode: Mode = "chat"
    notes: tuple[str, ...] = ()  # on how its file was read

    @cached_property
    def key(self) -> str:
        """The same for the same problems, however they came."""
        # Saved runs hold the digests of sets that had only the fields that an item's `repr` shows.
        nothing = Item("").added
        rest = [(at, added) for at, item in enumerate(self.items) if (added := item.added) != nothing]
        return hashlib.sha256(
            (repr((self.items, self.mode)) + repr(rest) * bool(rest)).encode(errors="replace")
        ).hexdigest()

    @cached_property
    def keys(self) -> list[str]:
        return [item.key for item in self.items]

    @cached_property
    def families(self) -> np.ndarray:
        numbers: dict[str, int] = {}
        names = (item.family or key for item, key in zip(self.items, self.keys, strict=True))
        return np.array([numbers.setdefault(name, len(numbers)) for name in names])

    def split(self, share: float, seed: int, lineage: Lineage | None = None) -> tuple[list[int], list[int]]:
        """The indices to train on, and those held out. Two new prompts and a share above 0 leave neither empty.

        What the adapter's `lineage` has trained on is never held out, and what it held out before is the first choice.
        """
        count = int(self.families.max()) + 1
        wanted = min(max(round(share * count), int(share > 0)), count - 1)
        order = np.random.default_rng(seed).permutation(count).tolist()
        if lineage:
            seen = self._families_of(lineage.trained_on)
            held_before = self._families_of(lineage.held_out)
            order = sorted((family for family in order if family not in seen), key=lambda one: one not in held_before)
        is_held = np.isin(self.families, order[:wanted])
        return np.flatnonzero(~is_held).tolist(), np.flatnonzero(is_held).tolist()

    def _families_of(self, keys: Sequence[str]) -> set[int]:
        sought = set(keys)
        return {family for family, key in zip(self.families.tolist(), self.keys, strict=True) if key in sought}

    def chosen(self, indices: Sequence[int] | None, most: int) -> Sequence[int]:
        """A request's `indices`, checked. None is all of them, if they are at most so many."""
        count = len(self.items)
        if indices is None and count > most:
            raise Refusal(f"the set has {count:,} problems; choose at most {most:,} of them.", field="indices")
        if indices and max(indices) >= count:
            reason = f"{max(indices)} is out of range; the set has {count:,} problems, counted from 0."
            raise Refusal(reason, field="indices")
        return indices or range(count)

    def messages(self, index: int, sampling: SamplingSettings) -> list[Json]:
        turns = self.items[index].turns
        has_own_system = turns[0].role == "system" or (sampling.mode or self.mode) == "raw"
        system = [] if has_own_system or not sampling.system else [Turn("system", sampling.system)]
        return [turn.as_message() for turn in (*system, *turns)]

    def problem(self, index: int, model: Model, sampling: SamplingSettings) -> Problem:
        """As the model reads it."""
        messages = self.messages(index, sampling)
        mode = sampling.mode or self.mode
        asked = sampling.model_dump(include={"assistant_prefix", "thinking", "bos", "tools", "max_turns"}) | {
            "mode": mode
        }
        asked |= {"messages": messages} if mode == "chat" else {"text": "\n".join(turn["content"] for turn in messages)}
        try:
            prompt = prepare(model, parse(Prompt, asked))
            require_room(len(prompt), sampling.max_new_tokens, model.context)
        except Refusal as refusal:
            if refusal.field in ("mode", "tools"):
                raise
            about = f"Problem {index:,}, counted from 0, cannot be used."
            raise Refusal(f"{about} {refusal}", on_page=f"{about} {refusal.sentence}") from None
        turns = tuple(Turn(**turn) for turn in messages)
        return Problem(prompt, self.items[index].answer, index, turns, self.context(index, sampling))

    def context(self, index: int, sampling: SamplingSettings) -> Context:
        item = self.items[index]
        messages = tuple((turn["role"], turn["content"]) for turn in self.messages(index, sampling))
        is_chat = (sampling.mode or self.mode) == "chat"
        prompt = messages if is_chat else "\n".join(content for _, content in messages)
        return Context(prompt, item.other_answers, item.choices, item.row)


def some_of(indices: Sequence[int], count: int, seed: int) -> list[int]:
    """At most so many, chosen at random, in their order."""
    return sorted(np.random.default_rng(seed).permutation(indices)[:count].tolist())


def chosen_for_steps(indices: Sequence[int], steps: range, per_step: int, seed: int) -> list[list[int]]:
    """Steps go through the problems in shuffled rounds. A step's choice depends on its number alone."""
    rounds: dict[int, np.ndarray] = {}

    def at(place: int) -> int:
        number, offset = divmod(place, len(indices))
        if number not in rounds:
            rounds[number] = np.random.default_rng([seed, number]).permutation(indices)
        return int(rounds[number][offset])

    return [[at(step * per_step + offset) for offset in range(per_step)] for step in steps]


def check_count(count: int) -> None:
    if count > in_force().limits.problems:
        raise Refusal(f"That is {count:,} problems; the limit is {in_force().limits.problems:,}.")
