"""Serves the endpoints through Gradio, and so as MCP tools too."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gradio as gr

from tokenglass.runtime.base.errors import Refusal, explain
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.ui.api import ENDPOINTS
from tokenglass.ui.api.endpoint import Endpoint
from tokenglass.ui.server.gradio_internals import caller_has_left, describe_request
from tokenglass.ui.server.visits import as_visitor


def register(page: gr.Blocks) -> None:
    for endpoint in ENDPOINTS.values():
        # Gradio's queue lets everything through: model work waits in our own queue, which knows each visitor's place.
        route = gr.api(
            _handler(endpoint), api_name=endpoint.name, api_description=endpoint.description, concurrency_limit=None
        )
        describe_request(page, route, endpoint.json_schema())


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

    handler = stream if endpoint.streams else answer
    handler.__name__ = endpoint.name  # the name of its MCP tool
    return handler
