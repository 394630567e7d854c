"""The reward rules. The API and the page both read this table."""

from collections.abc import Callable
from dataclasses import dataclass

from rl.rewards import matching
from rl.rewards.numbers import as_number
from runtime.base.errors import Refusal


@dataclass(frozen=True)
class Rule:
    title: str
    score: Callable[[str, str], float]  # of a reply and the expected answer
    needs_a_number: bool = False


RULES = {
    "exact": Rule("Exact", matching.is_exact),
    "contains": Rule("Contains", matching.contains),
    "number": Rule("Last number", matching.ends_on_number, needs_a_number=True),
}


def reward(reply: str, answer: str, rule: str) -> float:
    return float(RULES[rule].score(reply, answer)) if reply.strip() and answer.strip() else 0.0


def check_answer(answer: str, rule: str) -> None:
    if RULES[rule].needs_a_number and answer.strip() and as_number(answer) is None:
        raise Refusal(f"answer: the {rule} rule needs an answer that is a number.")
