"""Makes traces: forwards, backwards, and along a continuation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import cache_utils

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.base.tasks import Pace, Progress, Task
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import GREEDY, sample, working_bytes
from tokenglass.runtime.layers.probes import ROWS, Probes, stats_of, top_candidates
from tokenglass.runtime.layers.record import Backward, Stats, Trace
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.checkpointing import checkpointed
from tokenglass.runtime.models.hooks import Hooks, hidden_of
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, final_hidden, to_numpy
from tokenglass.runtime.text.tokens import Candidate


@dataclass(frozen=True)
class TraceJob:
    model: str
    encoded: Encoded
    adapter: Adapter
    backward: bool
    max_new_tokens: int

    def workload(self, model: Model) -> Workload:
        tokens = len(self.encoded)
        peak = working_bytes(model, tokens + self.max_new_tokens) + memory.logits_bytes(model, tokens) / 3
        if self.backward:
            peak = max(peak, memory.backward_bytes(model, tokens) + memory.logits_bytes(model, tokens))
        return Workload(2 * self.max_new_tokens + 12, tokens * (6 if self.backward else 3), peak)

    def run(self, network: Network) -> Task[Trace]:
        probes = Probes(network, self.adapter)
        with self.adapter.active(network):
            yield Progress("Tracing the forward pass")
            trace = self._forward(network, probes)
            if self.backward:
                yield Progress("Tracing the backward pass", partial=trace)
                trace = replace(trace, backward=self._backward(network))
            if self.max_new_tokens:
                trace = yield from self._generate(network, probes, trace)
        return trace

    def _forward(self, network: Network, probes: Probes) -> Trace:
        anatomy = network.model.anatomy
        ids = torch.tensor([self.encoded.ids])
        vision: dict[str, Stats] = {}
        with Hooks() as hooks, final_hidden(network) as hidden:
            probes.attach(hooks)
            if self.encoded.pictures and anatomy.vision:
                vision["pixels"] = stats_of(network.inputs(ids, self.encoded.pictures)["pixel_values"])
                _watch_tower(hooks, network.part(anatomy.vision), network.vision_layers, vision)
            has_states = anatomy.recurrent and network.shortcuts.steps
            logits, cache = network.forward(ids, self.encoded.pictures, keep=0, cached=has_states)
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
                facts.index: stats_of(state)
                for facts in anatomy.layers
                if has_states
                and facts.index < len(cache.is_linear)  # MiniMax keeps its linear layers' states apart
                and cache.is_linear[facts.index]
                and (state := cache.get_recurrent_state(facts.index, 0)) is not None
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

        with torch.enable_grad(), Hooks() as hooks, checkpointed(network, len(self.encoded)):
            hooks.after(network.module.get_input_embeddings(), start)
            for layer in network.layers:
                hooks.after(layer, lambda _, output: points.append(hidden_of(output)))
            logits, _ = network.forward(ids, self.encoded.pictures, keep=0)
            gradients = network.gradients(_loss(logits, ids), points)
        saliency = (gradients[0] * points[0].float()).sum(dim=-1)[0]
        require_finite(saliency, "gradients")
        return Backward([stats_of(gradient) for gradient in gradients[1:]], to_numpy(saliency))

    def _generate(self, network: Network, probes: Probes, trace: Trace) -> Task[Trace]:
        # A token is traced when it is fed back in, which is one step after it was drawn.
        steps = sample(network, [self.encoded], GREEDY, self.max_new_tokens + 1)
        drawn = list(next(steps).tokens)
        prompt_tokens = trace.tokens
        pace = Pace(0.2)

        def so_far(logits: Tensor) -> Trace:
            tokens = prompt_tokens + network.model.vocabulary.spell(drawn[:-1], "predicted", after=self.encoded.ids)
            now = probes.trace(tokens, logits[0])
            grown = ("tokens", "layers", "logits", "next", "routing", "outputs")
            return replace(trace, **{name: getattr(now, name) for name in grown})

        with Hooks() as hooks:
            probes.attach(hooks, last_only=True)
            for step in steps:
                probes.logits.add(step.logits)
                drawn += step.tokens
                if pace.due():
                    yield Progress("Generating", step.fraction, so_far(step.logits))
        return so_far(step.logits) if len(drawn) > 1 else trace


def _loss(logits: Tensor, ids: Tensor) -> Tensor:
    blocks = zip(logits[0, :-1].split(ROWS), ids[0, 1:].to(logits.device).split(ROWS), strict=True)
    return torch.cat(
        [functional.cross_entropy(rows.float(), next_ids, reduction="none") for rows, next_ids in blocks]
    ).mean()


def _watch_tower(hooks: Hooks, tower: Any, layers: Sequence[Any], vision: dict[str, Stats]) -> None:
    def note(name: str, _: Any, output: Any) -> None:
        vision[name] = stats_of(hidden_of(output))

    for index, layer in enumerate(layers):
        hooks.after(layer, partial(note, f"vision layer {index}"))
    hooks.after(tower, partial(note, "vision encoder"))


def _predict_further(network: Network, ids: Tensor, logits: Tensor, hidden: Tensor) -> list[list[Candidate]]:
    """The multi-token head's candidates for the tokens after the next one, given the top prediction."""
    shifted = torch.cat([ids[:, 1:].to(logits.device), logits[:, -1:].argmax(dim=-1)], dim=1)
    positions = torch.arange(1, ids.shape[1] + 1, device=logits.device)[None]
    cache = cache_utils.MtpCache(config=network.module.config.get_mtp_config())
    _, further, _ = network.mtp(shifted, hidden, None, positions, cache)
    return [top_candidates(network, row) for row in further[0]]
