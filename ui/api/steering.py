"""Endpoints that make steering vectors."""

from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.steering.requests import SearchRequest, SteeringRequest
from tokenglass.service import steering
from tokenglass.ui.api.endpoint import Endpoint, streaming_progress


def steering_vector(request: SteeringRequest) -> Task[Json]:
    """An id for `steer`: the mean output of a layer on the positive texts, minus that on the negative ones."""
    vector, numbers = yield from steering.make_vector(request)
    return {"vector": vector} | numbers.model_dump()


def find_steering(request: SearchRequest) -> Task[Json]:
    """Try such a vector at several layers and strengths, and choose one whose texts are on the subject and fluent."""
    ids, found = yield from streaming_progress(steering.search(request))
    trials = [
        {"vector": vector, "layer": made.layer, "scale": scale} | trial.model_dump()
        for vector, made, row in zip(ids, found.vectors, found.trials, strict=True)
        for scale, trial in zip(found.scales, row, strict=True)
    ]
    row, column = found.chosen
    chosen = {"vector": ids[row]} | found.at(row, column).model_dump()
    return chosen | found.model_dump(include={"worked", "samples", "unsteered"}) | {"trials": trials}


ENDPOINTS = [Endpoint(steering_vector, SteeringRequest), Endpoint(find_steering, SearchRequest, streams=True)]
