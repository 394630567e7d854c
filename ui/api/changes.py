"""Endpoints that show what an adapter or a steering vector changed, or how two models differ."""

from pydantic import Field, NonNegativeInt

from tokenglass.rl.changes import requests
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.changes.records import Inside
from tokenglass.runtime.changes.requests import ChangesRequest, RemainderRequest
from tokenglass.service import comparing
from tokenglass.service.inside import inside
from tokenglass.service.services import services
from tokenglass.service.training import checkpoints
from tokenglass.ui.api.endpoint import Endpoint


class _Changes(ChangesRequest):
    position: NonNegativeInt | None = Field(None, description="The reply's token to locate; by default `largest`")
    checkpoints: bool = Field(False, description="Also run the adapters that were kept along its training")


def changes(request: _Changes) -> Task[Json]:
    """The first model's reply as both models read it, and the layers and heads behind one token's change."""
    found = (yield from comparing.changes(request, checkpoints.of(request) if request.checkpoints else ())).record
    numbers = found.numbers
    tokens = found.numbers.tokens
    position = numbers.largest if request.position is None else request.position
    if position >= len(tokens):
        raise Refusal(
            f"{position} is out of range; the reply has {len(tokens)} tokens, counted from 0.", field="position"
        )
    located: Json = dict.fromkeys(["recovered", *Inside.model_fields]) | {"position": position}
    if numbers.is_alike:
        located = {"recovered": tokens[position].recovered} | inside(found, position).model_dump()
    return {
        "run_id": services.store.put(found.run, found.run.key),
        "tokens": [token.as_json() for token in found.run.tokens[len(numbers.prompt_ids) :]],
        **{name: [getattr(token, name) for token in tokens] for name in ("logp", "base_logp", "js", "error")},
        "largest": numbers.largest,
        "can_be_located": numbers.is_alike and tokens[position].can_be_located,
        **located,
        "weights_moved": numbers.weights_moved or None,
        **numbers.model_dump(include={"text", "checkpoints", "note", "weights_note"}),
    }


def switch_off(request: RemainderRequest) -> Task[Json]:
    """With the adapter off in some layers: the greedy reply, and the log-probabilities of the whole adapter's reply."""
    return (yield from comparing.remainder(request)).record.model_dump()


def changes_on_set(request: requests.OnSetRequest) -> Task[Json]:
    """Both models' greedy replies to a set's problems and to unrelated texts, with each token's divergence."""
    return (yield from comparing.answers(request)).record.model_dump()


def hand_over(request: requests.HandOverRequest) -> Task[Json]:
    """The reward when the first model writes the first k tokens and the other one the rest; pass@k of both."""
    return (yield from comparing.hand_over(request)).record.model_dump()


ENDPOINTS = [
    Endpoint(changes, _Changes),
    Endpoint(switch_off, RemainderRequest),
    Endpoint(changes_on_set, requests.OnSetRequest),
    Endpoint(hand_over, requests.HandOverRequest),
]
