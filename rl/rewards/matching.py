"""Ways to find an answer in a reply. Both are given as they were written."""

import re
import unicodedata
from collections import deque
from fractions import Fraction

from tokenglass.rl.rewards import latex
from tokenglass.rl.rewards.numbers import as_quantity, has_value, normal, numbers_in, respelled, symbolic_term

_PERCENT = re.compile(r" ?(?:\\?%|percent)")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def is_exact(reply: str, answer: str) -> bool:
    return _without_full_stop(normal(reply)) == _without_full_stop(normal(answer))


def last_number(reply: str) -> str | None:
    last = deque(numbers_in(respelled(reply)), maxlen=1)
    if not last:
        return None
    return symbolic_term(last[0]) or last[0][0] + "%" * bool(_PERCENT.match(last[0].string, last[0].end()))


def ends_on_number(reply: str, answer: str) -> bool:
    last = deque(numbers_in(respelled(reply)), maxlen=1)
    quantity = as_quantity(answer)
    return bool(last) and quantity is not None and _is_quantity(last[0], *quantity)


def _is_quantity(found: re.Match[str], value: Fraction, unit: str) -> bool:
    """35% is 35, and also 0.35."""
    is_percent = bool(_PERCENT.match(found.string, found.end()))
    is_equal = has_value(found, value)
    if not is_equal and is_percent != (unit == "%"):
        is_equal = has_value(found, value * 100 if is_percent else value / 100)
    return is_equal and symbolic_term(found) is None


def contains(reply: str, answer: str) -> bool:
    """A number is found by its value, unless its zeros in front make it a name, as in 007."""
    quantity = as_quantity(answer)
    if quantity and quantity[1] in ("", "%", "°") and not re.match(r"\s*0\d", answer):
        text = respelled(reply)
        return any(_is_quantity(found, *quantity) and _stands_alone(text, *found.span()) for found in numbers_in(text))
    text = normal(reply)
    sought = normal(answer)
    if sought not in text:
        return False
    inside_numbers = {edge for found in numbers_in(text) for edge in range(found.start() + 1, found.end())}
    spans = ((match.start(), match.start() + len(sought)) for match in re.finditer(f"(?={re.escape(sought)})", text))
    return any(_stands_alone(text, *span) and inside_numbers.isdisjoint(span) for span in spans)


def _without_full_stop(text: str) -> str:
    return text[:-1].rstrip() if len(text) > 1 and text.endswith((".", "。")) else text


def _stands_alone(text: str, start: int, end: int) -> bool:
    return not any(0 < edge < len(text) and _joins(text[edge - 1]) and _joins(text[edge]) for edge in (start, end))


def _joins(letter: str) -> bool:
    """Whether this character makes one word with a like neighbour."""
    return unicodedata.category(letter)[0] in "LNM" and not unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS)


def boxed(text: str) -> str | None:
    r"""What the last \boxed{} holds, or else what follows the last ####."""
    start = text.rfind("\\boxed")
    opening = re.compile(r"\\boxed\s*\{").match(text, start) if start >= 0 else None
    if opening is None:
        return text.rpartition("####")[2].strip().partition("\n")[0] if "####" in text else None
    depth = 1
    for brace in re.compile(r"\\.|[{}]").finditer(text, opening.end()):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[opening.end() : brace.start()]
    return None


def tagged(text: str, tag: str) -> str | None:
    """What the last closed <tag> holds."""
    before, closing, _ = text.rpartition(f"</{tag}>")
    _, opening, content = before.rpartition(f"<{tag}>")
    return content.strip() if opening and closing else None


def is_same(found: str, answer: str) -> bool:
    """For an answer that was taken out of a reply: the same words, or the same mathematics."""
    return latex.same(boxed(found) or found, boxed(answer) or answer)
