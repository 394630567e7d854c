"""The public API: each endpoint takes one JSON object and returns one."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gradio as gr

from runtime.base.errors import Refusal, explain
from runtime.base.schema import Json
from runtime.base.tasks import Progress, Task
from ui.api import learning, models, runs
from ui.api.endpoint import Endpoint
from ui.server.gradio_internals import caller_has_left
from ui.server.visits import as_visitor

ENDPOINTS = {endpoint.name: endpoint for module in (models, runs, learning) for endpoint in module.ENDPOINTS}


def register() -> None:
    for endpoint in ENDPOINTS.values():
        # Gradio's queue lets everything through: model work waits in our own queue, which knows each visitor's place.
        gr.api(_handler(endpoint), api_name=endpoint.name, api_description=endpoint.description, concurrency_limit=None)


def _snapshots(endpoint: Endpoint, request: Any) -> Iterator[Json]:
    task: Task[Json] = as_visitor(endpoint.call(request))
    with closing(task):
        try:
            while True:
                progress: Progress = next(task)
                if endpoint.streams and progress.partial is not None:
                    yield progress.partial
                elif caller_has_left():
                    raise Refusal("The call was cancelled.")
        except StopIteration as end:
            yield end.value
        except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
            raise gr.Error(explain(error).message, print_exception=False) from None


def _handler(endpoint: Endpoint) -> Callable[..., Any]:
    def stream(request: dict) -> Iterator[dict]:
        yield from _snapshots(endpoint, request)

    def answer(request: dict) -> dict:
        (result,) = _snapshots(endpoint, request)
        return result

    return stream if endpoint.streams else answer
