"""What one part of a reward made of one reply, as it is kept and shown."""

from collections.abc import Sequence

from tokenglass.runtime.base.schema import Schema


class Mark(Schema):
    name: str
    weight: float
    score: float | None  # before its weight; None where the part cannot tell
    took: str | None = None  # for the answer: "" if it found none, and None if it looks for none


def total_of(marks: Sequence[Mark]) -> float | None:
    known = [mark.weight * mark.score for mark in marks if mark.score is not None]
    return sum(known) if known else None
