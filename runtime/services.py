"""What the whole process shares. `runtime.startup.start` fills it once, and all other code reads it from here."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # these modules use `services` themselves
    from runtime.base.config import Config
    from runtime.base.limits import Limits
    from runtime.models.catalogue import Catalogue
    from runtime.serving.job_queue import JobQueue
    from runtime.serving.prefix_cache import PrefixCache
    from runtime.serving.result_cache import ResultCache
    from runtime.serving.store import Store


class Services:
    config: "Config"
    limits: "Limits"
    store: "Store"
    cache: "ResultCache"
    prefixes: "PrefixCache"
    queue: "JobQueue"
    catalogue: "Catalogue"


services = Services()
