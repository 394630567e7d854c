"""All that is said of a run: how its reward goes, what is wrong, and what was and was not checked."""

from collections.abc import Iterator, Mapping

import numpy as np

from tokenglass.rl.logs.digest import Weights
from tokenglass.rl.logs.findings import CHECKS, Examination, examination
from tokenglass.rl.logs.findings.case import Case, Lack
from tokenglass.rl.logs.findings.rewards import fitted_weights, written_weights
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.settings import SettingNames
from tokenglass.rl.logs.statements import Diagnosis
from tokenglass.rl.logs.tools import tool_counts
from tokenglass.rl.logs.verdict import verdict
from tokenglass.rl.logs.wording import count, figure, listed
from tokenglass.runtime.serving.derived import derived

_NEAR_ZERO = 0.05  # for a loss


@derived
def diagnosis(log: Log, weights: Weights = None) -> Diagnosis:
    if log.carried and weights is None:
        return log.carried
    case = Case(log, weights)
    examined = examination(log, weights)
    return Diagnosis(
        verdict=verdict(case, examined.found.get("reward_fell")),
        findings=examined.findings,
        remarks=list(_remarks(case, examined)),
        fine=[CHECKS[kind].fine for kind in examined.passed],
        unchecked=list(_unchecked(examined.lacks, case.names)),
    )


def _remarks(case: Case, examined: Examination) -> Iterator[str]:
    loss = case.curves.get("loss")
    has_signal = len(case.reward.steps) and "no_signal" not in examined.found
    if loss and has_signal and (size := np.median(np.abs(loss.values))) < _NEAR_ZERO:
        yield (
            f"The loss is near 0, with a median size of {figure(size)}. That is normal for GRPO: a group's advantages "
            "sum to 0, so the loss does too, while its gradient does not. Judge the run by its reward."
        )
    clipped = case.curves.get("clipped")
    if clipped and not clipped.values.any():
        yield "Nothing is ever clipped. That is normal when each batch gets one update, since the ratio is then 1."
    if examined.lacks.get("advantage_mismatch") is Lack.WEIGHTS:
        yield (
            f"The logged advantages fit the weights {written_weights(fitted_weights(case))}, and not those that are "
            "set here. Enter them to see the rewards as the trainer did."
        )
    if "tool_errors" in examined.passed and case.has_texts:
        tools = tool_counts(case.log).tools.values()
        if errors := sum(tool.errors for tool in tools):
            counted = count(errors, sum(tool.results for tool in tools), "tool results", ("is an error", "are errors"))
            yield f"{counted}. This log does not show that any one tool's errors go with a lower reward."


def _unchecked(lacks: Mapping[str, Lack], names: SettingNames) -> Iterator[str]:
    reasons = {
        Lack.REWARD: ("no reward", ""),
        Lack.STEPS: ("too few steps", ""),
        Lack.REPLIES: ("no replies", names.log_replies),
        Lack.ANSWERS: ("no expected answers", names.log_answers or "add a column named answer"),
        Lack.ADVANTAGES: ("no advantages", ""),
        Lack.FORMULA: ("advantages that favour the better replies by a formula not known here", ""),
        Lack.PARTS: ("no parts of the reward", ""),
        Lack.LENGTH: ("no lengths", names.log_replies),
        Lack.KL: ("no KL", names.log_kl),
        Lack.ENTROPY: ("no entropy", names.log_entropy),
        Lack.EVALUATION: ("too few evaluations, and no check", names.log_evaluation),
        Lack.SAMPLER: ("no importance weights", names.log_sampler),
    }
    for lack, (reason, setting) in reasons.items():
        if faults := [CHECKS[kind].fault for kind, its in lacks.items() if its is lack]:
            remedy = f" To get that, {setting}." if setting else ""
            yield f"The log has {reason}, so it was not checked for {listed(faults, 'or')}.{remedy}"
