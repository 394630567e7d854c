"""Passes in which each reader can be given its own sum of the sources."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from tokenglass.runtime.adapters.lora import LiveFactors
from tokenglass.runtime.causes.edges import inlets
from tokenglass.runtime.causes.edges.wiring import Door, Stage, Wiring
from tokenglass.runtime.causes.frozen import freeze
from tokenglass.runtime.interventions import stream
from tokenglass.runtime.interventions.sites import SITES
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network


class Written(NamedTuple):
    """What a block put out in one pass: [rows, tokens, ...]."""

    output: Tensor
    heads: Tensor | None = None  # [rows, tokens, heads, size], where it is split by head
    unnormed: Tensor | None = None  # where it is split and a norm follows it


class Listener:
    """Is told what each stage of a pass reads and writes, and may change what it reads."""

    def embedded(self, values: Tensor) -> Tensor:
        return values

    def read(self, stage: Stage, values: Tensor) -> Tensor:
        """Gets the residual stream, and returns what the stage is to read instead."""
        return values

    def projected(self, stage: Stage, round_: int, path: str, output: Tensor) -> Tensor:
        return output

    def wrote(self, stage: Stage, written: Written) -> None:
        pass


@dataclass(frozen=True)
class Graph:
    """A network with its wiring, and with the LoRA that is active on it."""

    network: Network
    wiring: Wiring
    lora: dict[str, LiveFactors] = field(default_factory=dict)

    def run(self, ids: Tensor, listener: Listener, *, splits: bool = True) -> Tensor:
        """The last position's logits. Without `splits`, the listener hears of no projections."""
        with Hooks() as hooks:
            SITES["residual"](self.network, hooks, 0, listener.embedded)
            for stage in self.wiring.stages:
                self._on_reading(hooks, stage, listener)
                if stage.block and stage.inlets and splits:
                    projected = partial(listener.projected, stage)
                    inlets.split(self.network, hooks, stage.block.module, stage.inlets, projected)
                if stage.block:
                    self._on_writing(hooks, stage, listener)
            return self.network.forward(ids)[0]

    def _on_reading(self, hooks: Hooks, stage: Stage, listener: Listener) -> None:
        if stage.block is None:
            SITES["output"](self.network, hooks, stage.layer, partial(listener.read, stage))
            return
        given: list[Tensor] = []  # the stream as it is, and what is read instead

        def note(values: Tensor) -> None:
            if not given:
                by_token = values.reshape(*self.network.last_pass.shape, -1)
                given.extend([by_token, listener.read(stage, by_token)])

        def enter(door: Door, values: Tensor) -> Tensor:
            return values if given[1] is given[0] else door.normed(given[1]).reshape(values.shape).to(values)

        for door in stage.doors:
            hooks.on_input(door.norm or door.module, note)
            hooks.on_input(door.module, partial(enter, door))

    def _on_writing(self, hooks: Hooks, stage: Stage, listener: Listener) -> None:
        inside: dict[str, Tensor] = {}

        def note(name: str, values: Tensor) -> Tensor:
            inside[name] = values
            return values

        def tell(values: Tensor) -> Tensor:
            listener.wrote(stage, Written(values, **inside))
            inside.clear()
            return values

        if stage.inlets:
            SITES["head"](self.network, hooks, stage.layer, partial(note, "heads"))
        if stage.inlets and stage.block and stage.block.norm:
            hooks.on_input(stage.block.norm, partial(note, "unnormed"))
        SITES[stage.role](self.network, hooks, stage.layer, tell)

    def matrix(self, path: str) -> Tensor:
        """A linear layer's weight with the LoRA's update, as [outputs, inputs] in float32."""
        part = self.network.part(path)
        weight = (part.weight.T if isinstance(part, Conv1D) else part.weight).detach().float()
        factors = self.lora.get(path)
        return torch.addmm(weight, factors.b, factors.a, alpha=factors.scale) if factors else weight

    def by_head(self, stage: Stage, written: Written, heads: Tensor) -> Tensor:
        """[heads, rows, tokens, hidden]: what these heads add to the block's output, up to a constant.

        A norm after the block scales all heads alike, by what it measured in this pass. It scales the projection's bias
        too, which therefore is no constant, and is shared out among the heads.
        """
        path = stream.head_projection_path(self.network, stage.layer) or ""
        outputs = written.heads
        assert outputs is not None
        weight = self.matrix(path).unflatten(1, outputs.shape[2:])[:, heads]  # [hidden, heads, size]
        parts = torch.einsum("bths,dhs->hbtd", outputs[:, :, heads].float(), weight)
        norm = stage.block.norm if stage.block else None
        if written.unnormed is None or norm is None:
            return parts
        if (bias := self.network.part(path).bias) is not None:
            parts = parts + bias.detach().float() / outputs.shape[2]
        frozen = freeze(norm.forward, written.unnormed.flatten(0, -2).float(), written.unnormed.dtype)
        return frozen(parts.flatten(1, 2).transpose(0, 1)).transpose(0, 1).unflatten(1, outputs.shape[:2])

    def differences(self, stage: Stage, ours: Written, theirs: Written, sources: Tensor) -> Tensor:
        """[sources, rows, tokens, hidden]: what these of the stage's sources wrote in one pass, minus in another."""
        if ours.heads is None or theirs.heads is None:
            found = (ours.output.float() - theirs.output.float())[None]
        elif ours.unnormed is None:
            found = self.by_head(stage, ours._replace(heads=ours.heads.float() - theirs.heads.float()), sources)
        else:
            found = self.by_head(stage, ours, sources) - self.by_head(stage, theirs, sources)
        return found if stage.writes == 1 else found * stage.writes


class Recording(Listener):
    """An unpatched pass."""

    def __init__(self, graph: Graph, ids: Tensor) -> None:
        self.streams: dict[Stage, Tensor] = {}
        self.written: dict[Stage, Written] = {}
        self.logits = graph.run(ids, self, splits=False)

    def embedded(self, values: Tensor) -> Tensor:
        self.embedding = values.clone()  # some families go on to change a tensor in place
        return values

    def read(self, stage: Stage, values: Tensor) -> Tensor:
        self.streams[stage] = values.clone()
        return values

    def wrote(self, stage: Stage, written: Written) -> None:
        self.written[stage] = written._replace(output=written.output.clone())


class _Patcher(Listener):
    """With `keep`, a reader starts from the corrupt pass's stream, and gets back its chosen edges from this pass.

    Otherwise it starts from this pass's stream, and its chosen edges are exchanged for the corrupt pass's.
    """

    def __init__(self, graph: Graph, corrupt: Recording, chosen: Tensor, *, keep: bool) -> None:
        self._graph = graph
        self._corrupt = corrupt
        self._keep = keep
        self._is_used = chosen.any(dim=1)
        self._chosen = chosen[self._is_used]
        embedding = corrupt.embedding
        # This pass minus the corrupt one, for each source that a chosen edge starts at.
        self._differences = embedding.new_empty(len(self._chosen), *embedding.shape, dtype=torch.float32)
        self._moved: dict[int, Tensor] = {}  # by reader of the current block: how its normed input differs
        self._matrices: dict[str, Tensor] = {}

    def _slot(self, source: int) -> int:
        return int(self._is_used[:source].sum())

    def embedded(self, values: Tensor) -> Tensor:
        if self._is_used[0]:
            self._differences[0] = values.float() - self._corrupt.embedding.float()
        return values

    def read(self, stage: Stage, values: Tensor) -> Tensor:
        start = self._corrupt.streams[stage].clone() if self._keep else values
        visible = self._slot(stage.visible)
        chosen = self._chosen[:visible, stage.readers]
        readers = chosen.any(dim=0).nonzero()[:, 0]
        if stage.inlets:  # an MLP that shares this block's norm reads before the projections run
            self._moved = {}
        if not len(readers):
            return start
        weights = chosen[:, readers].T.to(self._differences) * (stage.reads if self._keep else -stage.reads)
        steps = (weights @ self._differences[:visible].flatten(1)).view(-1, *start.shape)
        inputs = steps.to(start.device).add_(start).to(start.dtype)  # [readers, rows, tokens, hidden]
        if stage.inlets is None:
            return inputs[0]
        door = stage.doors[0]
        moved = door.normed(inputs.flatten(0, 1)).view(inputs.shape).float() - door.normed(start).float()
        self._moved = dict(zip(readers.tolist(), moved, strict=True))
        self._matrices = {path: self._graph.matrix(path) for path in stage.inlets.projections}
        return start

    def projected(self, stage: Stage, round_: int, path: str, output: Tensor) -> Tensor:
        assert stage.inlets
        edited = output.to(torch.float32, copy=True)
        for reader, moved in self._moved.items():
            for projection, outputs in stage.inlets.spans[reader]:
                if projection == path and stage.inlets.rounds[reader] == round_:
                    edited[..., outputs] += (moved @ self._matrices[path][outputs].T).view(*output.shape[:-1], -1)
        return edited.to(output.dtype)

    def wrote(self, stage: Stage, written: Written) -> None:
        sources = self._is_used[stage.sources].nonzero()[:, 0]
        if len(sources):
            first = self._slot(stage.sources.start)
            found = self._graph.differences(stage, written, self._corrupt.written[stage], sources)
            self._differences[first : first + len(sources)] = found


def patched(graph: Graph, clean: Tensor, corrupt: Recording, chosen: Tensor, *, keep: bool) -> Tensor:
    """The logits after `clean`, with the edges `chosen` [sources, readers] corrupted, or with `keep` the others."""
    return graph.run(clean, _Patcher(graph, corrupt, chosen, keep=keep))
