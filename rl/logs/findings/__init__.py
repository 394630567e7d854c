"""What is wrong with a run, in sentences that are computed from its log. A healthy run has no finding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tokenglass.rl.logs.digest import Weights
from tokenglass.rl.logs.findings import replies, rewards, signal, stability, variety
from tokenglass.rl.logs.findings.case import Answers, Case, Fault, Lack
from tokenglass.rl.logs.findings.folding import folded
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.statements import Finding
from tokenglass.runtime.serving.derived import derived

__all__ = ["CHECKS", "Examination", "Finding", "examination", "findings"]


class Check(NamedTuple):
    run: Callable[[Case], Answers]
    fault: str  # what it looks for
    fine: str  # what holds if it finds nothing


# By the kind that each finds. Causes come before what follows from them.
CHECKS = {
    "not_finite": Check(stability.not_finite, "NaN", "no NaN or infinity"),
    "sampler_mismatch": Check(
        stability.sampler_mismatch, "a sampler that differs from the model", "the sampler matches the model"
    ),
    "no_groups": Check(signal.no_groups, "prompts with one rollout", "prompts have several rollouts"),
    "inverted_reward": Check(rewards.inverted_reward, "a reversed grader", "right answers do not score less"),
    "advantage_mismatch": Check(
        rewards.advantage_mismatch, "advantages that do not follow the rewards", "advantages follow the rewards"
    ),
    "tool_errors": Check(replies.tool_errors, "tool errors", "no tool's errors clearly go with failure"),
    "reward_hacking": Check(rewards.reward_hacking, "reward hacking", "no sign of reward hacking"),
    "collapse": Check(variety.collapse, "replies that loop or are all alike", "replies neither loop nor are all alike"),
    "empty_replies": Check(replies.empty_replies, "empty replies", "few or no empty replies"),
    "truncated": Check(replies.truncated, "replies that are cut off", "few or no replies cut off"),
    "small_batch": Check(signal.small_batch, "too few prompts in a step", "the batch is not too small"),
    "no_signal": Check(signal.no_signal, "groups with equal rewards", "most groups give a signal"),
    "constant_part": Check(signal.constant_part, "a part that never varies", "every part of the reward varies"),
    "length_bias": Check(rewards.length_bias, "a bias for length", "the reward does not follow length"),
    "kl_spike": Check(stability.kl_spike, "a jump in KL or the gradient norm", "no sudden jump in the updates"),
    "entropy_collapse": Check(variety.entropy_collapse, "a collapse of entropy", "no collapse of entropy"),
    "reward_fell": Check(stability.reward_fell, "a fall of the reward", "no large fall of the reward"),
    "not_moving": Check(stability.not_moving, "a model that does not change", "the model is not standing still"),
}


@dataclass(frozen=True)
class Examination:
    found: dict[str, Fault]  # by kind, before any is folded into its cause
    findings: list[Finding]
    passed: list[str]  # kinds
    lacks: dict[str, Lack]  # by the kind that could not be checked


@derived
def examination(log: Log, weights: Weights = None) -> Examination:
    case = Case(log, weights)
    answers = {kind: next(check.run(case), None) for kind, check in CHECKS.items()}
    found = {kind: answer for kind, answer in answers.items() if isinstance(answer, Fault)}
    return Examination(
        found=found,
        findings=folded(case, list(found.values())),
        passed=[kind for kind, answer in answers.items() if answer is None],
        lacks={kind: answer for kind, answer in answers.items() if isinstance(answer, Lack)},
    )


def findings(log: Log, weights: Weights = None) -> list[Finding]:
    return (log.carried if log.carried and weights is None else examination(log, weights)).findings
