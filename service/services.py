"""What the whole app shares. `startup.start` fills it once; only `service` and `ui` read it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tokenglass.runtime.base.config import Config
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.models.catalogue import Catalogue
from tokenglass.runtime.serving.job_queue import JobQueue
from tokenglass.runtime.serving.prefix_cache import PrefixCache
from tokenglass.runtime.serving.result_cache import ResultCache
from tokenglass.runtime.serving.store import Store


class Services:
    config: Config
    limits: Limits
    store: Store
    cache: ResultCache
    prefixes: PrefixCache
    queue: JobQueue
    post_queue: JobQueue  # drawing a post's card takes a core for many seconds, but not the model
    catalogue: Catalogue
    before_a_visit: Callable[[], None] | None = None  # where a model's weights may have changed since the last


own_services: ContextVar[Services | None] = ContextVar("own_services", default=None)


class _InForce(Services):
    """The app's, except in the context of a wrapped model, which has its own."""

    def __getattribute__(self, name: str) -> Any:
        own = own_services.get()
        return super().__getattribute__(name) if own is None else getattr(own, name)


services = _InForce()
