"""A reward function for Countdown: reach a target with arithmetic that uses each given number once.

    tokenglass --reward examples/countdown.py:countdown

It reads the columns `nums` and `target` of each problem's row. The reply is parsed, and never run.
"""

import ast
import operator
import re
from fractions import Fraction
from typing import Any

RIGHT = 1.0
WELL_FORMED = 0.1  # the given numbers, each once, with another result

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_SIGNS = str.maketrans("×÷−", "*/-")
_LONGEST = 200  # characters of an equation


def countdown(completions: list[Any], nums: list[list[int]], target: list[int], **_: Any) -> list[float]:
    """1 if the equation uses each number once and gives the target; 0.1 if it only uses the numbers"""
    texts = [completion if isinstance(completion, str) else completion[-1]["content"] for completion in completions]
    return [_grade(*problem) for problem in zip(texts, nums, target, strict=True)]


def _grade(text: str, numbers: list[int], target: int) -> float:
    try:
        tree = ast.parse(_equation(text), mode="eval").body
        value = _value(tree)
    except (SyntaxError, ValueError, ZeroDivisionError):  # it is no arithmetic
        return 0.0
    used = [_value(node) for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    if sorted(used) != sorted(map(int, numbers)):
        return 0.0
    return RIGHT if value == Fraction(str(target)) else WELL_FORMED


def _equation(text: str) -> str:
    """What the last <answer> holds, or else the last line, up to an equals sign."""
    _, tag, rest = text.rpartition("<answer>")
    answer = rest.partition("</answer>")[0] if tag else text.strip().rpartition("\n")[2]
    equation = answer.partition("=")[0].translate(_SIGNS).strip()
    return equation if len(equation) <= _LONGEST and re.fullmatch(r"[\d+\-*/() ]+", equation) else ""


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int(number)):
            return Fraction(number)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left), _value(right))
    raise ValueError("not arithmetic")
