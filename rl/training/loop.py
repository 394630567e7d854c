"""The algorithm: sample a group for each prompt, reward the rollouts, and step on the loss of them all.

It departs from the GRPO paper in two ways. Only a LoRA is trained, so the reference is the same weights without it.
Each step has a seed of its own, so a run can stop after any step and go on as if it had not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from rl.critics import monte_carlo, value_head
from rl.group import Group, Policy, Problem, Source
from rl.logs.run_file import LoggedGroup, LoggedRollout, LoggedStep, LoggedTurn
from rl.losses import joined, k3
from rl.preview import batch_of
from rl.requests import AnySettings, GrpoSettings, TrainRequest, TrainSetRequest
from rl.rewards import parts
from rl.rewards.parts import Part
from rl.rollouts import draw_groups
from rl.scoring import Completions, score
from rl.training.learner import Learner
from runtime.adapters.training_state import StepSummary
from runtime.base.limits import MAX_SEED
from runtime.base.tasks import Progress, Task
from runtime.models.network import Network


@dataclass(frozen=True)
class Recipe:
    policy: Policy
    request: TrainRequest | TrainSetRequest
    settings: AnySettings
    check: Sequence[Part] = ()


def step_seed(seed: int, steps_done: int) -> int:
    return int(np.random.SeedSequence([seed, steps_done]).generate_state(1)[0]) & MAX_SEED


def train_step(
    network: Network, learner: Learner, recipe: Recipe, problems: Sequence[Problem]
) -> Task[tuple[StepSummary, LoggedStep]]:
    request, settings = recipe.request, recipe.settings
    is_grpo, seed = isinstance(settings, GrpoSettings), step_seed(request.seed, len(learner.history))
    sources = [Source(problem, recipe.policy, seed) for problem in problems]

    # 1. Sample from the current policy, and reward.
    with learner.active():
        groups = yield from draw_groups(network, sources, request.group_size, request.max_new_tokens)
    logged = [_logged(group, problem, recipe) for group, problem in zip(groups, problems, strict=True)]
    groups = [_rewarded(group, scores, settings.parts) for group, scores in zip(groups, logged, strict=True)]
    completions = Completions.of_groups(groups)

    # 2. Compare with the reference. PPO also needs a value before each token.
    yield Progress("Scoring")
    reference, before = score(network, completions).logp, None
    if not is_grpo:
        with learner.active():
            before = score(network, completions)
            groups = yield from _valued(network, groups, before.features, learner, request.critic_samples)
    batch = replace(joined([batch_of(group, settings)[0] for group in groups]), ref_logp=reference)
    if before is not None:
        batch = replace(batch, old_logp=before.logp)

    # 3. Step on the loss, once for each epoch.
    epochs = []
    for epoch in range(request.epochs):
        yield Progress("Updating")
        epochs.append(learner.step(completions, batch, settings, quick=is_grpo and epoch == 0))
    if before is not None:
        learner.fit_value_head(before.features, epochs[0], batch.scored_tokens)

    mask, rollouts = batch.mask, [rollout for group in groups for rollout in group.rollouts]
    summary = StepSummary(
        step=len(learner.history) + 1,
        reward=batch.rewards[batch.scored].mean().item(),
        kl=k3(batch.old_logp, reference)[mask].mean().item(),
        entropy=sum(rollout.entropy for rollout in rollouts) / mask.sum().item(),
        length=mask.sum().item() / len(mask),
        clip_fraction=float(np.mean([epoch.clipped[mask].double().mean().item() for epoch in epochs])),
        loss=epochs[-1].loss.item(),
        samples=tuple(zip((rollout.text for rollout in rollouts), batch.listed_rewards(), strict=True)),
    )
    return summary, LoggedStep(step=summary.step, kl=summary.kl, entropy=summary.entropy, groups=logged)


def _logged(group: Group, problem: Problem, recipe: Recipe) -> LoggedGroup:
    replies = group.replies(problem.answer)
    rewarded, checked = (parts.score_each(listed, replies) for listed in (recipe.settings.parts, recipe.check))
    rollouts = [
        LoggedRollout(
            text=rollout.text,
            reasoning=rollout.reasoning,
            token_ids=list(rollout.ids),
            ended=rollout.ended,
            parts=[scores[at] for scores in rewarded],
            checks=[scores[at] for scores in checked],
        )
        for at, rollout in enumerate(group.rollouts)
    ]
    prompt = [LoggedTurn(role=turn.role, content=turn.content) for turn in problem.turns]
    return LoggedGroup(prompt=prompt, answer=problem.answer, rollouts=rollouts)


def _rewarded(group: Group, logged: LoggedGroup, reward: Sequence[Part]) -> Group:
    pairs = zip(group.rollouts, logged.rollouts, strict=True)
    return replace(
        group, rollouts=tuple(replace(rollout, reward=parts.total(reward, row.parts)) for rollout, row in pairs)
    )


def _valued(network: Network, groups: list[Group], features: Tensor, learner: Learner, forks: int) -> Task[list[Group]]:
    valued = []
    for group, its_features in zip(groups, features.chunk(len(groups)), strict=True):
        group = replace(group, rollouts=value_head.annotate(group.rollouts, learner.value_head, its_features))
        if forks and group.source:
            ids = [rollout.ids for rollout in group.rollouts]
            group = replace(
                group, forks=(yield from monte_carlo.fork(network, group.source, ids, forks, group.max_new_tokens))
            )
        valued.append(group)
    return valued
