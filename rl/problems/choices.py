"""Multiple choice: lettered lines under the question, and a letter for the answer."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

LETTERS = ascii_uppercase

_LETTERED = re.compile(r"\s*\(?([A-Za-z])\s?[).:]\s*(.*)", re.DOTALL)
_LETTER = re.compile(r"\(?([A-Za-z])\)?[.:]?")


def without_letters(choices: Sequence[str]) -> tuple[str, ...]:
    """Where each begins with its own."""
    found = [_LETTERED.fullmatch(choice) for choice in choices]
    if all(match and match[1].upper() == letter for match, letter in zip(found, LETTERS, strict=False)):
        return tuple(match[2].strip() for match in found if match)
    return tuple(choice.strip() for choice in choices)


def with_choices(question: str, choices: Sequence[str]) -> str:
    """A question that lists them already stays as it is."""
    lettered = list(zip(LETTERS, choices, strict=False))
    closed_up = "".join(question.casefold().split())
    if all(
        any("".join(f"{at}{sign}{text}".casefold().split()) in closed_up for sign in ".):") for at, text in lettered
    ):
        return question
    return "\n".join([question.rstrip(), *(f"{letter}. {text}" for letter, text in lettered)])


def first_index(answers: Sequence[object], choices: Sequence[Sequence[str]]) -> int | None:
    """What a set's numbers count its choices from. None if they are the choices' own texts, or there are none."""
    rows = zip(answers, choices, strict=True)
    numbered = [(answer, among) for answer, among in rows if among and re.fullmatch(r"[0-9]{1,9}", str(answer))]
    if all(isinstance(answer, str) and answer in among for answer, among in numbered):
        return None
    fitting = (first for first in (0, 1) if all(0 <= int(str(each)) - first < len(among) for each, among in numbered))
    return next(fitting, None)


def letter_of(answer: str, choices: Sequence[str], first: int | None) -> str | None:
    letters = LETTERS[: len(choices)]
    texts = [choice.casefold() for choice in choices]
    if (match := _LETTER.fullmatch(answer)) and match[1].upper() in letters:
        return match[1].upper()
    if first is not None and re.fullmatch(r"[0-9]{1,9}", answer) and 0 <= int(answer) - first < len(choices):
        return letters[int(answer) - first]
    if answer.casefold() in texts:
        return letters[texts.index(answer.casefold())]
    if (match := _LETTERED.fullmatch(answer)) and (match[1].upper(), match[2].casefold()) in zip(
        letters, texts, strict=True
    ):
        return match[1].upper()
    return None
