"""What the whole app shares. `startup.start` fills it once; only `service` and `ui` read it."""

from runtime.base.config import Config
from runtime.base.limits import Limits
from runtime.models.catalogue import Catalogue
from runtime.serving.job_queue import JobQueue
from runtime.serving.prefix_cache import PrefixCache
from runtime.serving.result_cache import ResultCache
from runtime.serving.store import Store


class Services:
    config: Config
    limits: Limits
    store: Store
    cache: ResultCache
    prefixes: PrefixCache
    queue: JobQueue
    catalogue: Catalogue


services = Services()
