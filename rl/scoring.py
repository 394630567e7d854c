"""Teacher-forced log-probabilities of completions, with or without a gradient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rl.group import Source
from runtime.base.errors import require_finite
from runtime.models.network import Network, final_hidden

_TOKENS_PER_PASS = 1024

Completions = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Scores:
    """On the CPU, [rollouts, longest], zero beyond each rollout's end."""

    logp: Tensor
    entropy: Tensor
    features: Tensor  # [rollouts, longest, hidden]: the state before each token, at unit length


def passes(network: Network, source: Source, completions: Completions) -> Iterator[tuple[slice, Scores]]:
    """A few rollouts at a time, so that memory stays bounded however large the group is."""
    longest = max(map(len, completions))
    # A recurrent layer writes its cache in place, which a gradient cannot pass through.
    shared = len(source.problem.prompt) > 1 and not network.model.anatomy.recurrent
    cost = longest + len(source.problem.prompt) // (8 if shared else 1)
    size = max(1, _TOKENS_PER_PASS // cost)
    for start in range(0, len(completions), size):
        rows = slice(start, start + size)
        yield rows, _score(network, source, completions[rows], longest, shared)


def score(network: Network, source: Source, completions: Completions) -> Scores:
    parts = [scores for _, scores in passes(network, source, completions)]
    result = Scores(*(torch.cat([getattr(part, name) for part in parts]) for name in ("logp", "entropy", "features")))
    require_finite(result.logp)
    return result


def _score(network: Network, source: Source, completions: Completions, longest: int, shared: bool) -> Scores:
    # Padding comes after each rollout, where a causal model cannot see it.
    targets = torch.tensor([[*ids, *[ids[-1]] * (longest - len(ids))] for ids in completions])
    mask = torch.arange(longest) < torch.tensor([len(ids) for ids in completions])[:, None]
    prompt, cache = torch.tensor([source.problem.prompt.encoded.ids]), None
    if shared:
        _, cache = network.forward(prompt[:, :-1], cached=True)
        cache.reorder_cache(torch.zeros(len(completions), dtype=torch.long))
        prompt = prompt[:, -1:]
    ids = torch.cat([prompt.expand(len(completions), -1), targets[:, :-1]], dim=1)
    with final_hidden(network) as hidden:
        logits, _ = network.forward(ids, keep=longest, cache=cache)
    distribution = (logits.float() / source.policy.temperature).log_softmax(dim=-1)
    logp = distribution.gather(-1, targets.to(logits.device)[..., None])[..., 0]
    with torch.no_grad():
        entropy = -(distribution.exp() * distribution).sum(dim=-1)
        features = functional.normalize(hidden[-1][:, -longest:].float(), dim=-1)
    return Scores(logp.cpu().double() * mask, entropy.cpu().double() * mask, features.cpu() * mask[..., None])
