"""Which of a set's problems the reward cannot score, and a rule that could."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import RULES
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Button
from tokenglass.ui.framework.blocks import Child, counted
from tokenglass.ui.tabs.train.state import TrainState

_FOR_WORDS = "contains"
_STRAY_SHARE = 0.1  # a few odd rows are left out; more mean that the rule is the wrong one


@dataclass(frozen=True)
class Unscored:
    count: int
    with_words: int  # those that have an answer, but not a number
    example: Item


def unscored(problems: ProblemSet, reward: list[parts.Part]) -> Unscored | None:
    answers = Counter(item.answer for item in problems.items)
    lacking = {answer: count for answer, count in answers.items() if not parts.can_score(answer, reward)}
    if not lacking:
        return None
    return Unscored(
        count=sum(lacking.values()),
        with_words=sum(count for answer, count in lacking.items() if answer.strip()),
        example=next(item for item in problems.items if item.answer in lacking),
    )


def _sentence(part: parts.Part, found: Unscored, problems: ProblemSet) -> str:
    rule = RULES[part.rule]
    need = "a number as the answer" if rule.needs_a_number else "an answer"
    share = f"{found.count:,} of {counted(len(problems.items), 'problem')}"
    return f"“{rule.title}” needs {need}, so it cannot score {share}, such as {blocks.excerpt(found.example.question)}."


def warnings(state: TrainState, problems: ProblemSet) -> Iterator[Child]:
    for at, part in enumerate(state.reward):
        if found := unscored(problems, [part]):
            other_rule = {f"reward.{at}.rule": _FOR_WORDS, f"reward.{at}.name": None}
            offer = Button(f"Use “{RULES[_FOR_WORDS].title}”", assign=other_rule) if found.with_words else None
            yield blocks.row(blocks.warning(_sentence(part, found, problems)), offer)


def require_a_fitting_rule(state: TrainState, problems: ProblemSet) -> None:
    found = unscored(problems, state.reward)
    if found and found.with_words > _STRAY_SHARE * len(problems.items):
        sentence = _sentence(state.reward[0], found, problems)
        raise Refusal(f"{sentence} Press Use “{RULES[_FOR_WORDS].title}” under the problems, which can.")
