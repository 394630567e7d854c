"""Ways to find an answer in a reply. Both are given as they were written."""

import re
import unicodedata
from decimal import Decimal

# A minus counts as a sign only where it does not join two things, as it does in "3-4".
_NUMBER = re.compile(r"(?:(?<![0-9a-z)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def is_exact(reply: str, answer: str) -> bool:
    return _without_full_stop(_normal(reply)) == _without_full_stop(_normal(answer))


def ends_on_number(reply: str, answer: str) -> bool:
    numbers = _NUMBER.findall(_normal(reply))
    return bool(numbers) and _value(numbers[-1]) == numeric_answer(answer)


def numeric_answer(answer: str) -> Decimal | None:
    match = _NUMBER.fullmatch(_without_full_stop(_normal(answer)).removeprefix("+"))
    return _value(match[0]) if match else None


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("−", "-").strip()


def _without_full_stop(text: str) -> str:
    return text[:-1].rstrip() if len(text) > 1 and text.endswith((".", "。")) else text


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def contains(reply: str, answer: str) -> bool:
    reply, answer = _normal(reply), _normal(answer)
    inside_numbers = {edge for match in _NUMBER.finditer(reply) for edge in range(match.start() + 1, match.end())}

    def is_boundary(edge: int) -> bool:
        joined = 0 < edge < len(reply) and _joins(reply[edge - 1]) and _joins(reply[edge])
        return not joined and edge not in inside_numbers

    starts = (match.start() for match in re.finditer(f"(?={re.escape(answer)})", reply))
    return any(is_boundary(start) and is_boundary(start + len(answer)) for start in starts)


def _joins(letter: str) -> bool:
    """Whether this character makes one word with a like neighbour."""
    return unicodedata.category(letter)[0] in "LNM" and not unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS)
