"""Steering as requests: a vector for one layer, or a search over layers and strengths."""

import hashlib

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task, visitor
from tokenglass.runtime.generation.prompts import require_room
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.steering.contrast import Ids, Sides, encode
from tokenglass.runtime.steering.records import Search, Steering
from tokenglass.runtime.steering.requests import SearchRequest, SteeringRequest
from tokenglass.runtime.steering.search import Searched, SearchJob
from tokenglass.runtime.steering.vectors import MadeVector, SteeringJob
from tokenglass.service import gpu
from tokenglass.service.lookup import keep_adapter, resolve
from tokenglass.service.services import services


def make_vector(request: SteeringRequest) -> Task[tuple[str, Steering]]:
    """The id that the vector is kept under, and what it is like."""
    model = yield from services.catalogue.choose(request.model)
    if request.layer >= (count := len(model.anatomy.layers)):
        raise Refusal(f"{request.layer} is out of range; {model.id} has {count} layers, counted from 0.", field="layer")
    job = SteeringJob(
        model=model.id,
        adapter=resolve(model, request).without_training(),
        sides=_sides(model, request),
        layer=request.layer,
        text=request.text,
        scale=float(request.scale),
        max_new_tokens=request.max_new_tokens,
    )
    made = (yield from services.cache.once(job, MadeVector, gpu.run(job))).record
    return keep(made.vector), made.numbers


def search(request: SearchRequest) -> Task[tuple[list[str], Search]]:
    """The id of each tried layer's vector, and what each did."""
    model = yield from services.catalogue.choose(request.model)
    if not request.text.strip():
        raise Refusal("it is empty. Type the start of a text.", field="text")
    job = SearchJob(
        model=model.id,
        adapter=resolve(model, request).without_training(),
        sides=_sides(model, request),
        text=request.text,
        max_new_tokens=request.max_new_tokens,
        seed=request.seed,
    )
    found = (yield from services.cache.once(job, Searched, gpu.run(job))).record
    return list(map(keep, found.vectors)), found.numbers


def keep(vector: Adapter) -> str:
    """Trying another strength makes the same vector, which should not stand on the shelf twice."""
    whose = f"{visitor.get().id} {vector.model}".encode()
    return keep_adapter(vector, hashlib.sha256(whose + vector.fingerprint()).hexdigest()[:32])


def _sides(model: Model, request: SteeringRequest | SearchRequest) -> Sides:
    def encoded(field: str) -> tuple[Ids, ...]:
        texts: list[str] = getattr(request, field)
        for at, text in enumerate(texts):
            if not text.strip():
                raise Refusal("it is empty. Type some text.", field=f"{field}[{at}]")
        return tuple(encode(model, text, request.pooling) for text in texts)

    sides = Sides(encoded("positive"), encoded("negative"), request.pooling)
    require_room(max(sides.lengths), 0, model.context)
    require_room(len(model.encode_raw(request.text)), request.max_new_tokens if request.text else 0, model.context)
    return sides
