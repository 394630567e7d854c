"""All that a request adds to the base model: a LoRA, steering vectors, or both."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from tokenglass.runtime.adapters import lora as low_rank
from tokenglass.runtime.adapters.lineage import Lineage, merged
from tokenglass.runtime.adapters.lora import Lora
from tokenglass.runtime.adapters.training_state import StepSummary, TrainingState
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import Intervention, Steer
from tokenglass.runtime.models.anatomy import Anatomy
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.serving.result_cache import fingerprint


@dataclass(frozen=True)
class Adapter:
    model: str
    lora: Lora
    training: TrainingState | None = None
    steering: tuple[Steer, ...] = ()
    lineage: Lineage = field(default_factory=Lineage)

    @property
    def history(self) -> tuple[StepSummary, ...]:
        return self.training.history if self.training else ()

    @property
    def is_base(self) -> bool:
        return not (self.lora or self.steering)

    def without_training(self) -> "Adapter":
        """For a job that only runs it: an optimiser's state is twice the adapter's size."""
        return replace(self, training=None)

    def fingerprint(self, interventions: Sequence[Intervention] = ()) -> bytes:
        """Of all that is applied to the model."""
        return fingerprint((self.lora, self.steering, tuple(interventions)))

    def without_layers(self, anatomy: Anatomy, layers: Collection[int]) -> "Adapter":
        prefixes = tuple(f"{facts.path}." for facts in anatomy.layers if facts.index in layers)
        lora = {path: factors for path, factors in self.lora.items() if not path.startswith(prefixes)}
        return Adapter(self.model, lora, steering=tuple(one for one in self.steering if one.layer not in layers))

    def active(self, network: Network) -> AbstractContextManager[None]:
        """For one block. Whoever switches it on again and again keeps a `LoadedAdapter`."""
        return LoadedAdapter(network, self).active()


class LoadedAdapter:
    """An adapter with its factors on the network's device. It is on the model only inside `active`."""

    def __init__(self, network: Network, adapter: Adapter) -> None:
        self.network = network
        self.adapter = adapter
        self.factors = low_rank.to_device(network, adapter.lora)

    @cached_property
    def key(self) -> bytes:
        return self.adapter.fingerprint()

    @contextmanager
    def active(self) -> Iterator[None]:
        with low_rank.hooked(self.network, self.factors), intervening(self.network, self.adapter.steering):
            yield


def base_of(model: str) -> Adapter:
    return Adapter(model, {})


def stack(model: str, uses: Sequence[tuple[Adapter, float]]) -> Adapter:
    """Several adapters, each with its strength, as one."""
    uses = [(adapter, strength) for adapter, strength in uses if strength]
    steering = [replace(one, vector=one.vector * strength) for adapter, strength in uses for one in adapter.steering]
    return Adapter(
        model,
        low_rank.stack([(adapter.lora, strength) for adapter, strength in uses]),
        steering=tuple(steering),
        lineage=merged([adapter.lineage for adapter, _ in uses]),
    )
