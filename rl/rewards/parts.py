"""A reward is the weighted sum of its parts, each a rule with its options."""

from collections.abc import Sequence
from typing import Annotated

import re2
from pydantic import Field, NonNegativeInt

from tokenglass.rl.rewards import classifier, functions
from tokenglass.rl.rewards.numbers import as_number
from tokenglass.rl.rewards.rules import RULES, Reply, compiled
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import OneOf, Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import Name, at_most

RuleName = Annotated[str, OneOf(RULES)]
Scores = list[float | None]  # for each reply


class Part(Schema):
    rule: RuleName = Field(title="Rule")
    weight: float = Field(1.0, ge=-100, le=100, title="Weight")
    name: Annotated[str, Field(max_length=60)] | None = None
    pattern: Annotated[str, Field(max_length=1000)] | None = Field(None, title="Pattern")
    limit: Annotated[NonNegativeInt, Field(le=1_000_000)] | None = Field(None, title="Free tokens")
    model: Name | None = Field(None, title="Classifier")
    label: Annotated[str, Field(max_length=200)] | None = Field(None, title="Label")
    function: Name | None = Field(None, title="Function")


Parts = Annotated[list[Part], at_most("reward_parts")]


def names_of(parts: Sequence[Part]) -> list[str]:
    """Each part's own name or its rule's, with a number where that is taken."""
    names: list[str] = []
    for part in parts:
        stem = part.name or (part.rule == "python" and part.function) or part.rule
        names.append(
            next(name for name in (stem, *(f"{stem} {n}" for n in range(2, len(parts) + 2))) if name not in names)
        )
    return names


def check(parts: Sequence[Part], field: str = "reward") -> None:
    for at, part in enumerate(parts):
        if part.rule == "length" and part.limit is None:
            raise Refusal("the length penalty needs the number of tokens that are free.", field=f"{field}[{at}].limit")
        if part.rule == "regex":
            if not part.pattern:
                raise Refusal("the pattern is empty.", field=f"{field}[{at}].pattern")
            try:
                compiled(part.pattern)
            except (re2.error, UnicodeEncodeError) as error:
                reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
                raise Refusal(f"RE2 cannot use this pattern: {reason}.", field=f"{field}[{at}].pattern") from None
        if part.rule == "model":
            classifier.offered_name(part.model)
        if part.rule == "python":
            functions.offered(part.function, f"{field}[{at}].function")


def check_answer(answer: str, parts: Sequence[Part]) -> None:
    for part in parts:
        if RULES[part.rule].needs_a_number and answer.strip() and as_number(answer) is None:
            raise Refusal(f"the {part.rule} rule needs an answer that is a number.", field="answer")


def can_score(answer: str, parts: Sequence[Part]) -> bool:
    """Whether a reply to a problem with this answer gets any reward."""
    rules = [RULES[part.rule] for part in parts]
    is_number = as_number(answer) is not None
    return any(not rule.needs_answer or (is_number if rule.needs_a_number else answer.strip()) for rule in rules)


def load_models(parts: Sequence[Part]) -> Task[None]:
    for part in parts:
        if part.rule == "model":
            (yield from classifier.load(part.model)).column(part.label)


def is_ready(parts: Sequence[Part]) -> bool:
    """Whether scoring would be quick, with nothing to download."""
    return all(classifier.is_loaded(part.model) for part in parts if part.rule == "model")


def score_each(parts: Sequence[Part], replies: Sequence[Reply]) -> list[Scores]:
    """For each part its scores, before their weights."""
    scores: list[Scores] = []
    for part in parts:
        if rule := RULES[part.rule].score:
            options = part.model_dump()
            scores.append([rule(reply, options) for reply in replies])
        elif part.rule == "python":
            scores.append(functions.score(part.function, replies))
        else:
            scores.append([*classifier.get(part.model).score([reply.text for reply in replies], part.label)])
    return scores


def total(parts: Sequence[Part], scores: Sequence[float | None]) -> float | None:
    """As in TRL: a part that cannot tell is left out, and a reply that no part can score has no reward."""
    known = [part.weight * score for part, score in zip(parts, scores, strict=True) if score is not None]
    return sum(known) if known else None


def totals(parts: Sequence[Part], replies: Sequence[Reply]) -> Scores:
    return [total(parts, scores) for scores in zip(*score_each(parts, replies), strict=True)]


def full_reward(parts: Sequence[Part]) -> float:
    return sum(max(part.weight * end for end in RULES[part.rule].span) for part in parts)


def reward(reply: str, answer: str, rule: str) -> float:
    """One rule on a bare text, with 0 where it cannot tell."""
    return totals([Part(rule=rule)], [Reply(reply, answer)])[0] or 0.0
