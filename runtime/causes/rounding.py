"""How far the model's own arithmetic may move a metric.

The logits are taken in float32, but the layers below round in the model's precision, and how much of that reaches
the answer depends on the model and the prompt. So it is measured: the prompts are run again with their embeddings
moved by one rounding, after which every later number rounds another way.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from statistics import stdev

import torch
from torch import Tensor

from tokenglass.runtime.causes.pairs import PairBatch
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import Intervention
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network

FLOAT32_ERROR = 1e-4  # in logits
_REPEATS = 8
_DEVIATIONS = 6  # an effect is the difference of two rounded runs, and a sweep has hundreds of effects


@dataclass(frozen=True)
class _Jitter(Intervention):
    seed: int
    site: str = field(default="residual", kw_only=True)

    def edit(self, values: Tensor) -> Tensor:
        generator = torch.Generator().manual_seed(self.seed)
        noise = torch.randn(values.shape, generator=generator, dtype=torch.float32).to(values.device)
        return (values.float() * (1 + noise * torch.finfo(values.dtype).eps / 2)).to(values.dtype)


def passes(model: Model) -> int:
    """How often `error` runs each prompt."""
    return 0 if model.dtype == torch.float32 else _REPEATS


def jittered(network: Network, seed: int) -> AbstractContextManager[None]:
    """Passes inside the block are the same but for their rounding."""
    return intervening(network, [_Jitter(0, seed)])


def error(network: Network, batches: Sequence[PairBatch], *, corrupt: bool = False) -> float:
    """The bound for the metric's mean over these pairs, under whatever is applied to the model."""
    count = sum(len(batch.pairs) for batch in batches)
    least = FLOAT32_ERROR
    if batches[0].metric == "prob_diff":  # an error in a logit moves a probability by that share of itself
        terms = (batch.terms(network.forward(batch.ids(corrupt=corrupt))[0]) for batch in batches)
        least *= sum(probabilities.abs().sum().item() for probabilities in terms) / count
    return max(least, spread(network, lambda: sum(one.difference(network, corrupt=corrupt) for one in batches) / count))


def spread(network: Network, measure: Callable[[], float]) -> float:
    """How far rounding in half precision may move what `measure` finds."""
    found = []
    for seed in range(passes(network.model)):
        with jittered(network, seed):
            found.append(measure())
    return _DEVIATIONS * stdev(found) if found else 0
