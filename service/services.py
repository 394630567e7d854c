"""What the whole app shares. `startup.start` fills it once; only `service` and `ui` read it."""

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
    catalogue: Catalogue


services = Services()
