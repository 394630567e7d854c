"""Endpoints that find which parts of a model cause an answer."""

from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.causes import pairs, requests
from tokenglass.runtime.causes.records import FoundCircuit, Sweep
from tokenglass.service import explaining
from tokenglass.service.services import services
from tokenglass.ui.api.endpoint import Endpoint


def _tokens(request: requests.Question) -> Task[Json]:
    """The first prompt's, in the shape that the other endpoints give."""
    model = yield from services.catalogue.choose(request.model)
    first = pairs.encode_pairs(model, request.model_copy(update={"pairs": request.pairs[:1]}), propose=True)[0]
    return {"tokens": [token.as_json() for token in model.vocabulary.spell(first.clean)]}


def patch(request: requests.PatchRequest) -> Task[Json]:
    """Replace each cell of a site in turn, and stream the metric layer by layer."""
    tokens = yield from _tokens(request)

    def as_json(sweep: Sweep) -> Json:
        return sweep.model_dump() | tokens

    return as_json((yield from with_partials(explaining.sweep(request), as_json)).record)


def attribute(request: requests.AttributeRequest) -> Task[Json]:
    """Split the logit difference into what each head and MLP writes directly."""
    return (yield from explaining.attribute(request)).record.numbers.model_dump() | (yield from _tokens(request))


def circuit(request: requests.CircuitRequest) -> Task[Json]:
    """Patch several cells together: the prediction, the text that follows, and each head's part, before and after."""
    return (yield from explaining.apply_circuit(request)).record.model_dump()


def find_circuit(request: requests.FindCircuitRequest) -> Task[Json]:
    """Score every edge, keep the largest, and stream how faithful the circuit is at several sizes."""
    tokens = yield from _tokens(request)

    def as_json(found: FoundCircuit) -> Json:
        return found.model_dump() | tokens

    return as_json((yield from with_partials(explaining.find_circuit(request), as_json)).record)


def patch_edges(request: requests.PatchEdgesRequest) -> Task[Json]:
    """The metric with these edges corrupted, or with all the others."""
    return (yield from explaining.patch_edges(request)).record.model_dump()


ENDPOINTS = [
    Endpoint(patch, requests.PatchRequest, streams=True),
    Endpoint(attribute, requests.AttributeRequest),
    Endpoint(circuit, requests.CircuitRequest),
    Endpoint(find_circuit, requests.FindCircuitRequest, streams=True),
    Endpoint(patch_edges, requests.PatchEdgesRequest),
]
