"""Measures tensors as they pass, a few rows at a time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.layers.record import READABLE_TOKENS, Outputs, Routing, Stats, Trace
from tokenglass.runtime.models.hooks import Hooks, hidden_of
from tokenglass.runtime.models.network import Network, to_numpy
from tokenglass.runtime.text.tokens import Candidate, Token

ROWS = 256  # of a large tensor at a time


class _Meter:
    """Adds up a tensor's statistics as its rows arrive."""

    def __init__(self) -> None:
        self._moments: list[Tensor] = []  # on the device until they are asked for
        self._width = self.rows = 0

    def add(self, tensor: Tensor) -> "_Meter":
        self._width = tensor.shape[-1]
        for rows in tensor.detach().reshape(-1, self._width).split(ROWS):
            self.rows += len(rows)
            rows = rows.double()
            self._moments.append(torch.stack([rows.mean(dim=1), rows.square().mean(dim=1)]))
        return self

    def stats(self, shape: Sequence[int] = ()) -> Stats:
        means, squares = torch.cat(self._moments, dim=1).cpu().numpy()
        whole = tuple(shape) or (1, len(means), self._width)
        return Stats(whole, float(np.sqrt(squares.mean())), float(means.mean()), np.sqrt(squares).astype(np.float32))


def stats_of(tensor: Tensor) -> Stats:
    return _Meter().add(tensor).stats(tensor.shape)


def top_candidates(network: Network, logits: Tensor) -> list[Candidate]:
    top = logits.float().softmax(dim=-1).topk(5)
    return list(map(network.model.vocabulary.candidate, top.indices.tolist(), top.values.tolist()))


def normed_output(network: Network, output: Any) -> Tensor | None:
    """What a lens reads: a layer's output after the final norm. None unless it is [rows, tokens, hidden]."""
    anatomy = network.model.anatomy
    hidden = hidden_of(output)
    if hidden.ndim != 3 or hidden.shape[2] != anatomy.hidden:
        return None
    return network.part(anatomy.final_norm)(hidden) if anatomy.final_norm else hidden.clone()


class Probes:
    """What is measured for every token, of the prompt and of a continuation alike."""

    def __init__(self, network: Network, adapter: Adapter) -> None:
        self.logits = _Meter()
        self._network = network
        self._adapter = adapter
        self._rows = slice(None)
        self._normed: list[list[Tensor]] = [[] for _ in network.layers]
        self._layers = [_Meter() for _ in network.layers]
        self._mixtures: dict[int, _Meter] = defaultdict(_Meter)
        self._choices: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def attach(self, hooks: Hooks, *, last_only: bool = False) -> None:
        """`last_only` is for decoding, where a model without a cache reads the whole text for each new token."""
        self._rows = slice(-1 if last_only else None, None)
        for facts, layer in zip(self._network.model.anatomy.layers, self._network.layers, strict=True):
            hooks.after(layer, partial(self._output, facts.index))
            if facts.experts:
                hooks.after(self._network.part(facts.experts), partial(self._route, facts.index))

    def _output(self, index: int, _: Any, output: Any) -> None:
        hidden = hidden_of(output)[:, self._rows]
        self._layers[index].add(hidden)
        if (normed := normed_output(self._network, hidden[:, -READABLE_TOKENS:])) is not None:
            self._normed[index].append(normed[0])

    def _outputs(self, last_logits: Tensor) -> Outputs | None:
        if not all(self._normed):
            return None
        normed = tuple(to_numpy(torch.cat(parts)[-READABLE_TOKENS:]) for parts in self._normed)
        return Outputs(self._network.model.id, self._adapter, normed, to_numpy(last_logits))

    def _route(self, index: int, inputs: tuple[Any, ...], output: Any) -> None:
        # Read where the experts receive them, so these are the weights that were applied.
        if len(inputs) >= 3 and not inputs[1].is_floating_point():
            experts, weights, mixture = (part.flatten(0, -2)[self._rows] for part in (*inputs[1:3], hidden_of(output)))
            self._choices[index].append((experts, weights))
            self._mixtures[index].add(mixture)

    def trace(self, tokens: list[Token], last_logits: Tensor) -> Trace:
        routing = {}
        for index, choices in self._choices.items():
            chosen, applied = (torch.cat(part) for part in zip(*choices, strict=True))
            experts = chosen.cpu().numpy()
            weights = to_numpy(applied)
            module = self._network.part(self._network.model.anatomy.layers[index].experts or "")
            load = np.bincount(experts.ravel(), minlength=getattr(module, "num_experts", 0))
            routing[index] = Routing(experts, weights, load, self._mixtures[index].stats())
        layers = [meter.stats() for meter in self._layers if meter.rows == len(tokens)]
        if len(layers) < len(self._layers):
            raise Refusal(
                f"{self._network.model.id} cannot be traced: its layers do not put out one vector for each token."
            )
        top = top_candidates(self._network, last_logits)
        outputs = self._outputs(last_logits)
        return Trace(self._network.model.id, tokens, layers, self.logits.stats(), top, routing, outputs)
