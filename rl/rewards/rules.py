"""The rules that compare a reply with the expected answer."""

import re
import unicodedata
from decimal import Decimal

from rl.requests import RewardRule, Settings
from runtime.base.errors import Refusal

# A minus counts as a sign only where it does not join two things, as it does in "3-4".
_NUMBER = re.compile(r"(?:(?<![0-9a-z)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def reward(reply: str, answer: str, rule: RewardRule) -> float:
    reply, answer = _normal(reply), _normal(answer)
    if not reply or not answer:
        return 0.0
    if rule == "exact":
        return float(_without_full_stop(reply) == _without_full_stop(answer))
    if rule == "contains":
        return float(_contains(reply, answer))
    numbers = _NUMBER.findall(reply)
    return float(bool(numbers) and _value(numbers[-1]) == numeric_answer(answer))


def expected_answer(settings: Settings, default: str = "") -> str:
    answer = default if settings.answer is None else settings.answer
    if settings.reward_rule == "number" and answer.strip() and numeric_answer(answer) is None:
        raise Refusal("answer: the number rule needs an answer that is a number.")
    return answer


def numeric_answer(answer: str) -> Decimal | None:
    match = _NUMBER.fullmatch(_without_full_stop(_normal(answer)).removeprefix("+"))
    return _value(match[0]) if match else None


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("−", "-").strip()


def _without_full_stop(text: str) -> str:
    return text[:-1].rstrip() if len(text) > 1 and text.endswith((".", "。")) else text


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def _contains(reply: str, answer: str) -> bool:
    inside_numbers = {edge for match in _NUMBER.finditer(reply) for edge in range(match.start() + 1, match.end())}

    def is_boundary(edge: int) -> bool:
        joined = 0 < edge < len(reply) and _joins(reply[edge - 1]) and _joins(reply[edge])
        return not joined and edge not in inside_numbers

    starts = (match.start() for match in re.finditer(f"(?={re.escape(answer)})", reply))
    return any(is_boundary(start) and is_boundary(start + len(answer)) for start in starts)


def _joins(letter: str) -> bool:
    """Whether this character makes one word with a like neighbour."""
    return unicodedata.category(letter)[0] in "LNM" and not unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS)
