"""Which of a set's problems the reward cannot score, and the rule that fits its answers."""

import inspect
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tokenglass.rl.problems.fitting import fitting
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import RULES
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Button
from tokenglass.ui.framework.blocks import Child, counted
from tokenglass.ui.tabs.train.state import TrainState

_STRAY_SHARE = 0.1  # a few odd rows are left out; more mean that the rule is the wrong one


@dataclass(frozen=True)
class Unscored:
    count: int
    with_words: int  # those that have an answer, but not of the kind that the rule needs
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
    kind = "a number" if rule.needs_a_number else "a letter" if rule.needs_a_letter else None
    need = f"{kind} as the answer" if kind else "an answer"
    share = f"{found.count:,} of {counted(len(problems.items), 'problem')}"
    return f"“{rule.title}” needs {need}, so it cannot score {share}, such as {blocks.excerpt(found.example.question)}."


def _offer(rule: str, at: int) -> Button:
    return Button(f"Use “{RULES[rule].title}”", assign={f"reward.{at}.rule": rule, f"reward.{at}.name": None})


def _in_place_of(part: parts.Part, problems: ProblemSet) -> str:
    """For a rule that cannot use some of the answers."""
    fit = fitting(problems.items)
    return fit.rule if fit and fit.rule != part.rule else "contains"


def warnings(state: TrainState, problems: ProblemSet) -> Iterator[Child]:
    is_offered = False
    for at, part in enumerate(state.reward):
        if found := unscored(problems, [part]):
            offer = _offer(_in_place_of(part, problems), at) if found.with_words else None
            is_offered |= offer is not None
            yield blocks.row(blocks.warning(_sentence(part, found, problems)), offer)
    if not is_offered and state.source.kind != "task":
        yield _proposal(state.reward, problems)
    yield from _own_functions(state.reward, problems)


def _own_functions(reward: list[parts.Part], problems: ProblemSet) -> Iterator[Child]:
    """One that asks for this set's own columns was written for it."""
    columns = json.loads(problems.items[0].row).keys()
    for name, offered in services.config.loaded_rewards.items():
        read = [each for each in inspect.signature(offered.function).parameters if each in columns]
        if read and not any(part.rule == "python" for part in reward):
            sentence = f"This app's function {name} reads {blocks.listed(read)} from each row, which no rule does."
            use = Button(f"Use {name}", assign={"reward": [parts.Part(rule="python", function=name).model_dump()]})
            yield blocks.row(blocks.caption(sentence), use)


def _proposal(reward: list[parts.Part], problems: ProblemSet) -> Child:
    """In place of the first part that reads the answer."""
    at = next((at for at, part in enumerate(reward) if RULES[part.rule].needs_answer), None)
    fit = fitting(problems.items)
    if at is None or fit is None or any(part.rule in (fit.rule, "python") for part in reward):
        return None
    sentence = f"“{RULES[fit.rule].title}” fits this set, since {fit.reason}."
    return blocks.row(blocks.caption(sentence), _offer(fit.rule, at))


def require_a_fitting_rule(state: TrainState, problems: ProblemSet) -> None:
    found = unscored(problems, state.reward)
    if found and found.with_words > _STRAY_SHARE * len(problems.items):
        sentence = _sentence(state.reward[0], found, problems)
        title = RULES[_in_place_of(state.reward[0], problems)].title
        raise Refusal(f"{sentence} Press Use “{title}” under the problems.")
