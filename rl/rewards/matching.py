"""Ways to find an answer in a reply. Both are given as they were written."""

import re
import unicodedata
from collections import deque

from tokenglass.rl.rewards.numbers import as_number, has_value, normal, numbers_in, respelled

_LAYOUT = re.compile(r"\\(?:left|right|[bB]igg?[lr]?|q?quad|displaystyle)(?![a-zA-Z])|(?<!\\)\\[,;:! $]|[\s$~]")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def is_exact(reply: str, answer: str) -> bool:
    return _without_full_stop(normal(reply)) == _without_full_stop(normal(answer))


def ends_on_number(reply: str, answer: str) -> bool:
    last = deque(numbers_in(respelled(reply)), maxlen=1)
    value = as_number(answer)
    return bool(last) and value is not None and has_value(last[0], value)


def contains(reply: str, answer: str) -> bool:
    """A number is found by its value, unless its zeros in front make it a name, as in 007."""
    value = as_number(answer)
    if value is not None and not re.match(r"\s*0\d", answer):
        text = respelled(reply)
        return any(has_value(found, value) and _stands_alone(text, *found.span()) for found in numbers_in(text))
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


def is_boxed(reply: str, answer: str) -> bool:
    found = boxed(reply)
    if found is None:
        return False
    found = _without_layout(found)
    answer = _without_layout(boxed(answer) or answer)
    value = as_number(answer)
    return found == answer or (value is not None and as_number(found) == value)


def _without_layout(latex: str) -> str:
    latex = re.sub(r"\\(?:text|textbf|mathrm|mbox)\s*\{([^{}]*)\}", r"\1", latex)
    latex = re.sub(r"\\[dt]frac", r"\\frac", latex)
    return _without_full_stop(_LAYOUT.sub("", latex))
