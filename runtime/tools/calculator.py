"""The built-in tool. It parses arithmetic itself, and computes with exact fractions."""

import operator
import re
from collections import deque
from decimal import Context, Decimal
from fractions import Fraction

MOST_CHARACTERS = 200
MOST_DIGITS = 100  # above and below the line, of every number on the way
_MOST_DEPTH = 30
_SHOWN_DIGITS = 12  # of a result that is not whole
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")
_PIECE = re.compile(rf"{_NUMBER.pattern}|\*\*|\S")
_SPELLINGS = {"×": "*", "÷": "/", "−": "-", "**": "^"}
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "/": operator.truediv, "%": operator.mod}
_TOO_LONG = f"a number has more than {MOST_DIGITS} digits"


class BadArithmetic(ValueError):
    pass


def calculator(expression: str) -> str:
    """Works out arithmetic with + - * / and brackets.

    Args:
        expression: The arithmetic, such as 12 * (3 + 4)
    """
    try:
        value = evaluate(expression)
    except BadArithmetic as error:
        return f"Error: {error}"
    if value.denominator == 1:
        return str(value.numerator)
    return f"{Context(prec=_SHOWN_DIGITS).divide(Decimal(value.numerator), Decimal(value.denominator)):f}"


def evaluate(expression: str) -> Fraction:
    if len(expression) > MOST_CHARACTERS:
        raise BadArithmetic(f"more than {MOST_CHARACTERS} characters")
    pieces = deque(_SPELLINGS.get(piece, piece) for piece in _PIECE.findall(expression))
    try:
        value = _sum(pieces, 0)
    except ZeroDivisionError:
        raise BadArithmetic("division by zero") from None
    if pieces:
        raise BadArithmetic(f"unexpected {pieces[0]}")
    return value


def _sum(pieces: deque[str], depth: int) -> Fraction:
    value = _product(pieces, depth)
    while pieces and pieces[0] in _SUMS:
        operation = _SUMS[pieces.popleft()]
        value = _bounded(operation(value, _product(pieces, depth)))
    return value


def _product(pieces: deque[str], depth: int) -> Fraction:
    value = _factor(pieces, depth)
    while pieces and pieces[0] in _PRODUCTS:
        operation = _PRODUCTS[pieces.popleft()]
        value = _bounded(operation(value, _factor(pieces, depth)))
    return value


def _factor(pieces: deque[str], depth: int) -> Fraction:
    """A power binds more tightly than the sign before it, and from the right."""
    if depth > _MOST_DEPTH:
        raise BadArithmetic("nested too deeply")
    if not pieces:
        raise BadArithmetic("a number is missing")
    piece = pieces.popleft()
    if piece in _SUMS:
        return _SUMS[piece](Fraction(0), _factor(pieces, depth + 1))
    if piece == "(":
        value = _sum(pieces, depth + 1)
        if not pieces:
            raise BadArithmetic("a bracket is not closed")
        if (closing := pieces.popleft()) != ")":
            raise BadArithmetic(f"unexpected {closing}")
    elif _NUMBER.fullmatch(piece):
        value = _bounded(Fraction(piece))
    else:
        raise BadArithmetic(f"unexpected {piece}")
    if pieces and pieces[0] == "^":
        pieces.popleft()
        return _power(value, _factor(pieces, depth + 1))
    return value


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1:
        raise BadArithmetic("an exponent must be whole")
    least_bits = (max(abs(base.numerator), base.denominator).bit_length() - 1) * abs(exponent)
    if least_bits > 4 * MOST_DIGITS:  # known before it is computed
        raise BadArithmetic(_TOO_LONG)
    return _bounded(base**exponent.numerator)


def _bounded(value: Fraction) -> Fraction:
    if max(abs(value.numerator), value.denominator) >= 10**MOST_DIGITS:
        raise BadArithmetic(_TOO_LONG)
    return value
