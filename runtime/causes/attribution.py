"""Direct attribution: who writes the answer. After Elhage and others (2021), “A Mathematical Framework for
Transformer Circuits”.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.attention.capture import Capture, capture
from tokenglass.runtime.attention.checking import least_bytes
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes import decomposition, pairs, rounding
from tokenglass.runtime.causes.decomposition import Parts
from tokenglass.runtime.causes.pairs import EncodedPair, PairBatch
from tokenglass.runtime.causes.records import Attribution, Scored, scored
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import ZeroHead
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, float32_logits
from tokenglass.runtime.models.readout import Readout

_LISTED_TOKENS = 8


@dataclass(frozen=True)
class Attributed:
    """The numbers, and what it takes to look closer at the first pair."""

    numbers: Attribution
    pairs: tuple[EncodedPair, ...]  # with any proposed tokens
    vectors: list[np.ndarray]  # by layer: what each head and then the MLP writes, after the final norm
    run: Run


def extremes(model: Model, readout: Readout, vector: np.ndarray) -> tuple[list[Scored], list[Scored]]:
    """The tokens whose logits a vector raises and lowers most, against the mean of all."""
    logits = replace(readout, bias=None, cap=None)(torch.from_numpy(vector))[: len(model.vocabulary.tokenizer)]
    tops = ((logits - logits.mean()).topk(_LISTED_TOKENS, largest=largest) for largest in (True, False))
    high, low = (scored(model, top.indices.tolist(), top.values.tolist()) for top in tops)
    return high, low


@dataclass(frozen=True)
class _Split:
    completed: dict[EncodedPair, EncodedPair]  # each pair with its proposed tokens
    parts: list[Parts]  # by batch
    likeliest: Scored
    error: float
    first: Capture


@dataclass(frozen=True)
class AttributeJob:
    model: str
    adapter: Adapter
    pairs: tuple[EncodedPair, ...]
    zeroed: tuple[ZeroHead, ...]

    def workload(self, model: Model) -> Workload:
        lengths = [len(pair.clean) for pair in self.pairs]
        peak = min(memory.batch_bytes(model), memory.layer_bytes(model, sum(lengths)))
        peak += memory.layer_bytes(model, max(lengths)) + 2.5 * least_bytes(model, lengths[0])
        repeats = rounding.passes(model)
        return Workload(14 + (4 + repeats) * len(set(lengths)), (1 + repeats) * sum(lengths) + 4 * lengths[0], peak)

    def run(self, network: Network) -> Task[_Split]:
        yield Progress("Splitting the answer into its parts")
        decomposition.prepare(network)
        completed: dict[EncodedPair, EncodedPair] = {}
        found = []
        likeliest = []
        answered_batches = []
        with self.adapter.active(network), float32_logits(network):
            biases = decomposition.value_biases(network, self.zeroed)
            for batch in pairs.batches(network.model, self.pairs, memory.layer_bytes(network.model, 1)):
                seen = decomposition.record(network, batch.ids(), self.zeroed)
                answered = PairBatch(tuple(map(pairs.completed, batch.pairs, seen.logits)))
                answered_batches.append(PairBatch(tuple(replace(pair, metric="logit_diff") for pair in answered.pairs)))
                completed |= dict(zip(batch.pairs, answered.pairs, strict=True))
                found.append(decomposition.split(network, self.adapter, seen, answered.answers, biases))
                decomposition.require_sum(network, found[-1])
                top = seen.logits[0].float().softmax(dim=-1).topk(1)
                likeliest += scored(network.model, top.indices.tolist(), top.values.tolist())
            with intervening(network, self.zeroed):
                error = rounding.error(network, answered_batches)
        first = capture(network, Encoded(self.pairs[0].clean), self.adapter, self.zeroed)
        return _Split(completed, found, likeliest[0], error, first)


def mean_heads(found: list[Parts]) -> list[list[float]]:
    return [torch.cat(rows).mean(dim=0).tolist() for rows in zip(*(parts.heads for parts in found), strict=True)]


def mean_over_pairs(model: Model, first: EncodedPair, split: _Split) -> Attribution:
    found = split.parts

    def mean(name: str) -> float:
        return torch.cat([getattr(parts, name) for parts in found]).mean().item()

    heads = mean_heads(found)
    notes = []
    if model.anatomy.logit_cap:
        notes.append("This model caps its logits softly, which is not a sum. These numbers are from before the cap.")
    if not all(heads):
        notes.append("Some layers have no heads that Tokenglass can tell apart. What they write counts as the rest.")
    if first.metric == "prob_diff":
        notes.append("A probability is no sum of parts, so these numbers split the logit difference.")
    return Attribution(
        tokens=[token.label for token in model.vocabulary.spell(first.clean)],
        right=pairs.answer_label(model, first.right),
        wrong=pairs.answer_label(model, first.wrong),
        logit_diff=mean("logit_diff"),
        heads=heads,
        mlp=[torch.cat(rows).mean().item() for rows in zip(*(parts.mlp for parts in found), strict=True)],
        embedding=mean("embedding"),
        rest=mean("rest"),
        likeliest=split.likeliest,
        error=split.error,
        notes=notes,
    )
