"""Scores for all edges at once, by EAP-IG: Hanna, Pezzelle and Belinkov (2024), arXiv:2403.17806.

An edge's score is its source's clean minus corrupt output, times the metric's gradient at its reader. The gradient is
a mean over embeddings on the way from the corrupt prompt to the clean one.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.causes.edges.passes import Graph, Listener, Recording
from tokenglass.runtime.causes.edges.wiring import Stage
from tokenglass.runtime.causes.pairs import PairBatch

STEPS = 5


class _Watcher(Listener):
    """Gives each reader a tensor of its own to take the gradient at."""

    def __init__(self, embedding: Tensor) -> None:
        self._embedding = embedding
        self.streams: dict[Stage, Tensor] = {}  # of the blocks that are split by head
        self.watched: dict[Any, Tensor] = {}  # by stage; for those blocks, by stage, round and projection

    def embedded(self, values: Tensor) -> Tensor:
        return self._embedding.to(values).requires_grad_().clone()

    def read(self, stage: Stage, values: Tensor) -> Tensor:
        if stage.inlets:
            self.streams[stage] = values.detach().clone()
            return values
        self.watched[stage] = values.clone()
        return self.watched[stage].clone()

    def projected(self, stage: Stage, round_: int, path: str, output: Tensor) -> Tensor:
        self.watched[stage, round_, path] = output
        return output.clone()


class Scoring:
    """One batch's scores, summed over its pairs. They are complete once `step` has run for each of the `STEPS`."""

    def __init__(self, graph: Graph, batch: PairBatch, clean: Recording, corrupt: Recording) -> None:
        self._graph = graph
        self._batch = batch
        self._start = corrupt.embedding.float()
        wiring = graph.wiring
        self._differences = self._start.new_empty(len(wiring.sources), *self._start.shape)
        self._differences[0] = clean.embedding.float() - self._start
        for stage, written in clean.written.items():
            sources = torch.arange(stage.sources.stop - stage.sources.start)
            self._differences[stage.sources] = graph.differences(stage, written, corrupt.written[stage], sources)
        self.scores = self._start.new_zeros(wiring.edges.shape)  # [sources, readers]
        self._at_stages = {stage: torch.zeros_like(self._start) for stage in wiring.stages}  # summed over readers

    def step(self, step: int) -> None:
        for stage, gradients in self._gradients(self._start + step / STEPS * self._differences[0]):
            gradients = gradients.to(self._start.device)
            visible = self._differences[: stage.visible].flatten(1)
            share = stage.reads / STEPS
            self.scores[: stage.visible, stage.readers] += share * (visible @ gradients.flatten(1).T)
            self._at_stages[stage] += share * gradients.sum(dim=0)
        require_finite(self.scores, "gradients")

    def by_position(self) -> Tensor:
        """[sources, pairs, tokens]: the scores of all the edges that start at each source."""
        found = self._start.new_zeros(self._differences.shape[:-1])
        for stage, gradient in self._at_stages.items():
            found[: stage.visible] += torch.einsum("sbtd,btd->sbt", self._differences[: stage.visible], gradient)
        return found

    def _gradients(self, embedding: Tensor) -> Iterator[tuple[Stage, Tensor]]:
        """For each stage: [readers, pairs, tokens, hidden]."""
        graph = self._graph
        watcher = _Watcher(embedding)
        with torch.enable_grad():
            total = self._batch.differences(graph.run(self._batch.ids(), watcher)).sum()
            found = graph.network.gradients(total, list(watcher.watched.values()))
        gradients = dict(zip(watcher.watched, found, strict=True))
        for stage in graph.wiring.stages:
            if stage.inlets:
                yield stage, self._at_inlets(stage, watcher.streams[stage], gradients)
            else:
                yield stage, gradients[stage][None]

    def _at_inlets(self, stage: Stage, stream: Tensor, gradients: dict[Any, Tensor]) -> Tensor:
        """Each reader's part of the gradient goes back alone, through its span of the projections and the norm."""
        assert stage.inlets
        matrices = {path: self._graph.matrix(path) for path in stage.inlets.projections}
        normed = stream.new_zeros(len(stage.inlets.spans), *stream.shape, dtype=torch.float32)
        for of_reader, round_, spans in zip(normed, stage.inlets.rounds, stage.inlets.spans, strict=True):
            for path, outputs in spans:
                gradient = gradients[stage, round_, path].flatten(0, -2)[:, outputs]
                of_reader.flatten(0, 1).addmm_(gradient, matrices[path][outputs])
        with torch.enable_grad():
            copies = stream.repeat(len(normed), 1, 1).requires_grad_()
            total = stage.doors[0].normed(copies).flatten().float() @ normed.flatten()
            return self._graph.network.gradients(total, [copies])[0].view(normed.shape)
