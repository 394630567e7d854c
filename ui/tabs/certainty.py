"""What a sentence may say of numbers that are tied, or too small to tell from rounding."""

from collections.abc import Sequence

from tokenglass.runtime.causes.rounding import FLOAT32_ERROR
from tokenglass.ui.framework import blocks

LEAST_SHOWN = 0.005  # anything smaller is printed as 0.00, or as 0%
_NAMED = 3


def least(error: float) -> float:
    """The size from which a number is worth a claim."""
    return max(error, LEAST_SHOWN)


def level_with_first(ranking: Sequence[tuple[float, str]], error: float) -> list[str]:
    """The names of the others whose values cannot be told from the first one's."""
    return [name for value, name in ranking[1:] if abs(value - ranking[0][0]) <= error]


def some(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    if len(names) <= _NAMED + 1:
        return blocks.listed(names)
    return blocks.listed([*names[:_NAMED], f"{len(names) - _NAMED:,} more"])


def tie(ranking: Sequence[tuple[float, str]], error: float) -> str:
    """A sentence to follow one that names the first of a ranking, or nothing if that one stands alone."""
    level = level_with_first(ranking, error)
    return f" That cannot be told apart from {some(level)}." if level else ""


def rounding(error: float, unit: str = "logits") -> str:
    """A sentence for a result that was computed in half precision."""
    if error <= FLOAT32_ERROR:
        return ""
    return f" This model computes in half precision, so each number may be off by {error:.2g} {unit}."


def over_pairs(pairs: int) -> str:
    return f" These are means over {pairs} pairs; any token that is shown is the first pair's." if pairs > 1 else ""
