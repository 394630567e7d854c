"""Runs a task on behalf of one visitor."""

from contextvars import copy_context
from ipaddress import ip_address, ip_network
from typing import Any, TypeVar

from tokenglass.runtime.base.config import on_space
from tokenglass.runtime.base.tasks import Task, Visitor, visitor
from tokenglass.service.services import services
from tokenglass.ui.server.gradio_internals import current_request

T = TypeVar("T")

_INTERNAL_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "fc00::/7")


def as_visitor(task: Task[T], *, visit: str | None = None, **terms: bool) -> Task[T]:
    """Gradio resumes a generator in a new context each time, so the task is given one that lasts.

    The page names its `visit`, which outlives a reload. A caller of the API is known by its Gradio session. `terms`
    are further fields of `Visitor`.
    """
    request = current_request()
    context = copy_context()
    session = visit or getattr(request, "session_hash", None) or "anonymous"
    context.run(visitor.set, Visitor(session, "" if request is None else _address(request), **terms))
    try:
        if services.before_a_visit and not terms.get("only_asks_price"):
            services.before_a_visit()
        while True:
            yield context.run(next, task)
    except StopIteration as end:
        return end.value
    finally:
        context.run(task.close)


def _address(request: Any) -> str:
    """A Space is reached through proxies. Elsewhere the web server decides whose forwarding header to believe.

    Each proxy appends to the header, and a visitor can write its beginning, so it is read from the end.
    """
    forwarded = request.headers.get("x-forwarded-for", "") if on_space() else ""
    outside = (hop for hop in reversed(forwarded.replace(",", " ").split()) if not _is_internal(hop))
    return next(outside, getattr(request.client, "host", ""))


def _is_internal(hop: str) -> bool:
    try:
        return any(ip_address(hop) in ip_network(network) for network in _INTERNAL_NETWORKS)
    except ValueError:  # no address, so none of the platform's proxies
        return False
