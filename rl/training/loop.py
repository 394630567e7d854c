"""The algorithm: sample a group, reward it, and step on its loss.

It departs from the GRPO paper in two ways. Only a LoRA is trained, so the reference is the same weights without it.
Each step has a seed of its own, so a run can stop after any step and go on as if it had not.
"""

from dataclasses import dataclass, replace

import numpy as np

from rl.critics import monte_carlo, value_head
from rl.group import Source
from rl.losses import k3
from rl.preview import batch_of
from rl.requests import AnySettings, PpoSettings, TrainRequest
from rl.rollouts import draw_group
from rl.scoring import Completions, score
from rl.training.learner import Learner, StepSummary
from runtime.base.limits import MAX_SEED
from runtime.base.tasks import Progress, Task
from runtime.models.network import Network


@dataclass(frozen=True)
class Plan:
    source: Source
    request: TrainRequest
    settings: AnySettings


def step_seed(seed: int, steps_done: int) -> int:
    return int(np.random.SeedSequence([seed, steps_done]).generate_state(1)[0]) & MAX_SEED


def train_step(network: Network, learner: Learner, plan: Plan) -> Task[StepSummary]:
    request, settings = plan.request, plan.settings
    source = replace(plan.source, seed=step_seed(plan.source.seed, len(learner.history)))

    # Sample from the current policy, and score the samples under it and under the reference.
    with learner.active():
        group = yield from draw_group(network, source, request.group_size, request.max_new_tokens, live=False)
        completions = Completions.of(source, [rollout.ids for rollout in group.rollouts])
        if request.critic_samples and isinstance(settings, PpoSettings):
            forks = monte_carlo.fork(network, source, completions.ids, request.critic_samples, request.max_new_tokens)
            group = replace(group, forks=(yield from forks))
        current = score(network, completions)
    reference = score(network, completions)

    # Reward them, and give PPO its values.
    group = replace(group, rollouts=value_head.annotate(group.rollouts, learner.value_head, current.features))
    batch = replace(batch_of(group, settings)[0], old_logp=current.logp, ref_logp=reference.logp)

    # Step on the loss, once for each epoch.
    epochs = []
    for _ in range(request.epochs):
        yield Progress("Updating")
        epochs.append(learner.step(completions, batch, settings))
    learner.fit_value_head(current.features, epochs[0], batch.mask)

    mask = batch.mask
    return StepSummary(
        step=len(learner.history) + 1,
        reward=batch.rewards.mean().item(),
        kl=k3(current.logp, reference.logp)[mask].mean().item(),
        entropy=current.entropy[mask].mean().item(),
        length=mask.sum().item() / len(mask),
        clip_fraction=float(np.mean([epoch.clipped[mask].double().mean().item() for epoch in epochs])),
        loss=epochs[-1].loss.item(),
        samples=tuple(zip((rollout.text for rollout in group.rollouts), batch.rewards.tolist(), strict=True)),
    )
