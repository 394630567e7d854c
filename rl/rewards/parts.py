"""A reward is the weighted sum of its parts, each a rule with its options."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import re2
from pydantic import Field, NonNegativeInt

from tokenglass.rl.rewards import classifier, functions
from tokenglass.rl.rewards.marks import Mark
from tokenglass.rl.rewards.rules import DEFAULT_TAG, RULES, Reply, compiled, seen
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import OneOf, Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import Name, at_most

RuleName = Annotated[str, OneOf(RULES)]
Scores = list[float | None]  # for each reply

_LONGEST_TAKEN = 200  # characters


class Part(Schema):
    rule: RuleName = Field(title="Rule")
    weight: float = Field(1.0, ge=-100, le=100, title="Weight")
    name: Annotated[str, Field(max_length=60)] | None = None
    pattern: Annotated[str, Field(max_length=1000)] | None = Field(None, title="Pattern")
    limit: Annotated[NonNegativeInt, Field(le=1_000_000)] | None = Field(None, title="Free tokens")
    model: Name | None = Field(None, title="Classifier")
    label: Annotated[str, Field(max_length=200)] | None = Field(None, title="Label")
    function: Name | None = Field(None, title="Function")
    tag: Annotated[str, Field(max_length=60)] = Field(DEFAULT_TAG, title="Tag")
    with_reasoning: bool = Field(False, title="With reasoning")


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
        if part.rule == "tag" and any(letter in "<>/" or letter.isspace() for letter in part.tag):
            raise Refusal("give the tag's name alone, such as answer.", field=f"{field}[{at}].tag")
        if part.rule == "model":
            classifier.offered_name(part.model)
        if part.rule == "python":
            functions.offered(part.function, f"{field}[{at}].function")


def check_answer(answer: str, parts: Sequence[Part]) -> None:
    for part in parts:
        if answer.strip() and not RULES[part.rule].can_use(answer):
            kind = "a number" if RULES[part.rule].needs_a_number else "a letter"
            raise Refusal(f"the {part.rule} rule needs an answer that is {kind}.", field="answer")


def can_score(answer: str, parts: Sequence[Part]) -> bool:
    """Whether a reply to a problem with this answer gets any reward."""
    return any(RULES[part.rule].can_use(answer) for part in parts)


def misses_the_reasoning(part: Part) -> bool:
    """Whether it looks for the marks around the reasoning, which is cut off before it looks."""
    sought = {"regex": (part.pattern or "").replace("\\", ""), "tag": f"<{part.tag}>"}.get(part.rule, "")
    return not part.with_reasoning and ("<think>" in sought or "</think>" in sought)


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
            texts = [seen(reply, part.model_dump()) for reply in replies]
            scores.append([*classifier.get(part.model).score(texts, part.label)])
    return scores


def taken(part: Part, reply: Reply) -> str | None:
    """What a part takes for the reply's answer: "" if it finds none, and None if it does not look for one."""
    take = RULES[part.rule].take
    if take is None:
        return None
    found = (take(reply, part.model_dump()) or "").strip()
    return found if len(found) <= _LONGEST_TAKEN else f"{found[: _LONGEST_TAKEN - 1]}…"


def marks_of(parts: Sequence[Part], reply: Reply, scores: Sequence[float | None]) -> list[Mark]:
    return [
        Mark(name=name, weight=part.weight, score=score, took=taken(part, reply))
        for part, name, score in zip(parts, names_of(parts), scores, strict=True)
    ]


def mark_each(parts: Sequence[Part], replies: Sequence[Reply]) -> list[list[Mark]]:
    """For each reply, what each part made of it."""
    scores = score_each(parts, replies)
    return [marks_of(parts, reply, [of_part[at] for of_part in scores]) for at, reply in enumerate(replies)]


def total(parts: Sequence[Part], scores: Sequence[float | None]) -> float | None:
    """As in TRL: a part that cannot tell is left out, and a reply that no part can score has no reward."""
    known = [part.weight * score for part, score in zip(parts, scores, strict=True) if score is not None]
    return sum(known) if known else None


def totals(parts: Sequence[Part], replies: Sequence[Reply]) -> Scores:
    return [total(parts, scores) for scores in zip(*score_each(parts, replies), strict=True)]


def full_reward(parts: Sequence[Part]) -> float:
    return sum(max(part.weight * end for end in RULES[part.rule].span) for part in parts)


def tells_solved(parts: Sequence[Part], marked: Iterable[Sequence[Mark]]) -> bool:
    """Whether the full reward means that a problem is solved, as pass@k needs. `marked` has all the replies."""
    if full_reward([part for part in parts if part.weight > 0]) <= 0:  # penalties alone
        return False
    if any(part.rule == "model" and part.weight for part in parts):
        return False
    own = [at for at, part in enumerate(parts) if part.rule == "python" and part.weight]
    return all(marks[at].score in (0, 1, None) for marks in marked for at in own)
