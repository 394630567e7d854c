"""One training step: collect rollouts, credit their tokens, and follow the gradient of the loss.

Only a LoRA is trained, so the reference is the same weights without it, or with an earlier one. Each step has a seed of
its own, so a run can stop after any step and go on as if it had not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tokenglass.rl.algorithms.base import Algorithm, Collected, Credit, RolloutSettings, Terms, Tokens
from tokenglass.rl.algorithms.grpo import k3
from tokenglass.rl.batch import RolloutBatch
from tokenglass.rl.group import Group, Problem
from tokenglass.rl.learner import NOT_FINITE, Diverged, Learner
from tokenglass.rl.logs.run_file import LoggedGroup, LoggedRollout, LoggedStep, LoggedTurn
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.scoring import Gradient
from tokenglass.rl.training.examples import example
from tokenglass.runtime.adapters.lineage import prompt_key
from tokenglass.runtime.adapters.training_state import StepSummary
from tokenglass.runtime.base.limits import MAX_SEED
from tokenglass.runtime.base.tasks import Progress, Task


@dataclass(frozen=True)
class Recipe:
    algorithm: Algorithm[Any]
    sampling: RolloutSettings
    epochs: int = 1
    check: Sequence[Part] = ()  # rewards that are watched, and not trained on


def train_step(learner: Learner, recipe: Recipe, problems: Sequence[Problem]) -> Task[LoggedStep]:
    """Afterwards the learner's `history` ends with this step's summary."""
    algorithm = recipe.algorithm
    sampling = replace(recipe.sampling, seed=step_seed(recipe.sampling.seed, len(learner.history)))
    collected = yield from algorithm.collect(learner, problems, sampling)
    by_rewards = algorithm.learns_from == "rewards"
    groups = [_logged(*each, recipe) for each in zip(collected.groups, problems, strict=True)] if by_rewards else []
    credit = algorithm.credit(collected.batch)
    epochs = []
    for _ in range(recipe.epochs):
        yield Progress("Updating")
        collected, terms = update(learner, algorithm, collected, credit)
        epochs.append(terms)
    algorithm.after_step(learner, collected, credit)

    summary = _summary(len(learner.history) + 1, collected, epochs, algorithm.learns_from)
    learner.history += (summary,)
    learner.lineage = learner.lineage.after_a_step(map(_key, problems))
    batch = collected.batch
    return LoggedStep(
        step=summary.step,
        kl=summary.kl,
        entropy=summary.entropy,
        groups=groups,
        measures=({} if by_rewards else {"loss": summary.loss}) | algorithm.measures(batch),
        example=example(collected, batch.old_logp, algorithm.pushes(batch.old_logp, batch)[1], algorithm.learns_from),
    )


@torch.enable_grad()
def update(
    learner: Learner, algorithm: Algorithm[Any], collected: Collected, credit: Credit
) -> tuple[Collected, Terms]:
    """One optimiser step. Returns what was collected, ready for another epoch, and the terms before the step."""
    batch = collected.batch
    gradient = Gradient(learner.network, learner.weights)
    all_logp = batch.old_logp.clone()
    teacher_kl = None if collected.completions.teacher is None else torch.zeros_like(all_logp)
    with learner.active():
        for rows, scores in gradient.passes(collected.completions, _rows_to_read(algorithm, collected, credit)):
            tokens = replace(Tokens.of(scores.logp, batch, credit, rows), teacher_kl=scores.teacher_kl)
            if collected.is_from_the_sampler:  # this policy has just sampled them, so every ratio is exactly 1
                tokens = replace(tokens, old_logp=tokens.logp.detach())
            loss = (credit.weight[rows] * algorithm.token_loss(tokens).loss).sum()
            gradient.backward(loss)
            all_logp[rows] = scores.logp.detach()
            if teacher_kl is not None and scores.teacher_kl is not None:
                teacher_kl[rows] = scores.teacher_kl.detach()

    batch = replace(batch, teacher_kl=teacher_kl)
    if collected.is_from_the_sampler:
        batch = replace(batch, old_logp=all_logp)
    terms = algorithm.terms(all_logp, batch, credit)
    learner.clip(gradient.total)
    if not terms.loss.isfinite():
        raise Diverged(NOT_FINITE)
    if _has_signal(algorithm, batch, credit):
        learner.step()
    return replace(collected, batch=batch, is_from_the_sampler=False), terms


def _rows_to_read(algorithm: Algorithm[Any], collected: Collected, credit: Credit) -> set[int] | None:
    """Without a KL penalty, a fresh rollout with no advantage has no gradient. None is all."""
    if algorithm.settings.kl_weight or not collected.is_from_the_sampler:
        return None
    return set(credit.advantage.any(dim=1).nonzero()[:, 0].tolist())


def _has_signal(algorithm: Algorithm[Any], batch: RolloutBatch, credit: Credit) -> bool:
    """Without any there is only rounding noise, which Adam would scale up to a full step."""
    has_drifted = bool(algorithm.settings.kl_weight) and bool((batch.old_logp != batch.ref_logp).any())
    return has_drifted or bool(credit.advantage.any())


def step_seed(seed: int, steps_done: int) -> int:
    return int(np.random.SeedSequence([seed, steps_done]).generate_state(1)[0]) & MAX_SEED


def _key(problem: Problem) -> str:
    return prompt_key(turn.content for turn in problem.turns if turn.role != "system")


def _summary(step: int, collected: Collected, epochs: Sequence[Terms], learns_from: str) -> StepSummary:
    batch = collected.batch
    trained = batch.loss_mask
    rollouts = [rollout for group in collected.groups for rollout in group.rollouts]
    is_sampled = learns_from in ("rewards", "teacher")
    return StepSummary(
        step=step,
        reward=batch.rewards[batch.scored].mean().item() if batch.scored.any() else None,
        kl=k3(batch.old_logp, batch.ref_logp)[trained].mean().item() if learns_from == "rewards" else None,
        entropy=sum(rollout.entropy for rollout in rollouts) / trained.sum().item() if is_sampled else None,
        length=trained.sum().item() / len(rollouts),
        clip_fraction=float(np.mean([epoch.clipped[trained].double().mean().nan_to_num().item() for epoch in epochs])),
        loss=epochs[-1].loss.item(),
        samples=tuple(zip((rollout.text for rollout in rollouts), batch.listed_rewards(), strict=True)),
    )


def _logged(group: Group, problem: Problem, recipe: Recipe) -> LoggedGroup:
    checked = parts.score_each(recipe.check, group.replies(problem.answer))
    rollouts = [
        LoggedRollout(
            text=rollout.text,
            reasoning=rollout.reasoning,
            token_ids=list(rollout.ids),
            ended=rollout.ended,
            parts=list(rollout.part_scores),
            checks=[scores[at] for scores in checked],
            messages=list(rollout.messages),
            masked=[place for place, is_own in enumerate(rollout.covered) if not is_own],
        )
        for at, rollout in enumerate(group.rollouts)
    ]
    prompt = [LoggedTurn(role=turn.role, content=turn.content) for turn in problem.turns]
    return LoggedGroup(prompt=prompt, answer=problem.answer, rollouts=rollouts)
