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
_LATEX_FRACTION = re.compile(r"(?:(\d{1,9}) ?)?\\[dt]?frac\s*(?:\{(-?\d{1,30})\}|(\d))\s*(?:\{(\d{1,30})\}|(\d))")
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
# Each unit's spellings, with the usual one first.
_SPELLINGS = """
    %,percent,pct °,deg,degree rad,radian mm,millimeter,millimetre cm,centimeter,centimetre m,meter,metre
    km,kilometer,kilometre in,inch,inches ft,foot,feet yd,yard mi,mile mg,milligram g,gram kg,kilogram lb,pound
    oz,ounce ml,milliliter,millilitre l,liter,litre s,sec,second min,minute h,hr,hour day week month year mph
    unit dollar,usd cent euro am pm
"""
_UNITS = {spelling: unit.partition(",")[0] for unit in _SPELLINGS.split() for spelling in unit.split(",")}
_POWERS = {"square": "^2", "sq": "^2", "cubic": "^3"}
# Words after a number that change it or take it back.
_NO_UNITS = re.compile(
    r"\b(?:hundred|thousand|[mb]illion|trillion|dozen|half|halve|third|quarter|(?:four|fif|six|seven|eigh|nin|ten)th|"
    r"squared|cubed|factorial|not|or|and|plus|minus|wrong|maybe|sin|cos|tan|log|abc|xyz)s?\b"
)
_MARK = re.compile(r"(?:(?P<percent>\\?%)|(?:\^ ?\{? ?\\circ ?\}?|°|\\degree)(?: ?[CF]\b)?)\Z")
_WORDS = re.compile(r"(?:(?<=\d)|(?<=[ }]))(?P<words>[a-zA-Z][a-zA-Z ./]*?) ?(?P<power>\^\{?[23]\}?)?\Z")
_LONGEST_QUANTITY = 120
_SYMBOL = re.compile(
    r"[√π∛]|sqrt|\\(?:frac|binom|pi|log|ln|sin|cos|tan)|\b(?:pi|log|ln|sin|cos|tan)\b|\d[xyzin]\b|\d\^"
)
_TERM = r"[a-z0-9\\{}()\[\]^+*/.√π∛-]*"
_LOOSE = re.compile(r" ?([+*/-]|\\cdot|\\times) ?|(?<=\d) (?=\\sqrt|\\pi|[√π])|(\\(?:sqrt|log|ln|sin|cos|tan)|√) ")
_AROUND = 40  # characters on each side of a number in which to look for the rest of its term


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


def split_unit(text: str) -> tuple[str, str]:
    """A quantity without its unit, and that unit in one spelling, or "". Words such as "apples" count as units."""
    if len(text) > _LONGEST_QUANTITY:
        return text, ""
    if mark := _MARK.search(text):
        return text[: mark.start()].strip(), "%" if mark["percent"] else "°"
    found = _WORDS.search(text)
    amount = text[: found.start()].strip() if found else ""
    if not found or not re.search(r"(?:\d|\}|\\pi)\Z", amount) or _NO_UNITS.search(found["words"].lower()):
        return text, ""
    words = re.split(r" per |[ /]+", found["words"].lower().replace(".", "").strip())
    known = [_UNITS.get(word) or _UNITS.get(word.removesuffix("s")) for word in words if word not in _POWERS]
    is_a_variable = len(found["words"]) == 1 and text[found.start() - 1] != " "  # 2m
    if is_a_variable or not (any(known) or (len(words[0]) > 2 and text[found.start() - 1] == " ")):
        return text, ""
    power = re.sub("[{}]", "", found["power"] or "") or _POWERS.get(words[0], "")
    return amount, ("/".join(filter(None, known)) or words[-1].removesuffix("s")) + power


def as_quantity(text: str) -> tuple[Fraction, str] | None:
    """The value and unit of a text that is one number, with at most a unit of measure beside it."""
    if (value := as_number(text)) is not None:
        return value, ""
    amount, unit = split_unit(" ".join(re.sub(r"\\(?:text|mathrm|mbox)\{([^{}]*)\}|\$", r" \1", text).split()))
    value = as_number(amount) if re.split(r"[/^]", unit)[0] in _UNITS else None
    return None if value is None else (value, unit)


def symbolic_term(match: re.Match[str]) -> str | None:
    r"""The term of which this number is only a piece, as 3 is of 7\sqrt{3}. None if the number stands for itself."""
    text = match.string
    marked = f"{text[max(match.start() - _AROUND, 0) : match.start()]}{match[0]}"
    before = _LOOSE.sub(r"\1\2", marked).replace("\\approx", " ")
    joined = _LOOSE.sub(r"\1\2", marked[-1] + text[match.end() : match.end() + _AROUND])
    left = re.match(_TERM, before[::-1])
    right = re.match(_TERM, joined[1:])
    assert left and right
    term = (left[0][::-1] + right[0]).rstrip(".")
    return term if _SYMBOL.search(re.sub(r"\^\{?\\circ", "", term.replace(match[0], "1"))) else None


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
