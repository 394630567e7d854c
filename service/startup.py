"""Builds the shared services from the owner's config. No model is read or loaded yet."""

import os

from tokenglass.runtime.base import functions
from tokenglass.runtime.base.config import Config, hardware, put_in_force
from tokenglass.runtime.models.catalogue import Catalogue
from tokenglass.runtime.models.model import building
from tokenglass.runtime.serving.job_queue import JobQueue
from tokenglass.runtime.serving.prefix_cache import PrefixCache
from tokenglass.runtime.serving.result_cache import ResultCache
from tokenglass.runtime.serving.store import Store
from tokenglass.service.services import services


def start(config: Config) -> None:
    config.loaded_rewards.update(functions.load("reward function", config.reward_functions))
    put_in_force(config)
    services.config = config
    services.limits = config.limits
    services.store = Store(config.limits.store_mb, config.limits.store_seconds)
    services.cache = ResultCache(services.store)
    services.prefixes = PrefixCache(config.limits)
    services.queue = JobQueue(config.limits)
    services.catalogue = Catalogue(config, services.queue, services.prefixes)
    if hardware() == "zerogpu":  # a worker that was forked while a model is being built could never build one
        os.register_at_fork(before=building.acquire, after_in_parent=building.release, after_in_child=building.release)
