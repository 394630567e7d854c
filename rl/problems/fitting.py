"""The rule that fits a set's answers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tokenglass.rl.problems.sets import Item
from tokenglass.rl.rewards.choices import listed_in
from tokenglass.rl.rewards.rules import RULES

_MOST = 0.9  # of the problems that have an answer
_MATHEMATICS = re.compile(r"[\\^=√π]|\d ?[-+*/,] ?[\d(a-z]|[a-z] ?[+*] ?\d|^\$.*\$$|^-?\d+[a-z]$")
_LOOKED_AT = 500


@dataclass(frozen=True)
class Fit:
    rule: str
    reason: str


def _asks_for(*marks: str) -> Callable[[Item], bool]:
    return lambda item: any(mark in turn.content for turn in item.turns for mark in marks)


def _is_number(item: Item) -> bool:
    return RULES["number"].can_use(item.answer)


_TESTS: list[tuple[Fit, Callable[[Item], bool]]] = [
    (
        Fit("choice", "the answers are letters of choices"),
        lambda item: bool(item.choices or listed_in(item.question)) and RULES["choice"].can_use(item.answer),
    ),
    (Fit("tag", "the prompts ask for <answer> tags"), _asks_for("<answer>")),
    (Fit("boxed", "the prompts ask for a marked final answer"), _asks_for("\\boxed", "####")),
    (Fit("number", "the answers are numbers"), _is_number),
    (
        Fit("boxed", "the answers are mathematics, and not all numbers. Ask for \\boxed{} in the system prompt"),
        lambda item: _is_number(item) or bool(_MATHEMATICS.search(item.answer)),
    ),
]


def fitting(items: Sequence[Item]) -> Fit | None:
    """Judged by some problems from all over the set. None if they have no answers."""
    answered = [item for item in items if item.answer.strip()]
    answered = answered[:: len(answered) // _LOOKED_AT + 1]
    if not answered:
        return None
    fits = (fit for fit, holds in _TESTS if sum(map(holds, answered)) >= _MOST * len(answered))
    return next(fits, Fit("contains", "not all the answers are numbers or mathematics"))
