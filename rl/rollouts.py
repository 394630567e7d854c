"""Makes groups on a model: by sampling, or by scoring completions that a visitor brings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.critics import monte_carlo, pretrained, value_head
from rl.group import Group, Policy, Problem, Rollout, Source
from rl.requests import ImportRequest, Question, RolloutsRequest, Row, Setup
from rl.scoring import Completions, score
from runtime import gpu
from runtime.adapters.lookup import resolve
from runtime.base.errors import Refusal
from runtime.base.tasks import Pace, Progress, Task
from runtime.generation.prompts import Prepared, prepare, require_room
from runtime.generation.sampling import Start, sample, working_bytes
from runtime.models import memory
from runtime.models.model import Model
from runtime.models.network import Network
from runtime.requests import Sampling
from runtime.services import services
from runtime.serving.result_cache import Kept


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
        ended=ids[-1] in model.end_ids,
        reasoning=reading.reasoning,
    )


def draw_groups(
    network: Network, sources: Sequence[Source], size: int, max_new_tokens: int, *, live: bool = False
) -> Task[list[Group]]:
    """A group for each source, in one padded batch. They share the first one's temperature and seed.

    There is no filter, whatever the model's generation config says. `live` reports the first group as it grows.
    """
    prompts, temperature = [source.problem.prompt for source in sources], sources[0].policy.temperature
    starts = [Start(at) for at in range(len(sources)) for _ in range(size)]
    ids: list[list[int]] = [[] for _ in starts]
    measures: list[list[list[float]]] = [[] for _ in starts]
    sampling, pace = Sampling(temperature=temperature, seed=sources[0].seed), Pace(0.15)

    def measure(logits: Tensor, lines: Tensor, tokens: Tensor) -> Tensor:
        logp = (logits / temperature if temperature else logits).log_softmax(dim=-1)
        return torch.stack([logp[lines, tokens], -torch.linalg.vecdot(logp.exp(), logp)[lines]], dim=1)

    def group(at: int, final: bool) -> Group:
        rollouts = []
        for row in [row for row in range(at * size, (at + 1) * size) if ids[row]]:
            logp, entropies = np.array(measures[row]).T.copy()
            rollout = make_rollout(network.model, prompts[at], ids[row], logp, final=final)
            rollouts.append(replace(rollout, entropy=float(entropies.sum())))
        return Group(tuple(rollouts), max_new_tokens, sources[at].problem.answer, sources[at] if final else None)

    for step in sample(
        network, [prompt.encoded for prompt in prompts], sampling, max_new_tokens, starts, measure=measure
    ):
        for row, token, numbers in zip(step.rows, step.tokens, step.measures, strict=True):
            ids[row].append(token)
            measures[row].append(numbers)
        if pace.due():
            yield Progress("Sampling rollouts", step.fraction, group(0, final=False) if live else None)
    return [group(at, final=True) for at in range(len(sources))]


@dataclass(frozen=True)
class _GroupJob:
    model: str
    source: Source
    size: int
    max_new_tokens: int
    critic_samples: int
    question: dict[str, Any]
    completions: tuple[tuple[int, ...], ...] = ()  # to score, in place of sampling
    rewards: tuple[float | None, ...] = ()

    def workload(self) -> gpu.Workload:
        model, length = services.catalogue.model(self.model), len(self.source.problem.prompt) + self.max_new_tokens
        passes, tokens = 2 * self.size, 3 * self.size * length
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
        return gpu.Workload(passes, tokens, peak)

    def run(self, network: Network) -> Task[Group]:
        source, adapter = self.source, self.source.policy.adapter
        head = adapter.training.value_head if adapter.training else None
        with adapter.active(network):
            if self.completions:
                yield Progress("Scoring the completions")
                rollouts = self._scored(network)
            else:
                rollouts = (yield from draw_groups(network, [source], self.size, self.max_new_tokens, live=True))[
                    0
                ].rollouts
            ids, forks = [rollout.ids for rollout in rollouts], None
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

    def _scored(self, network: Network) -> tuple[Rollout, ...]:
        prompt = self.source.problem.prompt
        logp = score(network, Completions.of(self.source, self.completions)).logp.numpy()
        return tuple(
            replace(make_rollout(network.model, prompt, ids, row[: len(ids)]), reward=reward)
            for ids, row, reward in zip(self.completions, logp, self.rewards, strict=True)
        )


def source_of(model: Model, setup: Setup, max_new_tokens: int) -> Source:
    if not setup.prefix.strip():
        raise Refusal("the prompt is empty. Type some text.", field="prefix")
    prompt = prepare(model, setup.prompt())
    require_room(len(prompt), max_new_tokens, model.context)
    policy = Policy(resolve(model, setup), float(setup.temperature))
    return Source(Problem(prompt, setup.answer or ""), policy, setup.seed)


def question_of(setup: Setup) -> dict[str, Any]:
    return setup.model_dump(include=set(Question.model_fields) - {"answer"}) | {"temperature": float(setup.temperature)}


def _job(model: Model, setup: Setup, size: int, max_new_tokens: int) -> _GroupJob:
    return _GroupJob(
        model=model.id,
        source=source_of(model, setup, max_new_tokens),
        size=size,
        max_new_tokens=max_new_tokens,
        critic_samples=setup.critic_samples,
        question=question_of(setup),
    )


def rollouts(request: RolloutsRequest) -> Task[Kept[Group]]:
    model = yield from services.catalogue.choose(request.model)
    length = request.max_new_tokens
    job = _job(model, request, request.group_size, length)
    kept = yield from services.cache.once(job, Group, _make(job))
    # A share link asks for these very tokens to be scored.
    ids = tuple(rollout.ids for rollout in kept.record.rollouts)
    services.cache.remember(replace(job, completions=ids, rewards=(None,) * len(ids)), kept.id)
    return kept


def score_completions(request: ImportRequest) -> Task[Kept[Group]]:
    model = yield from services.catalogue.choose(request.model)
    most = request.max_new_tokens or model.context
    completions = tuple(completion_ids(model, row, f"rollouts[{at}]", most) for at, row in enumerate(request.rollouts))
    check_group_size(sum(map(len, completions)))
    length = request.max_new_tokens or max(map(len, completions))
    rewards = tuple(row.reward for row in request.rollouts)
    job = replace(_job(model, request, len(completions), length), completions=completions, rewards=rewards)
    return (yield from services.cache.once(job, Group, _make(job)))


def check_group_size(tokens: int) -> None:
    if tokens > services.limits.imported_tokens:
        raise Refusal(f"{tokens:,} tokens in all; the limit is {services.limits.imported_tokens:,}.", field="rollouts")


def _make(job: _GroupJob) -> Task[Group]:
    group = yield from gpu.run(job)
    if critic := services.config.critic:
        return (
            yield from services.queue.run(
                pretrained.with_values(group, job.source.problem.prompt.text, critic.model, critic.revision)
            )
        )
    return group


def completion_ids(model: Model, row: Row, name: str, most: int) -> tuple[int, ...]:
    if row.token_ids is not None:
        ids = tuple(row.token_ids)
        model.vocabulary.check(ids, f"{name}.token_ids")
    elif row.text is not None:
        ids = model.vocabulary.encode_continuation(row.text)
        end = model.vocabulary.tokenizer.eos_token_id
        if row.ended and end is not None:
            ids += (end,)
    else:
        raise Refusal("give its text to have it scored, or its reward and logp.", field=name)
    if not ids:
        raise Refusal("it is empty.", field=f"{name}.text")
    if model.end_ids.intersection(ids[:-1]):
        raise Refusal("nothing may follow an end token.", field=name)
    if len(ids) > most:
        raise Refusal(
            f"{len(ids):,} tokens; the limit (max_new_tokens) is {most:,}.",
            field=name,
            on_page=f"{len(ids):,} tokens; “Length” allows {most:,}.",
        )
    return ids
