"""The size of what flows through each layer, forwards and backwards."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers.cache_utils import MtpCache

from runtime import gpu
from runtime.adapters import resolve
from runtime.catalogue import catalogue
from runtime.config import limits
from runtime.errors import Refusal, require_finite
from runtime.lora import Lora, applied
from runtime.memo import Kept, once
from runtime.network import Hooks, Network, final_hidden, hidden_of, to_numpy
from runtime.prompts import Encoded, prepare, require_room
from runtime.requests import TraceRequest
from runtime.sampling import GREEDY, sample
from runtime.store import store
from runtime.tasks import Pace, Progress, Task
from runtime.tokens import Candidate, Token

_ROWS = 256  # of a large tensor at a time


@dataclass(frozen=True)
class Stats:
    """Over the whole tensor, not a sample of it."""

    shape: tuple[int, ...]
    rms: float
    mean: float
    by_token: np.ndarray  # the RMS of each row


@dataclass(frozen=True)
class Routing:
    experts: np.ndarray  # [tokens, chosen]
    weights: np.ndarray  # as applied
    load: np.ndarray  # tokens for each expert
    output: Stats


@dataclass(frozen=True)
class Backward:
    gradients: list[Stats]  # at each layer's output
    saliency: np.ndarray  # gradient times input, for each prompt token


@dataclass(frozen=True)
class Trace:
    model: str
    tokens: list[Token]
    layers: list[Stats]
    logits: Stats
    next: list[Candidate]
    routing: dict[int, Routing]
    # The rest describes the prompt alone.
    loss: float | None = None
    backward: Backward | None = None
    states: dict[int, Stats] = field(default_factory=dict)
    vision: dict[str, Stats] = field(default_factory=dict)
    mtp: list[list[Candidate]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Meter:
    """Adds up a tensor's statistics as its rows arrive."""

    def __init__(self) -> None:
        self._moments: list[np.ndarray] = []
        self._width = 0

    def add(self, tensor: Tensor) -> "_Meter":
        self._width = tensor.shape[-1]
        for rows in tensor.detach().reshape(-1, self._width).split(_ROWS):
            rows = rows.double()
            self._moments.append(torch.stack([rows.mean(dim=1), rows.square().mean(dim=1)]).cpu().numpy())
        return self

    def stats(self, shape: Sequence[int] = ()) -> Stats:
        means, squares = np.concatenate(self._moments, axis=1)
        whole = tuple(shape) or (1, len(means), self._width)
        return Stats(whole, float(np.sqrt(squares.mean())), float(means.mean()), np.sqrt(squares).astype(np.float32))


def _stats(tensor: Tensor) -> Stats:
    return _Meter().add(tensor).stats(tensor.shape)


def _top(network: Network, logits: Tensor) -> list[Candidate]:
    top = logits.float().softmax(dim=-1).topk(5)
    return list(map(network.model.vocabulary.candidate, top.indices.tolist(), top.values.tolist()))


class _Probes:
    """What is measured for every token, of the prompt and of a continuation alike."""

    def __init__(self, network: Network) -> None:
        self.logits = _Meter()
        self._network = network
        self._layers = [_Meter() for _ in network.layers]
        self._mixtures: dict[int, _Meter] = defaultdict(_Meter)
        self._choices: dict[int, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)

    def attach(self, hooks: Hooks) -> None:
        for facts, layer in zip(self._network.model.anatomy.layers, self._network.layers, strict=True):
            hooks.after(layer, partial(self._output, facts.index))
            if facts.experts:
                hooks.after(self._network.part(facts.experts), partial(self._route, facts.index))

    def _output(self, index: int, _: Any, output: Any) -> None:
        self._layers[index].add(hidden_of(output))

    def _route(self, index: int, inputs: tuple[Any, ...], output: Any) -> None:
        # Read where the experts receive them, so these are the weights that were applied.
        if len(inputs) >= 3 and not inputs[1].is_floating_point():
            self._choices[index].append((inputs[1].cpu().numpy(), to_numpy(inputs[2])))
            self._mixtures[index].add(hidden_of(output))

    def trace(self, tokens: list[Token], last_logits: Tensor) -> Trace:
        routing = {}
        for index, choices in self._choices.items():
            experts, weights = (np.concatenate(part) for part in zip(*choices, strict=True))
            module = self._network.part(self._network.model.anatomy.layers[index].experts or "")
            load = np.bincount(experts.ravel(), minlength=getattr(module, "num_experts", 0))
            routing[index] = Routing(experts, weights, load, self._mixtures[index].stats())
        layers = [meter.stats() for meter in self._layers]
        top = _top(self._network, last_logits)
        return Trace(self._network.model.id, tokens, layers, self.logits.stats(), top, routing)


@dataclass(frozen=True)
class _TraceJob:
    model: str
    encoded: Encoded
    lora: Lora
    backward: bool
    max_new_tokens: int

    def workload(self) -> gpu.Workload:
        return gpu.Workload(2 * self.max_new_tokens + 12, len(self.encoded) * (6 if self.backward else 3))

    def run(self, network: Network) -> Task[Trace]:
        probes = _Probes(network)
        with applied(network, self.lora):
            yield Progress("Tracing the forward pass")
            trace = self._forward(network, probes)
            if self.backward:
                yield Progress("Tracing the backward pass", partial=trace)
                trace = replace(trace, backward=self._backward(network))
            if self.max_new_tokens:
                trace = yield from self._generate(network, probes, trace)
        return trace

    def _forward(self, network: Network, probes: _Probes) -> Trace:
        anatomy, ids = network.model.anatomy, torch.tensor([self.encoded.ids])
        vision: dict[str, Stats] = {}
        with Hooks() as hooks, final_hidden(network) as hidden:
            probes.attach(hooks)
            if self.encoded.pictures and anatomy.vision:
                vision["pixels"] = _stats(network.inputs(ids, self.encoded.pictures)["pixel_values"])
                _watch_tower(hooks, network.part(anatomy.vision), network.vision_layers, vision)
            logits, cache = network.forward(ids, self.encoded.pictures, keep=0, cached=anatomy.recurrent)
        require_finite(logits[0, -1])
        probes.logits.add(logits)
        trace = probes.trace(network.model.vocabulary.spell(self.encoded.ids), logits[0, -1])
        notes = [network.mtp_note] if network.mtp_note else []
        if any(facts.experts and facts.index not in trace.routing for facts in anatomy.layers):
            notes.append("Routing is not shown: this model hands its experts their tokens in an unknown way.")
        return replace(
            trace,
            loss=_loss(logits, ids).item() if len(self.encoded) > 1 else None,
            states={
                facts.index: _stats(state)
                for facts in anatomy.layers
                if facts.kind == "linear" and (state := cache.get_recurrent_state(facts.index, 0)) is not None
            },
            vision=vision,
            mtp=_predict_further(network, ids, logits, hidden[-1]) if network.mtp else [],
            notes=notes,
        )

    def _backward(self, network: Network) -> Backward:
        ids = torch.tensor([self.encoded.ids])
        points: list[Tensor] = []  # the embeddings, then each layer's output

        def start(_: Any, embedded: Tensor) -> Tensor:
            if points or embedded.shape[:2] != ids.shape:
                return embedded
            points.append(embedded.detach().requires_grad_())
            return points[0].clone()

        with torch.enable_grad(), Hooks() as hooks:
            hooks.after(network.module.get_input_embeddings(), start)
            for layer in network.layers:
                hooks.after(layer, lambda _, output: points.append(hidden_of(output)))
            logits, _ = network.forward(ids, self.encoded.pictures, keep=0)
            # `grad`, unlike `backward`, leaves nothing on any tensor.
            gradients = torch.autograd.grad(_loss(logits, ids), points)
        saliency = (gradients[0].float() * points[0].float()).sum(dim=-1)[0]
        require_finite(saliency, "gradients")
        return Backward([_stats(gradient) for gradient in gradients[1:]], to_numpy(saliency))

    def _generate(self, network: Network, probes: _Probes, trace: Trace) -> Task[Trace]:
        # A token is traced when it is fed back in, which is one step after it was drawn.
        steps = sample(network, self.encoded, GREEDY, self.max_new_tokens + 1)
        drawn, prompt_tokens, pace = list(next(steps).tokens), trace.tokens, Pace(0.2)
        with Hooks() as hooks:
            probes.attach(hooks)
            for step in steps:
                probes.logits.add(step.logits)
                tokens = prompt_tokens + network.model.vocabulary.spell(drawn, "predicted", after=self.encoded.ids)
                now = probes.trace(tokens, step.logits[0])
                trace = replace(
                    trace, tokens=tokens, layers=now.layers, logits=now.logits, next=now.next, routing=now.routing
                )
                if pace.due():
                    yield Progress("Generating", len(drawn) / self.max_new_tokens, trace)
                drawn += step.tokens
        return trace


def _loss(logits: Tensor, ids: Tensor) -> Tensor:
    blocks = zip(logits[0, :-1].split(_ROWS), ids[0, 1:].to(logits.device).split(_ROWS), strict=True)
    return torch.cat(
        [functional.cross_entropy(rows.float(), next_ids, reduction="none") for rows, next_ids in blocks]
    ).mean()


def _watch_tower(hooks: Hooks, tower: Any, layers: Sequence[Any], vision: dict[str, Stats]) -> None:
    def note(name: str, _: Any, output: Any) -> None:
        vision[name] = _stats(hidden_of(output))

    for index, layer in enumerate(layers):
        hooks.after(layer, partial(note, f"vision layer {index}"))
    hooks.after(tower, partial(note, "vision encoder"))


def _predict_further(network: Network, ids: Tensor, logits: Tensor, hidden: Tensor) -> list[list[Candidate]]:
    """The multi-token head's candidates for the tokens after the next one, given the top prediction."""
    shifted = torch.cat([ids[:, 1:].to(logits.device), logits[:, -1:].argmax(dim=-1)], dim=1)
    positions = torch.arange(1, ids.shape[1] + 1, device=logits.device)[None]
    cache = MtpCache(config=network.module.config.get_mtp_config())
    _, further, _ = network.mtp(shifted, hidden, None, positions, cache)
    return [_top(network, row) for row in further[0]]


def get_trace(trace_id: str) -> Trace:
    return store().get(trace_id, Trace, "trace_id", "Run /trace again")


def trace(request: TraceRequest) -> Task[Kept[Trace]]:
    model = yield from catalogue().choose(request.model)
    encoded = prepare(model, request).encoded
    require_room(len(encoded), request.max_new_tokens, model.context)
    if request.backward:
        model.require_gradients()
        if not 2 <= len(encoded) <= limits().backward_tokens:
            raise Refusal(f"backward: it takes 2 to {limits().backward_tokens:,} tokens, and got {len(encoded):,}.")
    job = _TraceJob(model.id, encoded, resolve(model, request).lora, request.backward, request.max_new_tokens)
    return (yield from once(job, Trace, gpu.run(job)))
