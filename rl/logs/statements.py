"""What is said of a run. A link to a large log carries these in place of its replies."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Trend = Literal["rising", "falling", "flat", "unclear"]


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    advice: str
    groups: np.ndarray  # that show it
    first_step: int | None = None
    last_step: int | None = None
    curves: tuple[str, ...] = ()  # that show it: keys of `metrics.KNOWN` or "part:NAME", the most telling first


@dataclass(frozen=True)
class Verdict:
    trend: Trend
    headline: str  # a few words
    sentence: str  # with the change, its interval, and what was counted


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    findings: list[Finding]  # causes before what follows from them
    remarks: list[str]  # on what looks odd and is normal
    fine: list[str]  # what was checked, each as a few words
    unchecked: list[str]  # sentences, each with the setting that would log what is missing
