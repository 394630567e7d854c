"""Whether two mathematical answers are the same. Nothing is run: expressions are parsed here, within limits."""

import cmath
import math
import re
from collections.abc import Callable
from fractions import Fraction

from tokenglass.rl.rewards.numbers import as_number, split_unit

Value = Fraction | complex  # exact for as long as it can be

_LONGEST = 300  # characters; longer answers are compared as text
_MOST_ENTRIES = 24
_MOST_BITS = 20_000
_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "×": "*", "·": "*", "÷": "/", "−": "-", "²": "^2", "³": "^3", "±": r"\pm "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∪": r"\cup ", "∈": r"\in "}
)
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf)|mbox|operatorname) ?\{([^{}]*)\}", r" \1 "),
        (r"(?<=\d)(?:\{,\}|,\\! ?|\\,)(?=\d{3})", ""),
        (r"\\(?:left|right|[bB]igg?[lr]?|q?quad|displaystyle)(?![a-zA-Z])|(?<!\\)\\[,;:! $()\[\]]|[$~]", " "),
        (r"(?<=\d) (\d{1,9})/(\d{1,9})", r"\\frac{\1}{\2}"),
        (r"\\[dt](frac|binom)", r"\\\1"),
        (r"\\(?:cdot|times)(?![a-z])", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\\([lgn]e)q(?:slant)?", r"\\\1"),
        (r"(?<![\\a-zA-Z])(sqrt|pi)(?![a-zA-Z])", r"\\\1"),
        (r"√ ?([\d.]{1,30})", r"\\sqrt{\1}"),
        (r"√", r"\\sqrt"),
        (r"\+ ?\\infty", r"\\infty"),
        (r"\{bmatrix\}", "{pmatrix}"),
        (r",? (?:and|or) ", ","),
    )
]
_TOKEN = re.compile(r"\\[a-zA-Z]+|\\.|\d+\.?\d*|\.\d+|\S")
_FUNCTIONS: dict[str, Callable[[complex], complex]] = {
    r"\sin": cmath.sin,
    r"\cos": cmath.cos,
    r"\tan": cmath.tan,
    r"\cot": lambda angle: 1 / cmath.tan(angle),
    r"\sec": lambda angle: 1 / cmath.cos(angle),
    r"\csc": lambda angle: 1 / cmath.sin(angle),
    r"\ln": cmath.log,
    r"\exp": cmath.exp,
}
_CONSTANTS = {r"\pi": complex(math.pi), "e": complex(math.e), "i": 1j}
_GREEK = {rf"\{name}" for name in ("alpha", "beta", "gamma", "theta", "lambda", "mu", "phi", "omega")}
_CLOSING = {"(": ")", "{": "}", "[": "]"}


def same(found: str, answer: str) -> bool:
    """A unit may be left out on either side, but two units must agree."""
    found = _respelled(found)
    answer = _respelled(answer)
    if _bare(found) == _bare(answer):
        return bool(found)
    return max(len(found), len(answer)) <= _LONGEST and _same(found, answer)


def _respelled(text: str) -> str:
    text = " ".join(text.translate(_SYMBOLS).split())
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    text = " ".join(text.split()).strip("* ")
    return text[:-1].rstrip() if len(text) > 1 and text.endswith((".", "。")) else text


def _bare(text: str) -> str:
    """Letter case tells variables apart, but not words."""
    text = re.sub(r"([\^_])\{(\w)\}", r"\1\2", re.sub(r"(?<!\d) | (?!\d)", "", text))
    return text.casefold() if len(text) > 1 and text.isalpha() else text


def _same(found: str, answer: str) -> bool:
    if _bare(found) == _bare(answer):
        return True
    (found_kind, found_entries), (kind, entries) = map(_entries, (found, answer))
    if max(len(found_entries), len(entries)) > 1:
        if found_kind == "=" and kind != "=":
            return _is_a_name(found_entries) and _same(found_entries[-1], answer)
        if kind == "=" and found_kind != "=":
            return _is_a_name(entries) and _same(found, entries[-1])
        return found_kind == kind and _same_entries(kind, found_entries, entries)
    return _same_quantity(found_entries[0], entries[0])


def _is_a_name(sides: list[str]) -> bool:
    """Whether an equation only names its value, as x = 5 and f(x) = 2x do."""
    return re.fullmatch(r"(\\angle)?\\?[a-zA-Z]+(_\w|_\{[^{}]*\})?(\([a-z,]+\))?", _bare(sides[0])) is not None


def _entries(text: str) -> tuple[str, list[str]]:
    """How an answer is put together, and of what. Kinds that begin with "any" have no order."""
    if split_unit(text)[0].count(",") and as_number(split_unit(text)[0]) is not None:  # 1,000
        return "", [text]
    for kind, separators in (("any", (",", ";")), ("=", ("=", r"\in")), ("any union", (r"\cup",))):
        if len(entries := _split(text, separators)) > 1:
            return kind, entries
    if matrix := re.fullmatch(r"\\begin\{pmatrix\}(.*)\\end\{pmatrix\}", text):
        rows = matrix[1].strip().removesuffix("\\\\").split("\\\\")
        return f"{len(rows)} rows", [cell.strip() for row in rows for cell in row.split("&")]
    if text.startswith(r"\{") and text.endswith(r"\}"):
        return "any", _split(text[2:-2], (",",))
    if text.startswith(("(", "[")) and text.endswith((")", "]")) and len(inner := _split(text[1:-1], (",",))) > 1:
        return text[0] + text[-1], inner
    if text.count(r"\pm") == 1:
        return "any", [text.replace(r"\pm", sign) for sign in "+-"]
    return "", [text]


def _split(text: str, separators: tuple[str, ...]) -> list[str]:
    """Outside any brackets."""
    entries = []
    depth = 0
    start = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("(", "[", "{", r"\{")) - (token[0] in (")", "]", "}", r"\}"))
        if depth == 0 and token[0] in separators:
            entries.append(text[start : token.start()].strip())
            start = token.end()
    return [*entries, text[start:].strip()]


def _same_entries(kind: str, found: list[str], wanted: list[str]) -> bool:
    if len(found) != len(wanted) or len(found) > _MOST_ENTRIES:
        return False
    if kind == "=" and all(map(_same, reversed(found), wanted)):
        return True
    if not kind.startswith("any"):
        return all(map(_same, found, wanted))
    left = list(wanted)
    for entry in found:
        match = next((other for other in left if _same(entry, other)), None)
        if match is None:
            return False
        left.remove(match)
    return True


def _same_quantity(found: str, answer: str) -> bool:
    (found, found_unit), (answer, unit) = map(split_unit, (found, answer))
    if found_unit and unit and found_unit != unit:
        return False
    if _bare(found) == _bare(answer):
        return bool(found)
    scales = [Fraction(1)]
    if found_unit != unit and "%" in (found_unit, unit):  # 35% is also 0.35
        scales.append(Fraction(100) ** (1 if unit else -1))
    try:
        pairs = [(_value(found, point), _value(answer, point)) for point in range(3)]
        return any(all(_close(ours * scale, theirs) for ours, theirs in pairs) for scale in scales)
    except (ValueError, ArithmeticError, RecursionError):  # one of them is no expression, or has no value
        return False


def _close(first: Value, second: Value) -> bool:
    if isinstance(first, Fraction) and isinstance(second, Fraction):
        return first == second
    return cmath.isfinite(first) and cmath.isclose(first, second, rel_tol=1e-12)


def _value(text: str, point: int) -> Value:
    """Two expressions in variables count as equal if they are so at a few points."""
    if re.fullmatch(r"[a-zA-Z ]{2,}", text) or re.search(r"(?<![\\a-zA-Z])[a-zA-Z]{4}", text):
        raise ValueError("these are words")
    number = None if re.search(r"[_a-df-zA-Z]", text.replace(r"\frac", "")) else as_number(_bare(text))
    if number is not None:
        return number
    return _Expression(text, point).whole()


class _Expression:
    def __init__(self, text: str, point: int) -> None:
        self._tokens = _TOKEN.findall(text)[::-1]  # the next one last
        self._point = point

    def whole(self) -> Value:
        value = self._sum()
        if self._tokens:
            raise ValueError("something is left over")
        return value

    def _next(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _take(self, *tokens: str) -> str:
        return self._tokens.pop() if self._next() in tokens else ""

    def _sum(self) -> Value:
        value = self._product()
        while self._next() in ("+", "-"):
            value += self._product()
        return value

    def _product(self) -> Value:
        value = self._signed()
        while self._next() not in ("", "+", "-", *_CLOSING.values()):
            if self._next()[0].isdigit():
                raise ValueError("a number without an operator")
            value = value / self._signed() if self._take("*", "/") == "/" else value * self._signed()
        return value

    def _signed(self) -> Value:
        if sign := self._take("+", "-"):
            return -self._signed() if sign == "-" else self._signed()
        value = self._atom()
        if self._take("!"):
            if self._next() == "!":
                raise ValueError("a double factorial")
            value = Fraction(math.factorial(_count(value)))
        return _power(value, self._atom()) if self._take("^") else value

    def _argument(self) -> Value:
        r"""Without braces it is one digit, as in \frac12."""
        if len(digits := self._next()) > 1 and digits.isdigit():
            self._tokens[-1:] = [digits[1:], digits[0]]
        return self._atom()

    def _atom(self) -> Value:
        token = self._tokens.pop() if self._tokens else ""
        if token in _CLOSING:
            value = self._sum()
            if not self._take(_CLOSING[token]):
                raise ValueError("a bracket is left open")
            return value
        if token == r"\frac":
            return self._argument() / self._argument()
        if token == r"\binom":
            return Fraction(math.comb(_count(self._argument()), _count(self._argument())))
        if token == r"\sqrt":
            degree = self._atom() if self._next() == "[" else Fraction(2)
            return _power(self._argument(), 1 / degree)
        if token in _FUNCTIONS:
            return _FUNCTIONS[token](complex(self._atom() if self._next() in _CLOSING else self._product()))
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if token.isalpha() or token in _GREEK:
            seed = sum(map(ord, token))
            size = Fraction(seed**2 % 251 + 31 * self._point + 7, 97 + seed % 13)
            return -size if self._point == 2 else size
        return Fraction(token)


def _count(value: Value) -> int:
    if not isinstance(value, Fraction) or value.denominator != 1 or not 0 <= value <= 1000:
        raise ValueError("not a small whole number")
    return value.numerator


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        if exponent.denominator == 1:
            if max(base.numerator.bit_length(), base.denominator.bit_length()) * abs(exponent) > _MOST_BITS:
                raise OverflowError("too large a power")
            return base**exponent.numerator
        if base < 0 and exponent.denominator % 2:  # an odd root is real
            return (-1) ** (exponent.numerator % 2) * complex(-base) ** complex(exponent)
    return complex(base) ** complex(exponent)
