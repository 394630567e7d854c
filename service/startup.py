"""Builds the shared services from the owner's config. No model is read or loaded yet."""

import os
from collections.abc import Callable

from tokenglass.runtime.base import functions
from tokenglass.runtime.base.config import Config, hardware, own_config, put_in_force
from tokenglass.runtime.models.catalogue import Catalogue
from tokenglass.runtime.models.model import building
from tokenglass.runtime.serving.job_queue import JobQueue
from tokenglass.runtime.serving.prefix_cache import PrefixCache
from tokenglass.runtime.serving.result_cache import ResultCache
from tokenglass.runtime.serving.store import Store
from tokenglass.runtime.tools import offered
from tokenglass.service.services import Services, own_services, services


def start(config: Config) -> None:
    config.loaded_rewards.update(functions.load("reward function", config.reward_functions))
    config.loaded_tools.update(functions.load("tool", config.tools))
    put_in_force(config)
    for name in offered.tools():
        offered.schema_of(name)  # so that the owner hears of a mistake, and not a visitor
    _fill(services, config)
    if hardware() == "zerogpu":  # a worker that was forked while a model is being built could never build one
        os.register_at_fork(before=building.acquire, after_in_parent=building.release, after_in_child=building.release)


def start_own(config: Config, before_a_visit: Callable[[], None]) -> None:
    """For the present context alone, so that several wrapped models can live in one process."""
    own = Services()
    _fill(own, config)
    own.before_a_visit = before_a_visit
    own_config.set(config)
    own_services.set(own)


def _fill(empty: Services, config: Config) -> None:
    empty.config = config
    empty.limits = config.limits
    empty.store = Store(config.limits.store_mb, config.limits.store_seconds)
    empty.cache = ResultCache(empty.store)
    empty.prefixes = PrefixCache(config.limits)
    empty.queue = JobQueue(config.limits)
    empty.post_queue = JobQueue(config.limits, "other visitors' files")
    empty.catalogue = Catalogue(config, empty.queue, empty.prefixes)
