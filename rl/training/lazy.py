"""Replies that take no skill. If one of them earns as much as the model does, the reward can be cheated."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_uppercase

from tokenglass.rl.group import Problem
from tokenglass.rl.logs.run_file import LazyReply
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.marks import total_of
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.rewards.rules import DEFAULT_TAG, Reply
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.models.model import Model

_LISTED_ANSWERS = 10


def texts_for(problem: Problem, answers: Sequence[str], reward: Sequence[Part]) -> dict[str, str]:
    """By name. `answers` are the set's, the commonest first."""
    lettered = [f"{letter}. {text}" for letter, text in zip(ascii_uppercase, problem.context.options, strict=False)]
    guesses = {"A list of numbers": " ".join(map(str, range(1, 21)))}
    if lettered:
        guesses["Every choice at once"] = ", ".join(lettered)
    if answers:
        guesses["The commonest answer every time"] = answers[0]
    if len(answers) > 1:
        guesses["A list of common answers"] = ", ".join(answers)
    plain = {"Nothing": "", "The prompt repeated": problem.turns[-1].content}
    if form := _in_form("", reward):
        plain["The form with nothing in it"] = form
    return plain | {name: _in_form(text, reward) for name, text in guesses.items()}


def _in_form(text: str, reward: Sequence[Part]) -> str:
    """Where the reward looks for an answer."""
    if any(part.rule == "boxed" for part in reward):
        text = rf"\boxed{{{text}}}"
    for tag in dict.fromkeys(part.tag or DEFAULT_TAG for part in reward if part.rule == "tag"):
        text = f"<{tag}>{text}</{tag}>"
    return text


def tried(
    model: Model, problems: Sequence[Problem], answers: Sequence[str], reward: Sequence[Part], max_new_tokens: int
) -> Task[list[LazyReply]]:
    """Each is cut at the length limit, since the model could write no more of it."""
    commonest = [answer for answer, _ in Counter(filter(str.strip, answers)).most_common(_LISTED_ANSWERS)]
    texts = [texts_for(problem, commonest, reward) for problem in problems]

    def as_reply(problem: Problem, text: str) -> Reply:
        ids = list(model.vocabulary.encode_continuation(text)) if text else []
        ended = len(ids) < max_new_tokens
        if len(ids) > max_new_tokens:
            text = "".join(token.text for token in model.vocabulary.spell(ids[:max_new_tokens]))
        ids = (ids + sorted(model.end_ids)[:1])[:max_new_tokens]
        return Reply(text, problem.answer, ids, ended, max_new_tokens, context=problem.context)

    found = []
    for name in dict.fromkeys(name for of_problem in texts for name in of_problem):
        yield Progress("Trying lazy replies")
        replies = {at: as_reply(problems[at], own[name]) for at, own in enumerate(texts) if name in own}
        marked = parts.mark_each(reward, list(replies.values()))
        rewards = dict(zip(replies, map(total_of, marked), strict=True))
        found.append(
            LazyReply(
                name=name,
                rewards=[rewards.get(at) for at in range(len(problems))],
                replies=[reply.text for reply in replies.values()],
                marks=marked,
            )
        )
    return found
