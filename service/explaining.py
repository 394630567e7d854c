"""Causes as requests: attribution, sweeps and circuits."""

from dataclasses import replace
from typing import TypeVar

from tokenglass.runtime.attention.checking import checked
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.causes import pairs, patching
from tokenglass.runtime.causes.attribution import Attributed, AttributeJob, extremes, mean_over_pairs
from tokenglass.runtime.causes.circuits import CircuitJob
from tokenglass.runtime.causes.edges.jobs import FindCircuitJob, PatchEdgesJob
from tokenglass.runtime.causes.nodes import read_edge
from tokenglass.runtime.causes.pairs import EncodedPair
from tokenglass.runtime.causes.records import Circuit, FoundCircuit, PatchedEdges, Scored, Sweep
from tokenglass.runtime.causes.requests import (
    HEAD_SITES,
    AttributeRequest,
    Cell,
    CircuitRequest,
    FindCircuitRequest,
    PatchEdgesRequest,
    PatchRequest,
    Question,
)
from tokenglass.runtime.causes.sweeps import SweepJob
from tokenglass.runtime.generation.prompts import require_room
from tokenglass.runtime.interventions.kinds import ablations
from tokenglass.runtime.models.jobs import Job
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import gpu, lens
from tokenglass.service.lookup import resolve
from tokenglass.service.services import services

T = TypeVar("T")


def _attributed(model: Model, job: AttributeJob) -> Task[Attributed]:
    split = yield from gpu.run(job)
    encoded = tuple(split.completed[pair] for pair in job.pairs)
    run = checked(model, split.first, ["input"] * len(split.first.encoded), job.adapter, job.zeroed)
    return Attributed(mean_over_pairs(model, encoded[0], split), encoded, split.parts[0].vectors, run)


def attribute(request: AttributeRequest) -> Task[Kept[Attributed]]:
    model = yield from services.catalogue.choose(request.model)
    encoded = pairs.encode_pairs(model, request, propose=request.propose)
    job = AttributeJob(model.id, resolve(model, request).without_training(), encoded, ablations(model, request.ablate))
    kept = yield from services.cache.once(job, Attributed, _attributed(model, job))
    services.cache.remember(replace(job, pairs=kept.record.pairs), kept.id)  # a link names the proposed tokens
    return kept


def promoted(found: Attributed, layer: int, part: int) -> tuple[list[Scored], list[Scored]]:
    """The tokens that a head or an MLP raises and lowers most, in the first pair."""
    model = services.catalogue.model(found.run.model)
    return extremes(model, lens.readout_of(found.run), found.vectors[layer][part])


def _fitting(model: Model, job: SweepJob, method: str) -> SweepJob:
    if method != "gradient":
        seconds = gpu.expected_seconds(model, job.workload(model))
        limits = services.limits
        longest = gpu.longest_work_seconds(model) if model.on_zerogpu else limits.job_seconds
        if seconds <= (min(longest, limits.sweep_seconds) if method == "auto" and not model.quantization else longest):
            return job
        if method == "exact":
            raise Refusal(
                f"an exact sweep would take about {seconds:,.0f} seconds; the limit is {longest:g}. Estimate "
                "it by gradient, or use fewer or shorter prompts.",
                field="method",
            )
    model.require_gradients()
    return replace(job, method="gradient")


def sweep(request: PatchRequest) -> Task[Kept[Sweep]]:
    model = yield from services.catalogue.choose(request.model)
    encoded = pairs.encode_pairs(model, request, needs_corrupt=patching.uses_corrupt(request.kind))
    head = None
    if request.head:
        if request.site != "head":
            raise Refusal("one head is swept at its output, query, key and value at once. Leave it out.", field="site")
        head = (request.head[0], request.head[1])
        _check_cell(model, Cell(site="head", layer=head[0], index=head[1]), 0, "head")
    adapter = resolve(model, request).without_training()
    zeroed = ablations(model, request.ablate)
    exact = SweepJob(model.id, adapter, encoded, request.site, request.kind, "exact", zeroed, head)
    patching.check(encoded, request.kind, by_position=exact.is_by_position)
    job = _fitting(model, exact, request.method)
    return (yield from services.cache.once(job, Sweep, gpu.run(job)))


def _check_cell(model: Model, cell: Cell, tokens: int, field: str) -> None:
    layers = model.anatomy.layers
    if cell.layer >= len(layers):
        raise Refusal(
            f"the model {model.id} has no layer {cell.layer}; it has {len(layers)}, counted from 0.", field=field
        )
    count, things = (layers[cell.layer].heads, "heads") if cell.site in HEAD_SITES else (tokens, "positions")
    if cell.index >= count:
        raise Refusal(f"{cell.index} is out of range; there are {count} {things}, counted from 0.", field=field)


def _two_prompts(model: Model, question: Question) -> tuple[EncodedPair, ...]:
    encoded = pairs.encode_pairs(model, question)
    for at, pair in enumerate(encoded):
        if pair.corrupt is None:
            raise Refusal(
                "a circuit needs a second prompt, which differs from the first where it matters.",
                field=f"pairs[{at}].corrupt",
            )
    if all(pair.clean == pair.corrupt for pair in encoded):
        raise Refusal("it is the same as the first prompt. Change a word.", field="pairs[0].corrupt")
    return encoded


def _in_time(model: Model, job: Job[T]) -> Task[T]:
    """ZeroGPU's own limit is met where the job goes to the device."""
    model.require_gradients()
    seconds = gpu.expected_seconds(model, job.workload(model))
    if not model.on_zerogpu and seconds > (longest := services.limits.job_seconds):
        raise Refusal(
            f"this would take about {seconds:,.0f} seconds; the limit is {longest:g}. Use fewer or shorter prompts.",
            field="pairs",
        )
    return (yield from gpu.run(job))


def find_circuit(request: FindCircuitRequest) -> Task[Kept[FoundCircuit]]:
    """Its partial results have all the edges, and a curve that grows."""
    model = yield from services.catalogue.choose(request.model)
    encoded = _two_prompts(model, request)
    adapter = resolve(model, request).without_training()
    job = FindCircuitJob(model.id, adapter, encoded, ablations(model, request.ablate), request.edges)
    return (yield from services.cache.once(job, FoundCircuit, _in_time(model, job)))


def patch_edges(request: PatchEdgesRequest) -> Task[Kept[PatchedEdges]]:
    model = yield from services.catalogue.choose(request.model)
    encoded = _two_prompts(model, request)
    edges = tuple(read_edge(model, edge, f"edges[{at}]") for at, edge in enumerate(request.edges))
    adapter = resolve(model, request).without_training()
    job = PatchEdgesJob(model.id, adapter, encoded, ablations(model, request.ablate), edges, request.keep)
    return (yield from services.cache.once(job, PatchedEdges, _in_time(model, job)))


def apply_circuit(request: CircuitRequest) -> Task[Kept[Circuit]]:
    model = yield from services.catalogue.choose(request.model)
    encoded = pairs.encode_pairs(model, request, needs_corrupt=patching.uses_corrupt(request.kind))
    patching.check(encoded, request.kind, by_position=any(cell.site not in HEAD_SITES for cell in request.cells))
    for at, cell in enumerate(request.cells):
        _check_cell(model, cell, len(encoded[0].clean), f"cells[{at}]")
    require_room(len(encoded[0].clean), request.max_new_tokens, model.context)
    places = tuple(dict.fromkeys((cell.site, cell.layer, cell.index) for cell in request.cells))
    adapter = resolve(model, request).without_training()
    zeroed = ablations(model, request.ablate)
    job = CircuitJob(model.id, adapter, encoded, places, request.kind, request.max_new_tokens, zeroed)
    return (yield from services.cache.once(job, Circuit, gpu.run(job)))
