"""What a head does at the position where it matters: where it looks, what it writes, and what that may be called.

The behaviours are those of Wang and others (2022), arXiv:2211.00593, measured on the question's own prompts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from tokenglass.runtime.causes import decomposition
from tokenglass.runtime.causes.edges.passes import Graph, Recording
from tokenglass.runtime.causes.edges.wiring import Stage
from tokenglass.runtime.causes.frozen import freeze
from tokenglass.runtime.causes.nodes import Node
from tokenglass.runtime.causes.records import Behaviour, CircuitHead, scored
from tokenglass.runtime.models.attention_function import Call, rewritten, tapped
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.readout import Readout, widening

BEHAVIOURS: tuple[Behaviour, ...] = get_args(Behaviour)
_LEAST_SHARE = 0.25  # of all its attention, for a head to be named
_EXTREME_TOKENS = 10  # a head copies a token if that is among the so many that it raises most
_LISTED_TOKENS = 5
_OTHER_POSITIONS = 7


class _Looking(NamedTuple):
    attention: Tensor  # [pairs, heads, tokens], from where each head matters
    usually_previous: Tensor  # [pairs, heads]: the mean weight on the token before, from positions all over the prompt


@dataclass(frozen=True)
class Extremes:
    """[pairs, tokens]: the tokens that a head raises or lowers most, and by how much."""

    ids: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Observed:
    """One head, on one batch."""

    positions: Tensor  # [pairs]
    attention: Tensor  # [pairs, tokens]
    up: Extremes
    down: Extremes
    shares: Tensor  # [pairs, behaviours]


def device_readout(graph: Graph, readout: Readout, clean: Recording) -> Readout:
    """From a part of the stream after the final norm to its part of the logits. Refused where that is not linear."""
    network = graph.network
    last = clean.streams[graph.wiring.stages[-1]][:, -1:]
    normed = network.part(network.model.anatomy.final_norm or "")(last)[:, 0].float().cpu()
    readout = decomposition.checked_readout(network, readout, normed, clean.logits[:, -1].float().cpu())
    if not network.model.on_cpu:
        readout = replace(readout, weight=network.part(network.model.anatomy.head).weight.detach(), multiply=widening)
    return replace(readout, bias=None, cap=None)


@dataclass(frozen=True)
class Observer:
    graph: Graph
    readout: Readout | None  # None where what a head writes cannot be read as tokens
    value_biases: dict[int, Tensor]

    def observe(
        self, heads: Sequence[Node], ids: Tensor, clean: Recording, by_position: Tensor
    ) -> Iterator[tuple[Node, Observed]]:
        """`by_position` is the sources' scores, as [sources, pairs, tokens]."""
        wiring = self.graph.wiring
        matters = ids.shape[1] - 1 - by_position.abs().flip(2).argmax(dim=2).cpu()  # the later one, on a tie
        stages = [stage for stage in wiring.stages if stage.inlets]
        looking = _attention(self.graph.network, ids, {stage.layer: matters[stage.sources] for stage in stages})
        for stage in stages:
            numbers = torch.tensor([head.head for head in heads if head.layer == stage.layer], dtype=torch.long)
            if not len(numbers):
                continue
            positions = matters[stage.sources][numbers]
            logits = self._logits(stage, numbers, positions, clean)
            for number, at, its_logits in zip(numbers.tolist(), positions, logits, strict=True):
                weights, usually_previous = (values[:, number] for values in looking[stage.layer])
                up, down = (_extremes(its_logits, largest=largest) for largest in (True, False))
                shares = _shares(ids, at, weights, usually_previous, up.ids, down.ids)
                yield Node("attention", stage.layer, number), Observed(at, weights, up, down, shares)

    def _logits(self, stage: Stage, heads: Tensor, positions: Tensor, clean: Recording) -> Tensor:
        """[heads, pairs, vocabulary]: what each head adds to the logits at its positions, against their mean."""
        if self.readout is None:
            return torch.zeros(*positions.shape, 0, dtype=torch.float32)
        network = self.graph.network
        written = clean.written[stage]
        assert written.heads is not None
        parts = self.graph.by_head(stage, written._replace(heads=written.heads - self.value_biases[stage.layer]), heads)
        pairs = torch.arange(positions.shape[1])
        last = self.graph.wiring.stages[-1]
        vectors = parts[torch.arange(len(heads))[:, None], pairs, positions] * stage.writes * last.reads
        streams = clean.streams[last][pairs, positions].flatten(0, 1).float()
        final = freeze(network.part(network.model.anatomy.final_norm or ""), streams, network.module.dtype)
        logits = self.readout(final(vectors.flatten(0, 1)[:, None])[:, 0].cpu())
        logits = logits[:, : len(network.model.vocabulary.tokenizer)]
        return (logits - logits.mean(dim=1, keepdim=True)).unflatten(0, positions.shape)


def _extremes(logits: Tensor, *, largest: bool) -> Extremes:
    top = logits.topk(min(_EXTREME_TOKENS, logits.shape[1]), largest=largest)
    return Extremes(top.indices, top.values)


def _attention(network: Network, ids: Tensor, positions: dict[int, Tensor]) -> dict[int, _Looking]:
    """By layer, from `positions` [heads, pairs].

    A head's output is its weights times the values, so its gradient for the values is those weights, with whatever
    window, cap or sink the family has. Each of the output's channels is asked about one position, so no whole
    attention matrix is needed.
    """
    found = {}
    last = ids.shape[1] - 1

    def watch(call: Call) -> Call:
        call = call.ungrouped()
        return replace(call, value=call.value.detach().requires_grad_())

    def read(call: Call, output: Tensor) -> Tensor:
        if (layer := network.layer_of[call.module]) in positions:
            at = positions[layer]
            others = torch.linspace(min(2, last), last, min(_OTHER_POSITIONS, output.shape[-1] - 1)).long().unique()
            channels = 1 + torch.arange(len(others))
            total = output[torch.arange(at.shape[1]), at, torch.arange(len(at))[:, None], 0].sum()
            total = total + output.transpose(1, 2)[:, :, others, channels].sum()
            weights = torch.autograd.grad(total, call.value)[0].float().cpu()  # [pairs, heads, tokens, channels]
            found[layer] = _Looking(weights[..., 0].clone(), weights[:, :, others - 1, channels].mean(dim=2))
        return output.detach()

    with torch.enable_grad(), rewritten(watch), tapped(read):
        network.forward(ids)
    return found


def _shares(
    ids: Tensor, positions: Tensor, attention: Tensor, usually_previous: Tensor, raised: Tensor, lowered: Tensor
) -> Tensor:
    """[pairs, behaviours]: how much of the attention goes to the tokens that each behaviour would look at."""
    distance = positions[:, None] - torch.arange(ids.shape[1])
    is_earlier_copy = (ids == ids.gather(1, positions[:, None])) & (distance > 0)
    targets: dict[Behaviour, Tensor] = {
        "previous token": distance == 1,
        "duplicate token": is_earlier_copy,
        "induction": is_earlier_copy.roll(1, dims=1),
        "copies": (ids[:, :, None] == raised[:, None]).any(dim=2),
        "suppresses": (ids[:, :, None] == lowered[:, None]).any(dim=2),
    }
    # Not the first token: that is where a head rests when it has nothing to do.
    shares = {name: (attention * is_target)[:, 1:].sum(dim=1) for name, is_target in targets.items()}
    # A head may look for a word that only happens to stand just before.
    shares["previous token"] = shares["previous token"].minimum(usually_previous)
    return torch.stack([shares[name] for name in BEHAVIOURS], dim=1)


def summarise(model: Model, head: Node, batches: Sequence[Observed]) -> CircuitHead:
    first = batches[0]
    position = int(first.positions[0])
    means = torch.cat([observed.shares for observed in batches]).mean(dim=0)
    shares = dict(zip(BEHAVIOURS, means.tolist(), strict=True))
    elsewhere = torch.cat([observed.attention[:, 1:].sum(dim=1) for observed in batches]).mean().item()
    up, down = (
        scored(model, side.ids[0, :_LISTED_TOKENS].tolist(), side.logits[0, :_LISTED_TOKENS].tolist())
        for side in (first.up, first.down)
    )
    return CircuitHead(
        name=head.name,
        position=position,
        attention=first.attention[0, : position + 1].tolist(),
        up=up,
        down=down,
        shares=shares,
        behaviour=behaviour_of(shares, elsewhere),
    )


def behaviour_of(shares: dict[Behaviour, float], elsewhere: float) -> Behaviour | None:
    """The first that takes most of the attention `elsewhere` than on the first token, and enough of it all."""
    return next((name for name in BEHAVIOURS if shares[name] >= _LEAST_SHARE and shares[name] > elsewhere / 2), None)
