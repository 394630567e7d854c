"""Runs a task on behalf of one visitor."""

from contextvars import copy_context
from typing import TypeVar

import gradio as gr

from runtime.base.config import on_space
from runtime.base.tasks import Task, Visitor, visitor
from ui.server.gradio_internals import current_request

T = TypeVar("T")


def as_visitor(task: Task[T], *, visit: str | None = None, may_spend: bool = True) -> Task[T]:
    """Gradio resumes a generator in a new context each time, so the task is given one that lasts.

    The page names its `visit`, which outlives a reload. A caller of the API is known by its Gradio session.
    """
    request = current_request()
    context = copy_context()
    session = visit or getattr(request, "session_hash", None) or "anonymous"
    context.run(visitor.set, Visitor(session, "" if request is None else _address(request), may_spend))
    try:
        while True:
            yield context.run(next, task)
    except StopIteration as end:
        return end.value
    finally:
        context.run(task.close)


def _address(request: gr.Request) -> str:
    """A Space is reached through proxies. Elsewhere the web server decides whose forwarding header to believe."""
    forwarded = request.headers.get("x-forwarded-for", "") if on_space() else ""
    return forwarded.partition(",")[0].strip() or getattr(request.client, "host", "")
