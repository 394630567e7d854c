"""Reads numbers as people and models write them: 1,000, -$8, 2/5, 1½, 3², 1e5 and LaTeX's forms of those."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

_RAISED = "[⁰¹²³⁴-⁹⁻]"
_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+"
# A minus counts as a sign only where it does not join two things, as it does in "3-4".
_NUMBER = re.compile(
    rf"(?P<sign>(?<![0-9a-z)])-)?(?P<digits>{_DIGITS})"
    rf"(?:/(?P<divisor>{_DIGITS})|\^\{{?(?P<power>-?\d{{1,2}})(?!\d)\}}?|e(?P<exponent>[+-]?\d{{1,3}})(?!\w))?"
)
_LATEX_FRACTION = re.compile(r"(\d{0,9})\\[dt]?frac\s*(?:\{(-?\d{1,30})\}|(\d))\s*(?:\{(\d{1,30})\}|(\d))")
# Each with the marks of which a text must have one for it to apply.
_RESPELLINGS = [
    (marks, re.compile(pattern), replacement)
    for marks, pattern, replacement in (
        ("{\\", r"\{,\}|,\\!|(?<=\d)\\,(?=\d{3})", ","),
        ("-", r"-\\?[$€£¥]", "-"),
        ("^", r"(?<=\d) ?(?:×|\\times|\\cdot|\*) ?10\^\{?(-?\d{1,3})\}?", r"e\1"),
        ("^_", r"(?<!\d)[\^_]\{?-?\d+\}?", " "),  # a unit's power, or an index
    )
]
_DATE = re.compile(r"(?<!\d)\d+(?:/\d+){2,}")
_MOST_DIGITS_TO_RAISE = 30


def normal(text: str) -> str:
    """NFKC and case folding, but without running 3² together into 32, or 1½ into 11/2."""
    if text.isascii():
        return text.lower().strip()
    text = re.sub(rf"(?<=\d){_RAISED}+", lambda raised: f"^{{{raised[0]}}}", text)
    text = re.sub(r"(\d{0,9})([¼-¾⅐-⅞])", lambda mixed: _as_one_fraction(mixed[1], *_parts(mixed[2])), text)
    return unicodedata.normalize("NFKC", text).casefold().replace("−", "-").replace("⁄", "/").strip()


def respelled(text: str) -> str:
    """The text with every number in the one spelling that `numbers_in` reads."""
    text = normal(text if text.isascii() else re.sub(rf"(?<![\d⁰¹²³⁴-⁹⁻]){_RAISED}+|[₀-₉]+", " ", text))
    if "frac" in text:
        text = _LATEX_FRACTION.sub(
            lambda found: _as_one_fraction(found[1], found[2] or found[3], found[4] or found[5]), text
        )
    for marks, pattern, replacement in _RESPELLINGS:
        if any(mark in text for mark in marks):
            text = pattern.sub(replacement, text)
    return _DATE.sub(lambda date: date[0].replace("/", " "), text) if "/" in text else text


def numbers_in(respelled_text: str) -> Iterator[re.Match[str]]:
    return _NUMBER.finditer(respelled_text)


def as_number(text: str) -> Fraction | None:
    """The value of a text that is one number, with at most a currency sign, a plus or a full stop beside it."""
    match = _NUMBER.fullmatch(respelled(text).removesuffix(".").strip("\\$€£¥+ "))
    return value_of(match) if match else None


def _parts(vulgar_fraction: str) -> list[str]:
    return unicodedata.normalize("NFKC", vulgar_fraction).split("⁄")


def _as_one_fraction(whole: str, numerator: str, denominator: str) -> str:
    return f"{int(whole or 0) * int(denominator) + int(numerator)}/{denominator}"


def has_value(match: re.Match[str], value: Fraction) -> bool:
    """Most numbers are short and whole, and those need no arithmetic."""
    written = match[0]
    if len(written) < _MOST_DIGITS_TO_RAISE and written.isdecimal():
        return int(written) == value.numerator and value.denominator == 1
    return value_of(match) == value


def value_of(match: re.Match[str]) -> Fraction | None:
    """None for a division by zero, or a power too large to compute."""
    value, divisor = (Fraction(Decimal((match[name] or "1").replace(",", ""))) for name in ("digits", "divisor"))
    power = int(match["power"] or 1)
    if not divisor or (power != 1 and (not value or len(match["digits"]) > _MOST_DIGITS_TO_RAISE)):
        return None
    value = value**power / divisor * Fraction(10) ** int(match["exponent"] or 0)
    return -value if match["sign"] else value
