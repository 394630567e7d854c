"""Runs a task on behalf of one visitor."""

from contextvars import copy_context
from typing import TypeVar

import gradio as gr
from gradio.context import LocalContext

from runtime.config import on_space
from runtime.tasks import Task, Visitor, visitor

T = TypeVar("T")


def as_visitor(task: Task[T], *, may_spend: bool = True) -> Task[T]:
    """Gradio resumes a generator in a new context each time, so the task is given one that lasts."""
    request = LocalContext.request.get(None)
    context = copy_context()
    session = getattr(request, "session_hash", None) or "anonymous"
    context.run(visitor.set, Visitor(session, _address(request) if request else "", may_spend))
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


def caller_has_left() -> bool:
    """Gradio closes a generator whose caller is gone, but a plain function has to ask, as `spaces` does too."""
    page, event_id = LocalContext.blocks.get(None), LocalContext.event_id.get(None)
    if page is None or event_id is None:
        return False
    event = page._queue.event_ids_to_events.get(event_id)
    return event is None or not event.alive
