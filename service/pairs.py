"""A comparison's two models: which they are, and how a job comes to have both on the device."""

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.changes.requests import Comparison
from tokenglass.runtime.changes.sides import ComparisonJob, Pair, Side
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.service.services import services

T = TypeVar("T")


def choose(request: Comparison) -> Task[Pair]:
    catalogue = services.catalogue
    name = request.against_model
    if name is not None and name not in catalogue.offered_ids():
        offered = ", ".join(catalogue.offered_ids())
        raise Refusal(f"that model is not offered here. Choose one of {offered}.", field="against_model")
    model = yield from catalogue.choose(request.model)
    if name in (None, model.id):
        return Pair(model, model)
    pair = Pair(model, (yield from catalogue.choose(name)))
    pair.require_one_tokenizer()
    catalogue.require_room_for_both(pair.after, pair.before)
    return pair


def of(job: ComparisonJob[T]) -> Pair:
    return Pair(services.catalogue.model(job.after.model), services.catalogue.model(job.before.model))


@dataclass(frozen=True)
class OnBothSides(Generic[T]):
    """A comparison as a job for the device."""

    comparison: ComparisonJob[T]

    @property
    def model(self) -> str:
        return self.comparison.after.model

    def workload(self, model: Model) -> Workload:
        ours = self.comparison.workload(model)
        pair = of(self.comparison)
        if pair.is_one_model:
            return ours
        theirs = self.comparison.workload(pair.before)
        return replace(
            ours,
            passes=max(ours.passes, theirs.passes),
            tokens=max(ours.tokens, theirs.tokens),
            memory=max(ours.memory, theirs.memory),
            beside=pair.before,
        )

    def run(self, network: Network) -> Task[T]:
        job = self.comparison
        other = yield from services.catalogue.resident(job.before.model, beside=self.model)
        return (yield from job.run(Side(network, job.after), Side(other, job.before)))
