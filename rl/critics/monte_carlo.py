"""Samples the continuations behind Monte-Carlo values, within a budget of tokens.

VinePPO: Kazemnejad and others (2024), arXiv:2410.01679.
"""

from collections.abc import Sequence

from tokenglass.rl.group import Forks, Source, as_reply
from tokenglass.rl.scoring import Completions, score
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import MAX_SEED
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.generation.sampling import Start, generate
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling


def budget(model: Model) -> int:
    return model.limits.critic_tokens_cpu if model.on_cpu else model.limits.critic_tokens_gpu


def plan(
    completions: Sequence[tuple[int, ...]], logp: Sequence[Sequence[float]], samples: int, length: int, tokens: int
) -> list[tuple[int, ...]]:
    """The prefixes to continue within a budget of `tokens`: the empty one, and those after the least likely tokens.

    A value is the mean of those that follow it, so a token of probability p moves it by at most 1 - p of the reward's
    range. A change between two prefixes is put on the token that ends the second, the least likely between them.
    """
    last_logp = {
        ids[: position + 1]: row[position]
        for ids, row in zip(completions, logp, strict=True)
        for position in range(len(ids) - 1)
    }
    prefixes: list[tuple[int, ...]] = [()]
    spent = samples * length
    for prefix in sorted(last_logp, key=lambda prefix: last_logp[prefix]):
        spent += samples * (length - len(prefix))
        if spent > tokens:
            break
        prefixes.append(prefix)
    return sorted(prefixes)


def require_one_turn(source: Source) -> None:
    if source.problem.prompt.tools:
        raise Refusal(
            "a Monte-Carlo critic cannot follow a rollout through tools. Set it to 0.", field="critic_samples"
        )


def fork(
    network: Network, source: Source, completions: Sequence[tuple[int, ...]], samples: int, max_new_tokens: int
) -> Task[Forks]:
    require_one_turn(source)
    model = network.model
    prompt = source.problem.prompt
    prefixes = sorted({ids[:length] for ids in completions for length in range(len(ids))})
    if samples * sum(max_new_tokens - len(prefix) for prefix in prefixes) > budget(model):
        logp = score(network, Completions.of(source, completions)).logp.tolist()
        prefixes = plan(completions, logp, samples, max_new_tokens, budget(model))
    starts = [Start(script=prefix) for prefix in prefixes for _ in range(samples)]
    # Another stream of numbers than the rollouts had, or the first forks would repeat them.
    settings = Sampling(temperature=source.policy.temperature, seed=(source.seed + 2**31) & MAX_SEED)
    drawn = yield from generate(network, [prompt.encoded], settings, max_new_tokens, starts, "Estimating values")
    replies = [as_reply(model, source.problem, ids, max_new_tokens) for ids in drawn]
    return Forks({prefix: tuple(replies[at * samples : (at + 1) * samples]) for at, prefix in enumerate(prefixes)})
