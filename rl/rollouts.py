"""Makes groups on a model: by sampling, or by scoring completions that a visitor brings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenglass.rl.critics import monte_carlo, value_head
from tokenglass.rl.group import Group, Rollout, Source
from tokenglass.rl.scoring import Completions, score
from tokenglass.runtime.base.tasks import Pace, Progress, Task
from tokenglass.runtime.generation.episodes import Row, play
from tokenglass.runtime.generation.prompts import Prepared
from tokenglass.runtime.generation.sampling import working_bytes
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling


def make_rollout(
    model: Model, prompt: Prepared, ids: Sequence[int], logp: np.ndarray, *, final: bool = True
) -> Rollout:
    tokens = model.vocabulary.spell(ids, "predicted", after=prompt.encoded.ids, final=final)
    reading = prompt.reader.read(tokens, final=final)
    return Rollout(
        tokens=tuple(tokens),
        text=reading.text,
        logp=logp,
        old_logp=logp,
        ref_logp=logp,
        ended=ids[-1] in model.end_ids and not reading.waits_for_a_tool,
        reasoning=reading.reasoning,
        trained=None if reading.trained is None else np.array(reading.trained),
        messages=reading.messages,
    )


def draw_groups(
    network: Network, sources: Sequence[Source], size: int, max_new_tokens: int, *, live: bool = False
) -> Task[list[Group]]:
    """A group for each source, in one padded batch. They share the first one's temperature and seed.

    There is no filter, whatever the model's generation config says. `live` reports the first group as it grows.
    Tokens that the model did not write have a log-probability of 0.
    """
    temperature = sources[0].policy.temperature
    rows = [Row(source.problem.prompt, at) for at, source in enumerate(sources) for _ in range(size)]
    sampling = Sampling(temperature=temperature, seed=sources[0].seed)
    pace = Pace(0.15)

    def measure(logits: Tensor, lines: Tensor, tokens: Tensor) -> Tensor:
        logp = (logits / temperature if temperature else logits).log_softmax(dim=-1)
        return torch.stack([logp[lines, tokens], -torch.linalg.vecdot(logp.exp(), logp)[lines]], dim=1)

    def group(at: int, final: bool) -> Group:
        rollouts = []
        for row in [row for row in rows[at * size : (at + 1) * size] if row.ids]:
            logp, entropies = np.array([row.measures.get(place, [0, 0]) for place in range(len(row.ids))]).T.copy()
            rollout = make_rollout(network.model, row.prompt, row.ids, logp, final=final)
            rollouts.append(replace(rollout, entropy=float(entropies.sum())))
        return Group(tuple(rollouts), max_new_tokens, sources[at].problem.answer, sources[at] if final else None)

    for fraction in play(network, rows, sampling, max_new_tokens, measure):
        if pace.due():
            yield Progress("Sampling rollouts", fraction, group(0, final=False) if live else None)
    return [group(at, final=True) for at in range(len(sources))]


@dataclass(frozen=True)
class GroupJob:
    model: str
    source: Source
    size: int
    max_new_tokens: int
    critic_samples: int
    question: dict[str, Any]
    completions: tuple[tuple[int, ...], ...] = ()  # to score, in place of sampling
    rewards: tuple[float | None, ...] = ()

    def workload(self, model: Model) -> Workload:
        length = len(self.source.problem.prompt) + self.max_new_tokens
        passes = 2 * self.size
        tokens = 3 * self.size * length
        if tools := self.source.problem.prompt.tools:  # each turn reads all before it, and may be any rollout's longest
            length += tools.usual_tokens
            passes += self.size + (tools.max_turns - 1) * (self.max_new_tokens + 1)
            tokens = (3 + tools.max_turns) * self.size * length
        if self.completions:
            tokens = 3 * (len(self.source.problem.prompt) + sum(map(len, self.completions)))
        else:
            passes += self.max_new_tokens
        if self.critic_samples:
            passes += 2 * self.max_new_tokens + self.size
            tokens += self.size * length
            tokens += min(monte_carlo.budget(model), self.critic_samples * self.size * self.max_new_tokens**2 // 2)
        rows = self.size * (1 + self.critic_samples * self.max_new_tokens)
        peak = working_bytes(model, length, rows) + memory.logits_bytes(model, self.max_new_tokens)
        return Workload(passes, tokens, peak)

    def run(self, network: Network) -> Task[Group]:
        source = self.source
        adapter = self.source.policy.adapter
        head = adapter.training.value_head if adapter.training else None
        with adapter.active(network):
            if self.completions:
                yield Progress("Scoring the completions")
                rollouts = self._scored(network)
            else:
                rollouts = (yield from draw_groups(network, [source], self.size, self.max_new_tokens, live=True))[
                    0
                ].rollouts
            ids = [rollout.ids for rollout in rollouts]
            if source.problem.prompt.tools and not self.completions:
                rollouts = self._with_results_scored(network, rollouts)
            forks = None
            if head is not None:
                rollouts = value_head.annotate(rollouts, head, score(network, Completions.of(source, ids)).features)
            if self.critic_samples:
                yield Progress("Estimating values", 0, Group(rollouts, self.max_new_tokens))
                forks = yield from monte_carlo.fork(network, source, ids, self.critic_samples, self.max_new_tokens)
        if not adapter.is_base:
            yield Progress("Scoring under the base model")
            rollouts = tuple(
                replace(rollout, ref_logp=row[: len(rollout.tokens)])
                for rollout, row in zip(rollouts, score(network, Completions.of(source, ids)).logp.numpy(), strict=True)
            )
        return Group(rollouts, self.max_new_tokens, source.problem.answer, source, forks, question=self.question)

    def _with_results_scored(self, network: Network, rollouts: Sequence[Rollout]) -> tuple[Rollout, ...]:
        """The loss has no use for these numbers, but a group is shown and exported with all its tokens'."""
        scores = score(network, Completions.of(self.source, [rollout.ids for rollout in rollouts])).logp.numpy()
        filled = []
        for rollout, row in zip(rollouts, scores, strict=True):
            logp = np.where(rollout.covered, rollout.logp, row[: len(rollout.tokens)])
            filled.append(replace(rollout, logp=logp, old_logp=logp, ref_logp=logp))
        return tuple(filled)

    def _scored(self, network: Network) -> tuple[Rollout, ...]:
        prompt = self.source.problem.prompt
        logp = score(network, Completions.of(self.source, self.completions)).logp.numpy()
        return tuple(
            replace(make_rollout(network.model, prompt, ids, row[: len(ids)]), reward=reward)
            for ids, row, reward in zip(self.completions, logp, self.rewards, strict=True)
        )
