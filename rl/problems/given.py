"""From problems as people give them to a set's items."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tokenglass.rl.conversations import Turn
from tokenglass.rl.problems import choices as lettering
from tokenglass.rl.problems.sets import Item, ProblemSet
from tokenglass.rl.rewards.matching import boxed
from tokenglass.rl.tables import as_json
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, printable
from tokenglass.runtime.requests import Mode

Said = str | Sequence[Turn]

_ROLES = ("system", "user", "assistant", "tool")
_MOST_ANSWERS = 100  # that are all right


@dataclass(frozen=True)
class Given:
    prompt: Said
    answer: str | int | Sequence[str] = ""  # a number may be a choice's index
    choices: Sequence[str] = ()
    demonstration: Said = ""
    chosen: Said = ""
    rejected: Said = ""
    columns: Json = field(default_factory=dict)
    answer_column: Json = field(default_factory=dict)
    where: str = ""  # for a refusal, as is the next
    request_field: str | None = None

    def refusal(self, reason: str) -> Refusal:
        return Refusal(f"{self.where}: {reason}" if self.where else reason, field=self.request_field)


def make_set(name: str, problems: Sequence[Given], mode: Mode, notes: Sequence[str] = ()) -> ProblemSet:
    problems = [replace(given, choices=_bare_choices(given)) if given.choices else given for given in problems]
    first = lettering.first_index([given.answer for given in problems], [given.choices for given in problems])
    items = tuple(make_item(given, first) for given in problems)
    counted = [] if first is None else [f"An answer that is a number counts the choices from {first}: {first} is A."]
    return ProblemSet(name, items, mode, (*notes, *counted))


def _bare_choices(given: Given) -> tuple[str, ...]:
    if not 2 <= len(given.choices) <= len(lettering.LETTERS):
        raise given.refusal(f"a problem has 2 to {len(lettering.LETTERS)} choices, not {len(given.choices):,}.")
    return lettering.without_letters(given.choices)


def make_item(given: Given, first_index: int | None = None) -> Item:
    """A worked solution gives its final answer for rewards, and stays whole as a demonstration."""
    prompt, reply = _prompt_and_reply(given)
    demonstration = _reply(given, given.demonstration) or reply
    written = [str(given.answer)] if isinstance(given.answer, str | int) else given.answer
    written = [answer.strip() for answer in written if answer.strip()]
    if len(written) == 1 and _is_worked(written[0]):
        demonstration = demonstration or (Turn("assistant", written[0]),)
    answers = [_final(answer) for answer in written] or _shown_answer(demonstration)
    if given.choices:
        prompt = _with_choices(prompt, given.choices)
        answers = [_letter(given, answer, first_index) for answer in answers] if written else []
    answer, *others = dict.fromkeys(answers or [""])
    item = Item(
        prompt,
        answer,
        other_answers=tuple(others),
        choices=tuple(given.choices),
        columns=as_json(given.columns),
        answer_column=as_json(given.answer_column),
        demonstration=demonstration,
        chosen=_reply(given, given.chosen),
        rejected=_reply(given, given.rejected),
    )
    _check(given, item)
    return item


def _plain_turns(given: Given, turns: Sequence[Turn]) -> list[Turn]:
    """Each as its role and all of its text. ShareGPT gives a call a role of its own."""
    plain = []
    for turn in turns:
        role = "assistant" if turn.role == "function_call" else turn.role
        if role not in _ROLES:
            raise given.refusal(f"the role {role[:40]!r} is not one of {', '.join(_ROLES)}.")
        reasoning = f"<think>{turn.reasoning}</think>" if turn.reasoning else ""
        plain.append(Turn(role, reasoning + "\n".join(filter(None, [turn.content, turn.calls]))))
    return plain


def _prompt_and_reply(given: Given) -> tuple[str | tuple[Turn, ...], tuple[Turn, ...]]:
    """A conversation that ends with a reply is cut before it, or before its first use of a tool."""
    if isinstance(given.prompt, str):
        return given.prompt, ()
    turns = _plain_turns(given, given.prompt)
    roles = [turn.role for turn in turns]
    cut = len(turns)
    if roles[-1:] == ["assistant"]:
        before = roles[: roles.index("tool")] if "tool" in roles else roles
        cut = max((at + 1 for at, role in enumerate(before) if role == "user"), default=cut - 1)
    # Not every template has a role for tools.
    prompt = tuple(replace(turn, role="user") if turn.role == "tool" else turn for turn in turns[:cut])
    return prompt or "", tuple(turns[cut:])


def _reply(given: Given, said: Said) -> tuple[Turn, ...]:
    """Some sets repeat the prompt before each reply."""
    if isinstance(said, str):
        return (Turn("assistant", said),) if said.strip() else ()
    turns = _plain_turns(given, said)
    if turns and turns[0].role != "assistant":
        turns = list(_prompt_and_reply(replace(given, prompt=turns))[1])
    if said and not (turns and turns[-1].role == "assistant"):
        raise given.refusal("a reply that is given as messages must end with the assistant's.")
    return tuple(turns)


def _final(solution: str) -> str:
    _, opened, rest = solution.rpartition("<answer>")
    tagged, closed, _ = rest.partition("</answer>")
    answer = tagged if opened and closed else solution
    return re.sub(r"^(-?\d+)\.0$", r"\1", (boxed(answer) or answer).strip())


def _is_worked(answer: str) -> bool:
    """It says more than its final answer and the marks around that."""
    return len(re.findall(r"\w+", answer)) > len(re.findall(r"\w+", _final(answer))) + 2


def _shown_answer(demonstration: Sequence[Turn]) -> list[str]:
    """What a demonstration ends on, if that is short enough to be an answer, and answers the prompt itself."""
    if not demonstration or any(turn.role == "user" for turn in demonstration):
        return []
    answer = _final(demonstration[-1].content)
    return [answer] if len(answer) <= in_force().limits.answer_chars else []


def _with_choices(prompt: str | tuple[Turn, ...], choices: Sequence[str]) -> str | tuple[Turn, ...]:
    if isinstance(prompt, str):
        return prompt.strip() and lettering.with_choices(prompt, choices)
    return (*prompt[:-1], replace(prompt[-1], content=lettering.with_choices(prompt[-1].content, choices)))


def _letter(given: Given, answer: str, first_index: int | None) -> str:
    if letter := lettering.letter_of(answer, given.choices, first_index):
        return letter
    raise given.refusal(
        f"the answer {answer[:60]!r} is none of its {len(given.choices)} choices, by letter, number or text."
    )


def _check(given: Given, item: Item) -> None:
    limits = in_force().limits
    size = sum(len(turn.content) for turn in item.turns)
    longest = max(map(len, (item.answer, *item.other_answers)))
    replies = (turn.content for turns in (item.demonstration, item.chosen, item.rejected) for turn in turns)
    if any(printable(text) != text for text in (item.question, *replies)):
        raise given.refusal("it holds half of a surrogate pair, which is no text.")
    if not item.question.strip():
        raise given.refusal("the prompt is empty.")
    if size > limits.rl_prompt_chars:
        raise given.refusal(f"the prompt has {size:,} characters; the limit is {limits.rl_prompt_chars:,}.")
    if longest > limits.answer_chars:
        raise given.refusal(f"the answer has {longest:,} characters; the limit is {limits.answer_chars:,}.")
    if len(item.other_answers) >= _MOST_ANSWERS:
        raise given.refusal(f"it has {len(item.other_answers) + 1:,} answers; the limit is {_MOST_ANSWERS}.")
    if bool(item.chosen) != bool(item.rejected):
        raise given.refusal("a pair needs both a chosen and a rejected reply.")
