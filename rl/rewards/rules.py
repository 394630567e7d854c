"""The reward rules. The API and the page both read this table.

An exported project gets this file and the others of `PORTABLE`, so they import nothing else of the app's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import re2

from tokenglass.rl.rewards import choices, matching
from tokenglass.rl.rewards.numbers import as_quantity

Options = Mapping[str, Any]  # a part's own fields

PORTABLE = ("rules", "matching", "numbers", "latex", "choices")
DEFAULT_TAG = "answer"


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

    @property
    def question(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else "".join(content for _, content in self.prompt[-1:])

    @property
    def options(self) -> tuple[str, ...]:
        """Its choices, or else those that its prompt lists."""
        return self.choices or choices.listed_in(self.question)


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

    @property
    def answers(self) -> list[str]:
        """Any one of them is right."""
        return [answer for answer in (self.answer, *self.context.other_answers) if answer.strip()]


Score = Callable[[Reply, Options], float | None]  # None where it cannot tell
Take = Callable[[Reply, Options], str | None]  # what it takes for the answer; None where it finds none


@dataclass(frozen=True)
class Rule:
    title: str
    score: Score | None  # None for those that a classifier or the owner's function scores
    fields: tuple[str, ...] = ()
    needs_answer: bool = False
    needs_a_number: bool = False
    needs_a_letter: bool = False
    needs_tokens: bool = False
    span: tuple[float, float] = (0, 1)
    take: Take | None = None

    @property
    def reads_text(self) -> bool:
        """Whether `with_reasoning` makes a difference. The owner's function always gets the whole text."""
        return self.take is not None or "model" in self.fields

    def can_use(self, answer: str) -> bool:
        if self.needs_a_number:
            return as_quantity(answer) is not None
        if self.needs_a_letter:
            return choices.as_letter(answer) is not None
        return not self.needs_answer or bool(answer.strip())


def seen(reply: Reply, options: Options) -> str:
    return reply.whole if options.get("with_reasoning") else reply.text


def _against_the_answers(take: Take, matches: Callable[[str, str], bool]) -> Score:
    def score(reply: Reply, options: Options) -> float | None:
        if not reply.answers:
            return None
        found = take(reply, options) or ""
        return float(bool(found.strip()) and any(matches(found, answer) for answer in reply.answers))

    return score


def _answer_contained(reply: Reply, options: Options) -> str | None:
    return next((answer for answer in reply.answers if matching.contains(seen(reply, options), answer)), None)


def _last_number(reply: Reply, options: Options) -> str | None:
    return matching.last_number(seen(reply, options))


def _ends_on_the_number(reply: Reply, options: Options) -> float | None:
    numbers = [answer for answer in reply.answers if as_quantity(answer)]
    return float(any(matching.ends_on_number(seen(reply, options), each) for each in numbers)) if numbers else None


def _boxed(reply: Reply, options: Options) -> str | None:
    return matching.boxed(seen(reply, options))


def _tagged(reply: Reply, options: Options) -> str | None:
    return matching.tagged(seen(reply, options), options.get("tag") or DEFAULT_TAG)


def _same_in_a_tag(found: str, answer: str) -> bool:
    return matching.is_exact(found, answer) or matching.is_same(found, answer)


def _chosen(reply: Reply, options: Options) -> str | None:
    return choices.chosen(seen(reply, options), reply.context.options)


def _right_choice(reply: Reply, options: Options) -> float | None:
    right = {choices.letter_of(answer, reply.context.options) for answer in reply.answers} - {None}
    return float(_chosen(reply, options) in right) if right else None


@lru_cache(256)
def compiled(pattern: str) -> Any:
    """RE2 takes linear time, whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def _pattern_match(reply: Reply, options: Options) -> str | None:
    match = compiled(options["pattern"]).search(seen(reply, options))
    return match and match[0]


def _pattern_found(reply: Reply, options: Options) -> float:
    return float(_pattern_match(reply, options) is not None)


def _length_penalty(reply: Reply, options: Options) -> float:
    """DAPO's soft penalty."""
    excess = len(reply.ids) - options["limit"]
    return -min(1.0, excess / max(reply.max_new_tokens - options["limit"], 1)) if excess > 0 else 0.0


def _repetition_penalty(reply: Reply, _: Options) -> float:
    trigrams = list(zip(reply.ids, reply.ids[1:], reply.ids[2:], strict=False))
    return len(set(trigrams)) / len(trigrams) - 1 if trigrams else 0.0


RULES = {
    "exact": Rule("Exact", _against_the_answers(seen, matching.is_exact), needs_answer=True, take=seen),
    "contains": Rule(
        "Contains", _against_the_answers(seen, matching.contains), needs_answer=True, take=_answer_contained
    ),
    "number": Rule("Last number", _ends_on_the_number, needs_answer=True, needs_a_number=True, take=_last_number),
    "boxed": Rule("Boxed answer", _against_the_answers(_boxed, matching.is_same), needs_answer=True, take=_boxed),
    "choice": Rule("Choice", _right_choice, needs_answer=True, needs_a_letter=True, take=_chosen),
    "tag": Rule(
        "Tagged answer", _against_the_answers(_tagged, _same_in_a_tag), ("tag",), needs_answer=True, take=_tagged
    ),
    "regex": Rule("Pattern", _pattern_found, fields=("pattern",), take=_pattern_match),
    "length": Rule("Length penalty", _length_penalty, fields=("limit",), needs_tokens=True, span=(-1, 0)),
    "ended": Rule("Ends by itself", lambda reply, _: float(reply.ended), needs_tokens=True),
    "repetition": Rule("Repetition penalty", _repetition_penalty, needs_tokens=True, span=(-1, 0)),
    "model": Rule("Reward model", None, fields=("model", "label")),
    "python": Rule("Own function", None, fields=("function",)),
}
