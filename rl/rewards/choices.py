"""Which of several lettered choices a reply makes."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from tokenglass.rl.rewards import matching

_USUAL_LETTERS = ascii_uppercase[:10]
_LONE_LETTER = re.compile(r"[\s(\[*$]*(?:\\(?:text|textbf|mathrm)\{)?\(?([A-Za-z])[\s)\]}*$.:]*")
# "A stone" and "I think" name no choice, but "A is right" does.
_LETTER = re.compile(
    r"(?<![A-Za-z0-9'’°\\-])(?![AI] (?!(?:is|or|and|because|since|as|seems)\b)[a-z])[A-Z](?![A-Za-z0-9'’-])"
)
_ANNOUNCED = re.compile(
    r"(?i)(?:answer|(?:correct|right|best) (?:choice|option|one)|choose|pick|答案)"
    r"(?: is| would be| must be|是)?[\s:：*]{0,6}(?:option|choice)?[\s(\[*$]{0,6}(?:\\text\{\(?)?\Z"
)
_DENIED = re.compile(r"(?i)(?:not|n't|nor|neither) (?:be )?(?:option |choice )?\(?\Z")
_CALLED_WRONG = re.compile(r"\)? is(?: wrong| incorrect| false| not|n't)")
_BETWEEN_TWO = re.compile(r"[\s()\[\]*.,;/&]*(?:(?:or|and)(?: maybe)?[\s(*]*)?")
_LISTED = re.compile(r"^[ *]{0,4}\(?([A-Z])[.):] +(.*)", re.MULTILINE)
_NEAR = 48  # characters before a letter that can announce or deny it


def as_letter(text: str) -> str | None:
    """Of a text that is a letter and no more, such as "b" or "(B)"."""
    match = _LONE_LETTER.fullmatch(text.strip())
    return match[1].upper() if match else None


def listed_in(prompt: str) -> tuple[str, ...]:
    """The last lines of a prompt that are lettered from A on."""
    choices: list[str] = []
    for letter, text in _LISTED.findall(prompt):
        choices = [] if letter == "A" else choices
        if letter == ascii_uppercase[len(choices) : len(choices) + 1]:
            choices.append(text.strip())
    return tuple(choices) if len(choices) > 1 else ()


def letter_of(answer: str, choices: Sequence[str]) -> str | None:
    """An answer is a letter, or the text of one choice."""
    texts = [letter for letter, text in zip(ascii_uppercase, choices, strict=False) if matching.is_exact(answer, text)]
    letter = as_letter(answer)
    if letter and (not choices or letter in ascii_uppercase[: len(choices)]):
        return letter
    return texts[0] if len(texts) == 1 else None


def chosen(reply: str, choices: Sequence[str]) -> str | None:
    """None for a reply that makes no choice, or several."""
    text = (matching.tagged(reply, "answer") or matching.boxed(reply) or reply).strip()
    if letter := letter_of(text, choices):
        return letter
    texts = dict(zip(ascii_uppercase, choices, strict=False))
    named = [found for found in _LETTER.finditer(text) if found[0] in (texts or _USUAL_LETTERS)]
    named = [found for found in named if not _is_denied(found)]
    announced = [at for at, found in enumerate(named) if _ANNOUNCED.search(_before(found))]
    if announced:
        return _unless_hedged(named[announced[-1] :], texts)
    if len({letter for letter, _ in _LISTED.findall(text)}) > 1:
        return None
    if named and not text[: named[0].start()].strip("([* "):
        return _unless_hedged(named, texts)
    letters = {found[0] for found in named}
    letters = letters or {letter for letter, own in texts.items() if own.strip() and matching.contains(text, own)}
    return letters.pop() if len(letters) == 1 else None


def _before(found: re.Match[str]) -> str:
    return found.string[max(found.start() - _NEAR, 0) : found.start()]


def _is_denied(found: re.Match[str]) -> bool:
    return bool(_DENIED.search(_before(found)) or _CALLED_WRONG.match(found.string, found.end()))


def _unless_hedged(named: list[re.Match[str]], texts: dict[str, str]) -> str | None:
    """The first letter, unless another stands right beside it or its text, as in "A or B"."""
    first = named[0]
    own = texts.get(first[0], "")
    end = first.end()
    if own and (start := first.string.find(own, end, end + len(own) + 4)) >= 0:
        end = start + len(own)
    other = next((found for found in named if found.start() >= end and found[0] != first[0]), None)
    if other is None or not _BETWEEN_TWO.fullmatch(between := first.string[end : other.start()]):
        return first[0]
    begins_a_sentence = re.search(r"[.\n]", between) and re.match(r"\)? is ", first.string[other.end() :][:5])
    return first[0] if begins_a_sentence else None
