"""How a policy does on some problems, from fresh samples. It changes nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenglass.rl.group import Group, Policy, Problem, Source
from tokenglass.rl.logs.run_file import EvaluatedProblem, Evaluation
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.marks import total_of
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.rewards.rules import RULES
from tokenglass.rl.rollouts import draw_groups
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, Task, relay
from tokenglass.runtime.generation.sampling import working_bytes
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network

_RESAMPLES = 2000
_ROWS_AT_ONCE = 64  # for an estimate of the passes


@dataclass(frozen=True)
class EvaluationPlan:
    problems: Sequence[Problem]
    samples: int
    max_new_tokens: int
    seed: int

    def workload(self, model: Model) -> Workload:
        rows = len(self.problems) * self.samples
        longest = max(len(problem.prompt) for problem in self.problems)
        passes = (self.max_new_tokens + 2) * math.ceil(rows / _ROWS_AT_ONCE)
        tokens = len(self.problems) * longest + rows * self.max_new_tokens
        if tools := self.problems[0].prompt.tools:  # each turn reads all before it
            longest += tools.usual_tokens
            passes *= tools.max_turns
            tokens = tools.max_turns * rows * (longest + self.max_new_tokens)
        return Workload(passes, tokens, working_bytes(model, longest + self.max_new_tokens, rows))

    def take(self, network: Network, policy: Policy) -> Task[list[Group]]:
        """With whatever adapter is active."""
        sources = [Source(problem, policy, self.seed) for problem in self.problems]
        drawing = draw_groups(network, sources, self.samples, self.max_new_tokens)
        return (yield from relay(drawing, lambda progress: Progress("Evaluating", progress.fraction)))


def interval(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """A 95% bootstrap interval of the mean."""
    drawn = np.random.default_rng(0).choice(np.asarray(values), (_RESAMPLES, len(values))).mean(axis=1)
    low, high = np.percentile(drawn, [2.5, 97.5])
    return float(low), float(high)


def pass_at(passed: int, samples: int) -> list[float]:
    """For k from 1: the chance that k of these samples hold one that passed.

    The unbiased estimate of Chen and others (2021), arXiv:2107.03374.
    """
    return [1 - math.comb(samples - passed, k) / math.comb(samples, k) for k in range(1, samples + 1)]


def passes_of(rewards: Sequence[float | None], reward: Sequence[Part]) -> list[float]:
    full = parts.full_reward(reward) - 1e-9
    return pass_at(sum(earned is not None and earned >= full for earned in rewards), len(rewards))


def mean_reward(rewards: Sequence[float | None]) -> float | None:
    known = [reward for reward in rewards if reward is not None]
    return sum(known) / len(known) if known else None


def marked(groups: Sequence[Group], reward: Sequence[Part], check: Sequence[Part] = (), step: int = 0) -> Evaluation:
    """Problems that cannot be scored are listed, but count for nothing."""
    rows = []
    checks = []
    for group in groups:
        assert group.source is not None
        problem = group.source.problem
        replies = group.replies(group.answer)
        checks.append(mean_reward(parts.totals(check, replies)))
        marks = parts.mark_each(reward, replies)
        rows.append(
            EvaluatedProblem(
                index=problem.index,
                prompt=problem.turns[-1].content,
                answer=problem.answer,
                replies=[reply.text for reply in replies],
                rewards=list(map(total_of, marks)),
                marks=marks,
                ended=[reply.ended for reply in replies],
            )
        )
    scored = {at: mean for at, row in enumerate(rows) if (mean := mean_reward(row.rewards)) is not None}
    means = list(scored.values()) or [0.0]
    low, high = interval(means)
    passes = [passes_of(rows[at].rewards, reward) for at in scored or [0]]
    tells_solved = parts.tells_solved(reward, (marks for row in rows for marks in row.marks))
    return Evaluation(
        step=step,
        reward=float(np.mean(means)),
        low=low,
        high=high,
        check=mean_reward(checks),
        pass_at=np.mean(passes, axis=0).tolist() if tells_solved else [],
        rows=rows,
        scored=len(scored),
        checked=sum(mean is not None for mean in checks),
    )


def require_scores(answers: Sequence[str], reward: Sequence[Part]) -> None:
    if not any(parts.can_score(answer, reward) for answer in answers):
        kind = "numbers" if any(RULES[part.rule].needs_a_number for part in reward) else "letters of choices"
        lack = f"answers that are {kind}" if any(answer.strip() for answer in answers) else "answers"
        raise Refusal(
            f"it needs {lack}, and these problems have none. Choose their answers, or another rule.", field="reward"
        )


@dataclass(frozen=True)
class EvaluateJob:
    model: str
    policy: Policy
    evaluation_plan: EvaluationPlan

    def workload(self, model: Model) -> Workload:
        return self.evaluation_plan.workload(model)

    def run(self, network: Network) -> Task[list[Group]]:
        with self.policy.adapter.active(network):
            return (yield from self.evaluation_plan.take(network, self.policy))
