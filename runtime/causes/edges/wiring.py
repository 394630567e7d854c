"""Which sources and readers a model has, and where each block meets the residual stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.causes.edges import inlets
from tokenglass.runtime.causes.edges.inlets import Inlets, same
from tokenglass.runtime.causes.nodes import EMBED, INLETS, LOGITS, Node, Role
from tokenglass.runtime.interventions import stream
from tokenglass.runtime.interventions.stream import Block, LayerSum
from tokenglass.runtime.models.hooks import Hooks, hidden_of
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import some_text

_PROBE_TOKENS = 5
_ROUNDING = 0.02  # of a sum in half precision


class Door(NamedTuple):
    """A module that is given the residual stream, after `norm` if there is one. Blocks may share a norm."""

    module: nn.Module
    norm: nn.Module | None = None

    def normed(self, values: Tensor) -> Tensor:
        return self.norm.forward(values) if self.norm else values  # not a call, which would run the hooks on it


@dataclass(frozen=True, eq=False)
class Stage:
    """One block, or the logits.

    A family may scale its stream between layers. So outputs are kept in the embedding's scale: times `writes` on the
    way in, and times `reads` on the way to a reader.
    """

    layer: int
    role: Role
    block: Block | None
    doors: tuple[Door, ...]
    inlets: Inlets | None  # None where it is one node
    sources: slice  # of `Wiring.sources`, as are the first `visible`, which it reads
    readers: slice
    visible: int
    reads: float
    writes: float = 0


@dataclass(frozen=True)
class Wiring:
    stages: tuple[Stage, ...]  # in the order of a pass, with the logits last
    sources: tuple[Node, ...]
    readers: tuple[Node, ...]

    @cached_property
    def edges(self) -> Tensor:
        """[sources, readers], true where there is an edge."""
        edges = torch.zeros(len(self.sources), len(self.readers), dtype=torch.bool)
        for stage in self.stages:
            edges[: stage.visible, stage.readers] = True
        return edges

    @property
    def rounds(self) -> int:
        """The most that any block needs."""
        return 1 + max((max(stage.inlets.rounds) for stage in self.stages if stage.inlets), default=0)


class _Seen(NamedTuple):
    """What a part of a layer got and gave in a pass."""

    input: Tensor
    output: Tensor


def find(network: Network) -> Wiring:
    sums = stream.layer_sums(network)
    if any("other" in found.blocks for found in sums):
        raise Refusal("each of its layers reads the token again, outside the residual stream")
    split = inlets.find(network)
    seen = _watch(network)
    sources = [EMBED]
    readers: list[Node] = []
    stages = []
    scale = 1.0
    for layer, found in enumerate(sums):
        before = len(sources)
        for role, doors, after_attention in _blocks(network.layers[layer], found, seen):
            if not doors:
                raise Refusal(f"Tokenglass cannot tell where layer {layer} reads the residual stream")
            its_inlets = split.get(layer) if role == "attention" else None
            own = [Node(role, layer)]
            its_readers = own
            if its_inlets:
                own = [Node(role, layer, head) for head in range(network.model.anatomy.layers[layer].heads)]
                its_readers = [head._replace(inlet=inlet) for inlet in INLETS for head in own]
            stage = Stage(
                layer=layer,
                role=role,
                block=found.blocks[role],
                doors=doors,
                inlets=its_inlets,
                visible=len(sources) if after_attention else before,
                sources=_extend(sources, own),
                readers=_extend(readers, its_readers),
                reads=scale * (after_attention or 1),
                writes=found.blocks[role].weight / (scale * found.carry),
            )
            stages.append(stage)
        scale *= found.carry
    logits = Stage(len(sums) - 1, "logits", None, (), None, slice(0), _extend(readers, [LOGITS]), len(sources), scale)
    return Wiring((*stages, logits), tuple(sources), tuple(readers))


def _extend(nodes: list[Node], more: list[Node]) -> slice:
    nodes += more
    return slice(len(nodes) - len(more), len(nodes))


def _watch(network: Network) -> dict[nn.Module, _Seen]:
    """Each layer, and each part directly inside it that takes and gives a tensor."""
    inputs: dict[nn.Module, Tensor] = {}
    seen: dict[nn.Module, _Seen] = {}

    def note_input(part: nn.Module, values: Any) -> None:
        if isinstance(values, Tensor):
            inputs[part] = values.to("cpu", torch.float32, copy=True)

    def note_output(part: nn.Module, _: object, output: Any) -> None:
        if part in inputs and isinstance(values := hidden_of(output), Tensor):
            seen[part] = _Seen(inputs[part], values.to("cpu", torch.float32, copy=True))

    with Hooks() as hooks:
        for layer in network.layers:
            for part in (layer, *layer.children()):
                hooks.on_input(part, partial(note_input, part))
                hooks.after(part, partial(note_output, part))
        network.forward(torch.tensor([some_text(network, _PROBE_TOKENS)]))
    return seen


def _blocks(
    layer: nn.Module, found: LayerSum, seen: dict[nn.Module, _Seen]
) -> Iterator[tuple[Role, tuple[Door, ...], float | None]]:
    """For each block: its role and its doors. If it reads what the same layer's attention wrote, also how the stream
    has been scaled since the layer began.
    """
    children = set(layer.children())
    parts = [part for part in seen if part in children]  # in the order in which they ran
    entering = seen[layer].input
    first = [part for part in parts if same(seen[part].input, entering)]
    later: list[nn.Module] = []
    scale = None

    def door(block: Block, part: nn.Module) -> Door:
        is_its_norm = block.module in seen and same(seen[part].output, seen[block.module].input)
        return Door(block.module, part) if is_its_norm and part is not block.module else Door(part)

    def first_door(block: Block) -> tuple[Door, ...]:
        return tuple(one for part in first if (one := door(block, part)).module is block.module)[:1]

    if attention := found.blocks.get("attention"):
        yield "attention", first_door(attention), None
        between = entering.flatten() + attention.weight / found.carry * seen[attention.writer].output.flatten()
        for part in parts:
            is_later = part not in (*first, attention.module, attention.norm)
            if is_later and (scale := _multiple(seen[part].input.flatten(), between)):
                later = [other for other in parts if same(seen[other].input, seen[part].input)]
                break
    if mlp := found.blocks.get("mlp"):
        yield "mlp", tuple(door(mlp, part) for part in later) or first_door(mlp), scale


def _multiple(values: Tensor, of: Tensor) -> float | None:
    """None unless the one is a multiple of the other."""
    if values.shape != of.shape:
        return None
    factor = values.double() @ of.double() / of.double().square().sum()
    return factor.item() if (values - factor * of).norm() < _ROUNDING * values.norm() else None
