"""The model's caches of texts that a visitor may go on with. Each is its visitor's own, so timing tells nothing."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import TTLCache

from tokenglass.runtime.base.limits import MEGABYTE, Limits
from tokenglass.runtime.base.tasks import visitor

_EACH_VISITOR = 6
_LEAST_SECONDS = 120


@dataclass(frozen=True, eq=False)
class Prefix:
    model: str
    context: Hashable  # all else that the cache depends on
    ids: tuple[int, ...]
    cache: Any
    nbytes: int

    @property
    def seconds(self) -> int:
        """How long it is worth its memory. Most visitors never go on, and a short text is soon read again."""
        return max(len(self.ids) // 2, _LEAST_SECONDS)


class _Key(NamedTuple):
    owner: tuple[str, str]
    prefix: Prefix
    until: float


class PrefixCache:
    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._lock = threading.Lock()
        self._clock = clock
        self._kept: TTLCache[_Key, Prefix] = TTLCache(
            limits.prefix_cache_mb * MEGABYTE, limits.store_seconds, getsizeof=lambda prefix: prefix.nbytes
        )

    @property
    def bytes_used(self) -> int:
        with self._lock:
            return int(self._kept.currsize)

    def like(self, model: str, context: Hashable) -> list[Prefix]:
        with self._lock:
            prefixes = [key.prefix for key in self._own()]
        return [prefix for prefix in prefixes if (prefix.model, prefix.context) == (model, context)]

    def keep(self, new: Prefix) -> None:
        """It takes the place of those that it goes on from, of the visitor's oldest, and of anybody's overdue."""
        if new.nbytes > self._kept.maxsize:
            return
        with self._lock:
            now = self._clock()
            own = self._own()
            others = [key for key in own if not _goes_on_from(new, key.prefix)]
            replaced = set(own) - set(others[1 - _EACH_VISITOR :])
            overdue = {key for key in self._kept if key.until < now}
            for key in replaced | overdue:
                self._kept.pop(key, None)
            self._kept[_Key(_owner(), new, now + new.seconds)] = new

    def forget(self, model: str | None = None) -> None:
        """One model's, or all."""
        with self._lock:
            for key in [key for key in self._kept if model in (None, key.prefix.model)]:
                self._kept.pop(key, None)

    def _own(self) -> list[_Key]:
        """The oldest first."""
        owner = _owner()
        return [key for key in self._kept if key.owner == owner]


def _owner() -> tuple[str, str]:
    return visitor.get().address, visitor.get().id


def _goes_on_from(new: Prefix, old: Prefix) -> bool:
    return (old.model, old.context, old.ids) == (new.model, new.context, new.ids[: len(old.ids)])
