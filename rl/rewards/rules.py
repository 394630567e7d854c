"""The reward rules. The API and the page both read this table.

An exported project gets this file with `matching` and `numbers`, so the three import nothing else of the app's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import re2

from tokenglass.rl.rewards import matching
from tokenglass.rl.rewards.numbers import as_number

Options = Mapping[str, Any]  # a part's own fields


@dataclass(frozen=True)
class Context:
    """What a rule may know of a reply's problem, beside its answer."""

    prompt: str | tuple[tuple[str, str], ...] = ""  # a text to continue, or each message's role and content
    other_answers: tuple[str, ...] = ()  # that are right too
    choices: tuple[str, ...] = ()  # in the order of their letters
    columns: str = "{}"  # the rest of its row, as JSON

    def as_in_trl(self) -> str | list[dict[str, str]]:
        if isinstance(self.prompt, str):
            return self.prompt
        return [{"role": role, "content": content} for role, content in self.prompt]


@dataclass(frozen=True)
class Reply:
    text: str  # without reasoning and special tokens
    answer: str = ""
    ids: Sequence[int] = ()
    ended: bool = True
    max_new_tokens: int = 0
    reasoning: str = ""
    context: Context = Context()

    @property
    def whole(self) -> str:
        return f"<think>{self.reasoning}</think>{self.text}" if self.reasoning else self.text


Score = Callable[[Reply, Options], float | None]  # None where it cannot tell


@dataclass(frozen=True)
class Rule:
    title: str
    score: Score | None  # None for those that a classifier or the owner's function scores
    fields: tuple[str, ...] = ()
    needs_answer: bool = False
    needs_a_number: bool = False
    needs_tokens: bool = False
    span: tuple[float, float] = (0, 1)


def _against_the_answer(matches: Callable[[str, str], bool]) -> Score:
    def score(reply: Reply, _: Options) -> float | None:
        return float(bool(reply.text.strip()) and matches(reply.text, reply.answer)) if reply.answer.strip() else None

    return score


def _last_number(reply: Reply, _: Options) -> float | None:
    return None if as_number(reply.answer) is None else float(matching.ends_on_number(reply.text, reply.answer))


@lru_cache(256)
def compiled(pattern: str) -> Any:
    """RE2 takes linear time, whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def _pattern_found(reply: Reply, options: Options) -> float:
    return float(compiled(options["pattern"]).search(reply.text) is not None)


def _length_penalty(reply: Reply, options: Options) -> float:
    """DAPO's soft penalty."""
    excess = len(reply.ids) - options["limit"]
    return -min(1.0, excess / max(reply.max_new_tokens - options["limit"], 1)) if excess > 0 else 0.0


def _repetition_penalty(reply: Reply, _: Options) -> float:
    trigrams = list(zip(reply.ids, reply.ids[1:], reply.ids[2:], strict=False))
    return len(set(trigrams)) / len(trigrams) - 1 if trigrams else 0.0


RULES = {
    "exact": Rule("Exact", _against_the_answer(matching.is_exact), needs_answer=True),
    "contains": Rule("Contains", _against_the_answer(matching.contains), needs_answer=True),
    "number": Rule("Last number", _last_number, needs_answer=True, needs_a_number=True),
    "boxed": Rule("Boxed answer", _against_the_answer(matching.is_boxed), needs_answer=True),
    "regex": Rule("Pattern", _pattern_found, fields=("pattern",)),
    "length": Rule("Length penalty", _length_penalty, fields=("limit",), needs_tokens=True, span=(-1, 0)),
    "ended": Rule("Ends by itself", lambda reply, _: float(reply.ended), needs_tokens=True),
    "repetition": Rule("Repetition penalty", _repetition_penalty, needs_tokens=True, span=(-1, 0)),
    "model": Rule("Reward model", None, fields=("model", "label")),
    "python": Rule("Own function", None, fields=("function",)),
}
