"""All that is said of a run: how its reward goes, what is wrong, and what was and was not checked."""

from dataclasses import dataclass
from typing import Literal

from tokenglass.rl.logs.digest import Weights
from tokenglass.rl.logs.findings import Finding, findings
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.serving.derived import derived


@dataclass(frozen=True)
class Verdict:
    trend: Literal["rising", "falling", "flat", "unclear"]
    headline: str  # a few words
    sentence: str  # with the change, its interval, and what was counted


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    findings: list[Finding]  # causes before what follows from them
    remarks: list[str]  # on what looks odd and is normal
    fine: list[str]  # what was checked, each as a few words
    unchecked: list[str]  # sentences, each with the setting that would log what is missing


@derived
def diagnosis(log: Log, weights: Weights = None) -> Diagnosis:
    return Diagnosis(Verdict("unclear", "", ""), findings(log, weights), [], [], [])
