"""Results by unguessable id, bounded in bytes and in age."""

import dataclasses
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from cachetools import TTLCache

from runtime.config import limits
from runtime.errors import Refusal
from runtime.files import check_size
from runtime.limits import MEGABYTE
from runtime.tasks import visitor

T = TypeVar("T")


def size_of(value: object) -> int:
    """Bytes held by a record: arrays, text and the containers around them."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        value = list(value.values())
    return sys.getsizeof(value) + (sum(map(size_of, value)) if isinstance(value, list | tuple) else 0)


class _Entry(NamedTuple):
    record: Any
    size: int
    owner: str


class _FairCache(TTLCache[str, _Entry]):
    def popitem(self) -> tuple[str, _Entry]:
        """Evict the oldest entry of whoever holds the most, so that one visitor cannot push out the rest."""
        entries = [(key, self[key]) for key in list(self)]
        held: Counter[str] = Counter()
        for _, entry in entries:
            held[entry.owner] += entry.size
        heaviest = held.most_common(1)[0][0]
        key = next(key for key, entry in entries if entry.owner == heaviest)
        return key, self.pop(key)


class Store:
    def __init__(self, megabytes: float, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._entries = _FairCache(megabytes * MEGABYTE, seconds, timer=clock, getsizeof=lambda entry: entry.size)
        self._lock = threading.Lock()

    @property
    def bytes_used(self) -> int:
        with self._lock:
            return int(self._entries.currsize)

    def put(self, record: object, key: str | None = None) -> str:
        """Keep a record under a new id, or in place of the one under `key`."""
        size = size_of(record)
        check_size(size, self._entries.maxsize / MEGABYTE, "result to keep")
        key = key or secrets.token_hex(16)
        with self._lock:
            self._entries[key] = _Entry(record, size, visitor.get().id)
        return key

    def find(self, key: str, kind: type[T]) -> T | None:
        with self._lock:
            self._entries.expire()
            entry = self._entries.get(key)
            if entry is None or not isinstance(entry.record, kind):
                return None
            self._entries[key] = entry  # using a result renews its time
            return entry.record

    def get(self, key: str, kind: type[T], field: str, again: str) -> T:
        record = self.find(key, kind)
        if record is None:
            raise Refusal(f"{field}: this {kind.__name__.lower()} has expired or is unknown. {again}.", "rerun")
        return record


@cache
def store() -> Store:
    return Store(limits().store_mb, limits().store_seconds)
