"""The model's caches of texts that a visitor may go on with. Each is its visitor's own, so timing tells nothing."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache

from tokenglass.runtime.base.limits import MEGABYTE, Limits
from tokenglass.runtime.base.tasks import visitor

_EACH_VISITOR = 6


@dataclass(frozen=True, eq=False)
class Prefix:
    model: str
    context: Hashable  # all else that the cache depends on
    ids: tuple[int, ...]
    cache: Any
    nbytes: int


class PrefixCache:
    def __init__(self, limits: Limits) -> None:
        self._lock = threading.Lock()
        self._kept: TTLCache[tuple[str, str, Prefix], Prefix] = TTLCache(
            limits.prefix_cache_mb * MEGABYTE, limits.store_seconds, getsizeof=lambda prefix: prefix.nbytes
        )

    @property
    def bytes_used(self) -> int:
        with self._lock:
            return int(self._kept.currsize)

    def like(self, model: str, context: Hashable) -> list[Prefix]:
        with self._lock:
            return [prefix for prefix in self._own() if (prefix.model, prefix.context) == (model, context)]

    def keep(self, new: Prefix) -> None:
        """It takes the place of those that it goes on from, and of the visitor's oldest."""
        if new.nbytes > self._kept.maxsize:
            return
        with self._lock:
            others = [
                old
                for old in self._own()
                if (old.model, old.context, old.ids) != (new.model, new.context, new.ids[: len(old.ids)])
            ]
            for old in set(self._own()) - set(others[1 - _EACH_VISITOR :]):
                self._kept.pop(_key(old), None)
            self._kept[_key(new)] = new

    def forget(self, model: str | None = None) -> None:
        """One model's, or all."""
        with self._lock:
            for key in [key for key in self._kept if model in (None, key[2].model)]:
                self._kept.pop(key, None)

    def _own(self) -> list[Prefix]:
        """The oldest first."""
        return [key[2] for key in self._kept if key == _key(key[2])]


def _key(prefix: Prefix) -> tuple[str, str, Prefix]:
    return visitor.get().address, visitor.get().id, prefix
