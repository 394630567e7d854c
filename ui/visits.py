"""Runs a task on behalf of one visitor."""

from contextvars import copy_context
from typing import TypeVar

from gradio.context import LocalContext

from runtime.tasks import Task, Visitor, visitor

T = TypeVar("T")


def as_visitor(task: Task[T], *, may_spend: bool = True) -> Task[T]:
    """Gradio resumes a generator in a new context each time, so the task is given one that lasts."""
    request = LocalContext.request.get(None)
    context = copy_context()
    context.run(visitor.set, Visitor(getattr(request, "session_hash", None) or "anonymous", may_spend))
    try:
        while True:
            yield context.run(next, task)
    except StopIteration as end:
        return end.value
    finally:
        context.run(task.close)
