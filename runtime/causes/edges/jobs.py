"""Finding a circuit, and patching edges, each in one visit to the device."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter, LoadedAdapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes import decomposition, pairs, patching, rounding
from tokenglass.runtime.causes.edges import heads
from tokenglass.runtime.causes.edges.checking import checked_wiring
from tokenglass.runtime.causes.edges.passes import Graph, Recording, patched
from tokenglass.runtime.causes.edges.scores import STEPS, Scoring
from tokenglass.runtime.causes.edges.wiring import Wiring
from tokenglass.runtime.causes.nodes import Node
from tokenglass.runtime.causes.pairs import EncodedPair, PairBatch
from tokenglass.runtime.causes.patching import Baselines, Unpatched
from tokenglass.runtime.causes.records import (
    CircuitHead,
    Faithfulness,
    FoundCircuit,
    PatchedEdges,
    ScoredEdge,
    likeliest,
)
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import ZeroHead
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, float32_logits

_SIZES = (5, 10, 20, 30, 50, 75, 100, 150, 200, 300, 400, 600, 1000, 2000, 5000, 10_000, 30_000, 100_000)
_FLOAT = 4
_RECORDED_VECTORS = 6  # of one token in one layer
_READER_COPIES = 5  # on the way through a norm
# What each piece of work takes, in plain passes.
_PROBE_PASSES = 16
_SCORING_PASSES = 4  # one step
_PATCHED_PASSES = 2
_LAUNCHES = 1.5  # on a GPU the many small products of single readers count for more
_REVERSED = (
    "The second prompts favour the right answer more than the first ones do. Faithfulness still runs from the second "
    "to the first, and the edges that carry the difference have negative scores."
)


@dataclass(frozen=True)
class _Runs:
    """One batch, and its two unpatched passes."""

    batch: PairBatch
    clean: Recording
    corrupt: Recording

    def unpatched(self) -> Unpatched:
        clean, corrupt = (self.batch.differences(run.logits).sum().item() for run in (self.clean, self.corrupt))
        return Unpatched(clean, corrupt, {})


@dataclass(frozen=True)
class _Experiment:
    graph: Graph
    runs: list[_Runs]
    baselines: Baselines

    @property
    def pair_count(self) -> int:
        return sum(len(run.batch.pairs) for run in self.runs)

    def patched(self, chosen: Tensor, *, keep: bool) -> tuple[float, Tensor]:
        """The mean metric, and the first pair's logits."""
        logits = [patched(self.graph, run.batch.ids(), run.corrupt, chosen, keep=keep) for run in self.runs]
        total = sum(run.batch.differences(found).sum().item() for run, found in zip(self.runs, logits, strict=True))
        return total / self.pair_count, logits[0][0, -1]

    def faithfulness(self, value: float) -> float:
        return 1 + self.baselines.effect(value)


@dataclass(frozen=True)
class _EdgeJob:
    model: str
    adapter: Adapter
    pairs: tuple[EncodedPair, ...]
    zeroed: tuple[ZeroHead, ...]

    def _token_bytes(self, model: Model, rounds: int) -> float:
        """What a batch holds for each token: every source's difference, and a few copies of one block's readers."""
        heads = [layer.heads or 0 for layer in model.anatomy.layers]
        vectors = sum(heads) + 2 * len(heads) + 3 * (_READER_COPIES * max(heads) + rounds)
        return vectors * model.anatomy.hidden * _FLOAT + memory.layer_bytes(model, 1)

    def _workload(self, model: Model, passes: int) -> Workload:
        """`passes` are those of each batch, beside the two unpatched ones."""
        anatomy = model.anatomy
        # As many as heads share a key. The real number is known only with the weights, and then sizes the batches.
        rounds = math.ceil(2 * anatomy.hidden / (anatomy.cached_values or 2 * anatomy.hidden))
        token_bytes = self._token_bytes(model, rounds)
        batches = pairs.batches(model, self.pairs, token_bytes)
        tokens = [len(batch.pairs) * batch.length for batch in batches]
        passes += 4 + 2 * rounding.passes(model)
        recorded = 2 * _RECORDED_VECTORS * len(anatomy.layers) * anatomy.hidden * model.dtype.itemsize * sum(tokens)
        matrices = 2 * 4 * anatomy.hidden**2 * _FLOAT  # the projections of two blocks
        logits = memory.logits_bytes(model, len(self.pairs) * max(layer.heads or 1 for layer in anatomy.layers))
        peak = max(tokens) * token_bytes + recorded + matrices + logits
        return Workload(_PROBE_PASSES + int(_LAUNCHES * passes * len(batches)), passes * sum(tokens), peak)

    @contextmanager
    def _experiment(self, network: Network, wiring: Wiring) -> Iterator[_Experiment]:
        adapter = LoadedAdapter(network, self.adapter)
        graph = Graph(network, wiring, adapter.factors)
        batches = pairs.batches(network.model, self.pairs, self._token_bytes(network.model, wiring.rounds))
        with adapter.active(), float32_logits(network), intervening(network, self.zeroed):
            runs = [_Runs(one, Recording(graph, one.ids()), Recording(graph, one.ids(corrupt=True))) for one in batches]
            baselines = patching.mean_baselines(network, batches, "noise", [run.unpatched() for run in runs])
            yield _Experiment(graph, runs, baselines)


@dataclass(frozen=True)
class FindCircuitJob(_EdgeJob):
    edges: int

    def _token_bytes(self, model: Model, rounds: int) -> float:
        """Also the graph of a pass, and for each round the projections' outputs, their copies and their gradients."""
        anatomy = model.anatomy
        projected = 3 * rounds * len(anatomy.layers) * (anatomy.hidden + anatomy.cached_values) * _FLOAT
        return super()._token_bytes(model, rounds) + memory.graph_bytes(model, 1) + projected

    def workload(self, model: Model) -> Workload:
        return self._workload(model, (STEPS + 1) * _SCORING_PASSES + len(_sizes(self.edges)) * _PATCHED_PASSES)

    def run(self, network: Network) -> Task[FoundCircuit]:
        yield Progress("Running both prompts")
        wiring = checked_wiring(network)
        with self._experiment(network, wiring) as experiment:
            baselines = experiment.baselines
            baselines.require_gap(self.pairs[0].metric)
            scores, by_position = yield from _scores(experiment)
            top = _largest(wiring, scores, self.edges)
            edges = [(wiring.sources[source], wiring.readers[reader]) for source, reader in top.tolist()]
            yield Progress("Watching the circuit's heads", 0.5)
            described, notes = self._heads(experiment, edges, by_position)
            found = FoundCircuit(
                metric=self.pairs[0].metric,
                tokens=[token.label for token in network.model.vocabulary.spell(self.pairs[0].clean)],
                layers=len(network.layers),
                total_edges=int(wiring.edges.sum()),
                clean=baselines.clean,
                corrupt=baselines.clean - baselines.gap,
                kept=None,
                edges=[
                    ScoredEdge(source=source.name, reader=reader.name, score=score)
                    for (source, reader), score in zip(edges, scores[top.unbind(1)].tolist(), strict=True)
                ],
                curve=[],
                heads=described,
                error=baselines.error,
                notes=[*([_REVERSED] if baselines.gap < 0 else []), *_whole_blocks(wiring), *notes],
            )
            sizes = _sizes(len(top))
            for done, size in enumerate(sizes):
                yield Progress(f"Measuring the circuit of {size:,} edges", 0.5 + 0.5 * done / len(sizes), found)
                value, _ = experiment.patched(_mask(wiring, top[:size]), keep=True)
                point = Faithfulness(edges=size, value=value, faithfulness=experiment.faithfulness(value))
                found = found.model_copy(update={"curve": [*found.curve, point]})
        return found.model_copy(update={"kept": found.curve[-1].value})

    def _heads(
        self, experiment: _Experiment, edges: Sequence[tuple[Node, Node]], by_position: Sequence[Tensor]
    ) -> tuple[list[CircuitHead], list[str]]:
        """Each head that one of the edges touches, and what is to be said about them."""
        graph = experiment.graph
        network = graph.network
        touched = sorted({node.owner for edge in edges for node in edge if node.head is not None})
        if not touched:
            return [], []
        notes = []
        try:
            decomposition.prepare(network)
            readout = decomposition.readout_with(network, self.adapter)
            observer = heads.Observer(
                graph,
                heads.device_readout(graph, readout, experiment.runs[0].clean),
                decomposition.value_biases(network, ()),
            )
        except Refusal as refusal:
            observer = heads.Observer(graph, None, {})
            notes.append(f"What the heads write is not shown. {refusal}")
        observed = [
            dict(observer.observe(touched, run.batch.ids(), run.clean, scores))
            for run, scores in zip(experiment.runs, by_position, strict=True)
        ]
        return [heads.summarise(network.model, head, [one[head] for one in observed]) for head in touched], notes


def _sizes(most: int) -> list[int]:
    return [*(size for size in _SIZES if size < most), most]


def _scores(experiment: _Experiment) -> Task[tuple[Tensor, list[Tensor]]]:
    """The mean scores, as [sources, readers], and for each batch the sources' by position."""
    total = torch.zeros(experiment.graph.wiring.edges.shape, dtype=torch.float32)
    by_position = []
    for done, run in enumerate(experiment.runs):
        scoring = Scoring(experiment.graph, run.batch, run.clean, run.corrupt)
        for step in range(STEPS):
            yield Progress("Scoring every edge", 0.5 * (done + step / STEPS) / len(experiment.runs))
            scoring.step(step)
        total += scoring.scores.cpu()
        by_position.append(scoring.by_position())
        del scoring  # before the next one is made
    return total / experiment.pair_count, by_position


def _largest(wiring: Wiring, scores: Tensor, count: int) -> Tensor:
    """[edges, 2]: the source and the reader of each, the largest score by size first."""
    order = scores[wiring.edges].abs().argsort(descending=True, stable=True)
    return wiring.edges.nonzero()[order[:count]]


def _mask(wiring: Wiring, edges: Tensor) -> Tensor:
    chosen = torch.zeros_like(wiring.edges)
    chosen[edges.unbind(1)] = True
    return chosen


def _whole_blocks(wiring: Wiring) -> list[str]:
    count = sum(stage.role == "attention" and not stage.inlets for stage in wiring.stages)
    layers = "1 layer" if count == 1 else f"{count} layers"
    return [f"In {layers} the heads cannot be told apart, so the whole block is one node."] if count else []


@dataclass(frozen=True)
class PatchEdgesJob(_EdgeJob):
    edges: tuple[tuple[Node, Node], ...]
    keep: bool

    def workload(self, model: Model) -> Workload:
        return self._workload(model, (1 + rounding.passes(model)) * _PATCHED_PASSES)

    def run(self, network: Network) -> Task[PatchedEdges]:
        yield Progress("Running both prompts")
        wiring = checked_wiring(network)
        chosen = _mask(wiring, self._places(wiring))
        with self._experiment(network, wiring) as experiment:
            yield Progress("Patching the edges")
            baselines = experiment.baselines
            value, logits = experiment.patched(chosen, keep=self.keep)
            error = rounding.spread(network, lambda: experiment.patched(chosen, keep=self.keep)[0])
        return PatchedEdges(
            metric=self.pairs[0].metric,
            edges=int(chosen.sum()),
            keep=self.keep,
            clean=baselines.clean,
            corrupt=baselines.clean - baselines.gap,
            value=value,
            faithfulness=experiment.faithfulness(value) if baselines.has_gap else None,
            next=likeliest(network.model, logits),
            error=max(baselines.error, error),
        )

    def _places(self, wiring: Wiring) -> Tensor:
        """[edges, 2], as `_largest` gives them."""
        sources = {node: at for at, node in enumerate(wiring.sources)}
        readers = {node: at for at, node in enumerate(wiring.readers)}
        is_edge = wiring.edges.numpy()
        places = []
        for at, (source, reader) in enumerate(self.edges):
            for side, node, known in (("source", source, sources), ("reader", reader, readers)):
                if node not in known:
                    raise Refusal(self._why_unknown(node, list(known)), field=f"edges[{at}].{side}")
            if not is_edge[sources[source], readers[reader]]:
                raise Refusal(
                    f"{reader.name} cannot read {source.name}: in {self.model} they run side by side.",
                    field=f"edges[{at}]",
                )
            places.append((sources[source], readers[reader]))
        return torch.tensor(places, dtype=torch.long).view(-1, 2)

    def _why_unknown(self, node: Node, known: Sequence[Node]) -> str:
        alike = [other.name for other in known if (other.role, other.layer) == (node.role, node.layer)]
        return f"{self.model} has no {node.name}." + (f" In that block, write {alike[0]}." if alike else "")
