"""Lets each head's query, key and value have an input of its own, in a block that takes one input for all of them.

A block first sends its input through linear projections. Each reader uses a span of their outputs, which is found by
gradient, so no family's layout is written down here. Readers whose spans overlap, such as the keys of heads that share
them, are put into different rounds, and the block is started once for each round.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.interventions import stream
from tokenglass.runtime.interventions.sites import SITES
from tokenglass.runtime.models.attention_function import Call, rewritten
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import some_text

_INLETS = ("query", "key", "value")
# Gets a round, a projection's path and its output, and returns the output to go on with.
Projected = Callable[[int, str, Tensor], Tensor]


class Span(NamedTuple):
    projection: str  # its path
    outputs: slice

    def overlaps(self, other: "Span") -> bool:
        meet = self.outputs.start < other.outputs.stop and other.outputs.start < self.outputs.stop
        return meet and self.projection == other.projection


@dataclass(frozen=True)
class Inlets:
    """A block's readers: all its heads' queries, then their keys, then their values."""

    spans: tuple[tuple[Span, ...], ...]  # by reader
    rounds: tuple[int, ...]  # by reader

    @property
    def projections(self) -> list[str]:
        return list(dict.fromkeys(span.projection for spans in self.spans for span in spans))


class _RoundIsOver(Exception):
    """Leaves a block as soon as it has made its queries, keys and values."""


def split(network: Network, hooks: Hooks, block: nn.Module, inlets: Inlets, projected: Projected) -> None:
    """Attention gets each reader's vectors from that reader's round. Round 0 comes last, and goes on to the end."""
    forward = block.forward
    calls: dict[int, Call] = {}
    current = 0

    def collect(call: Call) -> Call:
        calls[current] = call
        if current:
            raise _RoundIsOver
        return _gathered(calls, inlets.rounds) if len(calls) > 1 else call

    def in_rounds(*arguments: Any, **options: Any) -> Any:
        nonlocal current
        with rewritten(collect):
            for current in range(max(inlets.rounds), -1, -1):  # noqa: B007 (the hooks read it)
                with suppress(_RoundIsOver):
                    output = forward(*arguments, **options)
        calls.clear()
        return output

    hooks.instead(block, in_rounds)
    for path in inlets.projections:
        hooks.on_output(network.part(path), partial(lambda path, output: projected(current, path, output), path))


def _gathered(calls: dict[int, Call], rounds: tuple[int, ...]) -> Call:
    heads = calls[0].query.shape[1]
    gathered: dict[str, Any] = {}
    for name, of_heads in zip(_INLETS, torch.tensor(rounds).view(-1, heads), strict=True):
        vectors = torch.stack([getattr(calls[at], name) for at in range(len(calls))], dim=1)  # [rows, rounds, ...]
        shared = torch.arange(heads) // (heads // vectors.shape[2])
        gathered[name] = vectors[:, of_heads, shared]
    return replace(calls[0], **gathered)


class _Trace:
    """One attention block in a pass whose only gradients lead from the block's inside to its projections' outputs."""

    def __init__(self, network: Network, hooks: Hooks, layer: int, block: nn.Module) -> None:
        self._network = network
        self._layer = layer
        self._heads = network.model.anatomy.layers[layer].heads
        self._noise = torch.Generator().manual_seed(layer)
        self._input: Tensor | None = None
        self._projected: dict[str, Tensor] = {}
        self._calls: list[Call] = []
        self._outputs = torch.zeros(())
        SITES["head"](network, hooks, layer, self._note_outputs)  # first, as it may run the model
        hooks.on_input(block, self._note_input)
        inside = set(block.modules())
        for path in network.model.anatomy.linears:
            if path.startswith(f"{network.model.anatomy.layers[layer].path}.") and network.part(path) in inside:
                hooks.after(network.part(path), partial(self._project, path))
        hooks.enter_context(rewritten(self._attend))

    def _note_input(self, values: Tensor) -> None:
        self._input = values

    def _project(self, path: str, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        """Noise stands in for the output: real values may saturate a gate, which would hide a part of its span."""
        if self._input is None or not same(inputs[0], self._input):
            return None
        self._projected[path] = self._like(output).requires_grad_()
        return self._projected[path].clone()

    def _attend(self, call: Call) -> Call:
        if self._network.layer_of.get(call.module) != self._layer:
            return call
        self._calls.append(call.ungrouped())
        return replace(call, query=call.query.detach(), key=call.key.detach(), value=call.value.detach())

    def _note_outputs(self, values: Tensor) -> Tensor:
        self._outputs = values.transpose(1, 2)
        return values.detach()

    def _like(self, values: Tensor) -> Tensor:
        return torch.randn(values.shape, generator=self._noise, dtype=torch.float32).to(values.detach())

    def _spans(self, *used: Tensor) -> list[tuple[Span, ...]]:
        """By head: the outputs that it depends on. Each is [rows, heads, tokens, size], and row h speaks for head h."""
        total = sum((values * self._like(values)).diagonal().sum() for values in used)
        spans: list[tuple[Span, ...]] = [()] * self._heads
        if not (isinstance(total, Tensor) and total.requires_grad):
            return spans
        outputs = list(self._projected.values())
        gradients = torch.autograd.grad(total, outputs, retain_graph=True, materialize_grads=True)
        for path, gradient in zip(self._projected, gradients, strict=True):
            is_used = gradient.reshape(len(used[0]), -1, gradient.shape[-1]).ne(0).any(dim=1).cpu()
            for head, row in enumerate(is_used[: self._heads]):
                if len(features := row.nonzero()):
                    spans[head] += (Span(path, slice(int(features[0]), int(features[-1]) + 1)),)
        return spans

    def inlets(self) -> Inlets | None:
        if not self._projected or [call.query.shape[1] for call in self._calls] != [self._heads]:
            return None
        (call,) = self._calls
        # A gate on a head's output is read where the query is, and counts as a part of it.
        spans = [*self._spans(call.query, self._outputs), *self._spans(call.key), *self._spans(call.value)]
        if not all(spans):
            raise Refusal(f"layer {self._layer} takes its keys and values from another layer")
        rounds = _rounds(spans)
        has_gates = any(self._spans(self._outputs))
        return None if has_gates and any(rounds[: self._heads]) else Inlets(tuple(spans), rounds)


def _rounds(readers: list[tuple[Span, ...]]) -> tuple[int, ...]:
    """For each reader, the first round in which no other uses its spans."""
    taken: list[list[Span]] = [[] for _ in readers]
    rounds = []
    for spans in readers:
        is_free = (not any(span.overlaps(other) for span in spans for other in others) for others in taken)
        rounds.append(next(at for at, free in enumerate(is_free) if free))
        taken[rounds[-1]] += spans
    return tuple(rounds)


def same(one: Tensor, other: Tensor) -> bool:
    """Also where a family runs its tokens as one list."""
    return one.numel() == other.numel() and torch.equal(one.flatten(), other.flatten().to(one))


def find(network: Network) -> dict[int, Inlets]:
    """By layer, for the attention blocks that can be split by head."""
    facts = network.model.anatomy.layers
    blocks = {
        layer: found.blocks["attention"].module
        for layer, found in enumerate(stream.layer_sums(network))
        if facts[layer].kind != "linear" and stream.head_projection(network, layer)
    }
    with torch.enable_grad():
        with Hooks() as hooks:
            traces = {layer: _Trace(network, hooks, layer, block) for layer, block in blocks.items()}
            rows = max((facts[layer].heads for layer in blocks), default=1)
            network.forward(torch.tensor([some_text(network, 2)[:2]] * rows))
        return {layer: inlets for layer, trace in traces.items() if (inlets := trace.inlets())}
