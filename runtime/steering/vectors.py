"""Makes a steering vector for one layer, and tries it on a text."""

from dataclasses import dataclass

from tokenglass.runtime.adapters.adapter import Adapter, stack
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes.attribution import extremes
from tokenglass.runtime.causes.decomposition import readout_with
from tokenglass.runtime.causes.frozen import freeze
from tokenglass.runtime.causes.records import Scored
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import greedy_reply, working_bytes
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, to_numpy
from tokenglass.runtime.steering.contrast import Contrast, Ids, Sides, read_contrast
from tokenglass.runtime.steering.records import Steering


@dataclass(frozen=True)
class MadeVector:
    vector: Adapter
    numbers: Steering


@dataclass(frozen=True)
class SteeringJob:
    model: str
    adapter: Adapter
    sides: Sides
    layer: int
    text: str
    scale: float
    max_new_tokens: int

    def workload(self, model: Model) -> Workload:
        lengths = self.sides.lengths
        tried = len(model.encode_raw(self.text)) + self.max_new_tokens if self.text else 0
        passes = len(lengths) + (2 * self.max_new_tokens if self.text else 0)
        return Workload(passes + 2, sum(lengths) + 2 * tried, working_bytes(model, max(*lengths, tried)))

    def run(self, network: Network) -> Task[MadeVector]:
        with self.adapter.active(network):
            contrast = yield from read_contrast(network, self.sides, [self.layer])
        yield Progress("Trying the vector")
        plain = self._continued(network, self.adapter)
        made = vector_of(network, self.adapter, contrast, self.layer, self.text, plain)
        made.numbers.scale = self.scale
        made.numbers.steered = self._continued(
            network, stack(self.model, [(self.adapter, 1), (made.vector, self.scale)])
        )
        return made

    def _continued(self, network: Network, adapter: Adapter) -> str:
        if not (self.text and self.max_new_tokens):
            return ""
        prompt = Encoded(network.model.encode_raw(self.text))
        with adapter.active(network):
            return text_of(network.model, prompt, greedy_reply(network, prompt, self.max_new_tokens))


def text_of(model: Model, prompt: Encoded, reply: Ids) -> str:
    return "".join(token.text for token in model.vocabulary.spell(reply, after=prompt.ids) if not token.special)


def vector_of(
    network: Network, adapter: Adapter, contrast: Contrast, layer: int, prompt: str, plain: str
) -> MadeVector:
    """At strength 0, until somebody tries another."""
    toward, away = _nearest(network, adapter, contrast, layer)
    numbers = Steering(
        layer=layer,
        norm=contrast.vector(layer).norm().item(),
        usual_norm=contrast.usual_norm(layer),
        toward=toward,
        away=away,
        prompt=prompt,
        scale=0.0,
        steered=plain,
        plain=plain,
    )
    return MadeVector(Adapter(network.model.id, {}, steering=(contrast.steer(layer),)), numbers)


def _nearest(network: Network, adapter: Adapter, contrast: Contrast, layer: int) -> tuple[list[Scored], list[Scored]]:
    """Read as if it reached the final norm unchanged."""
    vector = contrast.vector(layer)
    norm = network.model.anatomy.final_norm
    readout = readout_with(network, adapter)
    if norm is None or len(vector) != readout.weight.shape[1] or not vector.any():
        return [], []
    last_output = contrast.negative[max(contrast.negative)][-1:]
    final = freeze(network.part(norm), last_output, network.module.dtype)
    return extremes(network.model, readout, to_numpy(final(vector[None, None])[0, 0]))
