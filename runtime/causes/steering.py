"""Makes a steering vector from contrasting texts, and tries it (Turner and others, 2023; arXiv:2308.10248)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter, stack
from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes.attribution import extremes
from tokenglass.runtime.causes.decomposition import readout_with
from tokenglass.runtime.causes.frozen import freeze
from tokenglass.runtime.causes.pairs import Ids
from tokenglass.runtime.causes.records import Scored, Steering
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import greedy_reply, working_bytes
from tokenglass.runtime.interventions.applying import at_last_token, reading
from tokenglass.runtime.interventions.kinds import Steer
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, to_numpy


@dataclass(frozen=True)
class MadeVector:
    vector: Adapter
    numbers: Steering


@dataclass(frozen=True)
class SteeringJob:
    model: str
    adapter: Adapter
    positive: tuple[Ids, ...]
    negative: tuple[Ids, ...]
    layer: int
    text: str
    scale: float
    max_new_tokens: int

    def workload(self, model: Model) -> Workload:
        lengths = list(map(len, self.positive + self.negative))
        tried = len(model.encode_raw(self.text)) + self.max_new_tokens if self.text else 0
        passes = len(lengths) + (2 * self.max_new_tokens if self.text else 0)
        return Workload(passes + 2, sum(lengths) + 2 * tried, working_bytes(model, max(*lengths, tried)))

    def run(self, network: Network) -> Task[MadeVector]:
        outputs = []
        with self.adapter.active(network), reading(network, "output", at_last_token) as found:
            for number, ids in enumerate(texts := self.positive + self.negative):
                yield Progress("Reading the texts", number / len(texts))
                network.forward(torch.tensor([ids]))
                if self.layer not in found:
                    raise Refusal(
                        f"Tokenglass cannot reach the output of layer {self.layer} in {self.model}.", field="layer"
                    )
                outputs.append(found[self.layer][0])
        rows = torch.stack(outputs)
        require_finite(rows, "hidden states")
        difference = rows[: len(self.positive)].mean(dim=0) - rows[len(self.positive) :].mean(dim=0)
        vector = Adapter(self.model, {}, steering=(Steer(self.layer, to_numpy(difference)),))
        toward, away = self._nearest(network, difference, found[max(found)])
        yield Progress("Trying the vector")
        numbers = Steering(
            layer=self.layer,
            norm=difference.norm().item(),
            usual_norm=rows.norm(dim=1).mean().item(),
            toward=toward,
            away=away,
            prompt=self.text,
            scale=self.scale,
            steered=self._continued(network, stack(self.model, [(self.adapter, 1), (vector, self.scale)])),
            plain=self._continued(network, self.adapter),
        )
        return MadeVector(vector, numbers)

    def _nearest(self, network: Network, vector: Tensor, last_output: Tensor) -> tuple[list[Scored], list[Scored]]:
        """Read as if it reached the final norm unchanged."""
        norm = network.model.anatomy.final_norm
        readout = readout_with(network, self.adapter)
        if norm is None or len(vector) != readout.weight.shape[1] or not vector.any():
            return [], []
        final = freeze(network.part(norm), last_output, network.module.dtype)
        return extremes(network.model, readout, to_numpy(final(vector[None, None])[0, 0]))

    def _continued(self, network: Network, adapter: Adapter) -> str:
        if not (self.text and self.max_new_tokens):
            return ""
        prompt = Encoded(network.model.encode_raw(self.text))
        with adapter.active(network):
            ids = greedy_reply(network, prompt, self.max_new_tokens)
        tokens = network.model.vocabulary.spell(ids, after=prompt.ids)
        return "".join(token.text for token in tokens if not token.special)
