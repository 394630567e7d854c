"""What each head does, as four scores and a thumbnail."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from tokenglass.runtime.attention import maps
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.serving.derived import derived

SCORES = ("previous_token", "first_token", "induction", "entropy")

_EXACT_TOKENS = 512
_SAMPLED_QUERIES = 96
_THUMBNAIL = 24


@dataclass(frozen=True)
class Survey:
    heads: list[tuple[int, int]]  # layer and head
    scores: dict[str, np.ndarray]  # by name, one for each of `heads`
    thumbnails: np.ndarray  # [heads, rows, columns]
    queries: int
    induction_queries: int  # with none, induction is 0 for every head
    sampled: bool


@derived
def survey(run: Run) -> Survey:
    layers = maps.layers_with(run, "mean")
    count = len(run.tokens)
    sampled = count > _EXACT_TOKENS
    queries = _sample(count) if sampled else np.arange(count)
    ids = torch.tensor(run.encoded.ids)
    rows = torch.arange(len(queries))
    positions = torch.from_numpy(queries)
    # Position s follows an earlier occurrence of query t's token.
    follows = torch.zeros(len(queries), count, dtype=torch.float32)
    follows[:, 1:] = (ids[:-1] == ids[positions, None]) & (torch.arange(count - 1) < positions[:, None])
    repeated = int(follows.any(dim=1).sum())
    later = positions > 0  # the first token can only look at itself

    scores = []
    thumbnails = []
    for layer in layers:
        weights = maps.head_weights(layer.require_factors(), range(layer.heads), queries)
        if layer.kind == "linear":  # signed, and with no fixed sum: scored by each weight's share of the total size
            weights = weights.abs() / weights.abs().sum(dim=-1, keepdim=True).clamp(min=1e-30)
        sums = [
            weights[:, rows[later], positions[later] - 1].sum(dim=1) / max(int(later.sum()), 1),
            weights[:, later, 0].sum(dim=1) / max(int(later.sum()), 1),
            weights.flatten(1) @ follows.flatten() / max(repeated, 1),
            -(weights * weights.clamp(min=1e-30).log()).sum(dim=-1).mean(dim=1),
        ]
        scores.append(torch.stack(sums, dim=1).numpy())
        tall = math.ceil(len(queries) / _THUMBNAIL)
        wide = math.ceil(count / _THUMBNAIL)
        thumbnails += [maps.pool(head.numpy(), tall, wide) for head in weights]
    return Survey(
        heads=[(layer.index, head) for layer in layers for head in range(layer.heads)],
        scores=dict(zip(SCORES, np.concatenate(scores).T, strict=True)),
        thumbnails=np.stack(thumbnails),
        queries=len(queries),
        induction_queries=repeated,
        sampled=sampled,
    )


def _sample(count: int) -> np.ndarray:
    """One query from each of equal stretches, placed at random so that a periodic text cannot fool it."""
    edges = np.linspace(1, count, _SAMPLED_QUERIES, dtype=int)
    return np.append(np.random.default_rng(0).integers(edges[:-1], edges[1:] - 1), count - 1)
