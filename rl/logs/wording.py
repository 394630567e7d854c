"""Counts, figures and steps, as the sentences about a log write them."""

import re
from collections.abc import Sequence

import numpy as np

from tokenglass.rl.logs.trends import Estimate


def share(part: float, whole: float = 1) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < part < 0.01 * whole:
        return "under 1%"
    return "over 99%" if 0.99 * whole < part < whole else f"{part / whole:.0%}"


def several(whole: int, things: str) -> str:
    return f"{whole:,} {re.sub(r'ies$', 'y', things).removesuffix('s') if whole == 1 else things}"


def count(part: int, whole: int, things: str, verbs: tuple[str, str] | None = None) -> str:
    """`verbs` are for one and for several."""
    counted = f"{part:,} of {several(whole, things)} ({share(part, whole)})"
    return f"{counted} {verbs[int(part != 1)]}" if verbs else counted


def style_for(*changes: float) -> str:
    """A format with enough decimals to show the largest of them."""
    largest = max(map(abs, changes))
    return f",.{max(2, -int(np.floor(np.log10(largest)))) if largest else 2}f"


def figure(value: float) -> str:
    """Two digits of a small number, and all of a large one."""
    if abs(value) >= 1e9 or abs(value) < 1:
        return f"{value + 0.0:.2g}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def interval(gap: Estimate, style: str) -> str:
    """An end that decides the sign is never rounded to 0."""

    def end(value: float) -> str:
        return f"{value:+.1g}" if value and not float(f"{value:{style}}".replace(",", "")) else f"{value:+{style}}"

    return f"95% interval {end(gap.low)} to {end(gap.high)}"


def span(steps: np.ndarray) -> str:
    first = steps.min()
    last = steps.max()
    return f"step {first:,}" if first == last else f"steps {first:,} to {last:,}"


def listed(things: Sequence[str], joint: str = "and") -> str:
    *others, last = things
    return f"{', '.join(others)} {joint} {last}" if others else last


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
