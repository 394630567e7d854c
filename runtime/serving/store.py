"""Results by unguessable id, bounded in bytes and in age."""

import dataclasses
import math
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cachetools import TTLCache
from pydantic import BaseModel

from tokenglass.runtime.base.errors import Refusal, Remedy
from tokenglass.runtime.base.files import check_size
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.base.tasks import visitor
from tokenglass.runtime.serving.disk import Disk

T = TypeVar("T")

SHARED = "shared-"  # begins the id of what all readers of a link or a file hold together
_IN_VIEW_SECONDS = 60


def size_of(value: object) -> int:
    """Bytes held by a record: arrays, text and the containers around them."""
    if hasattr(value, "nbytes"):  # numpy's arrays, and pandas' columns
        return value.nbytes
    if isinstance(value, BaseModel):
        value = list(vars(value).values())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        value = list(value.values())
    return sys.getsizeof(value) + (sum(map(size_of, value)) if isinstance(value, list | tuple) else 0)


class _Entry(NamedTuple):
    record: Any
    size: int
    address: str
    session: tuple[str, str]
    irreplaceable: bool  # it cannot be computed again: an adapter, a picture
    shared: dict[str, int]  # the bytes of `size` that lie in memory that other records may hold too, by its name
    opened: float = -math.inf  # when it was made, or last asked for


def _entry(record: object, size: int, irreplaceable: bool = False) -> _Entry:
    owner = visitor.get()
    shared = record.shared_bytes() if hasattr(record, "shared_bytes") else {}
    return _Entry(record, size, owner.address, (owner.address, owner.id), irreplaceable, shared)


def _charged(entries: dict[str, _Entry], newcomer: _Entry) -> dict[str, _Entry]:
    """Shared memory counts once, for the newest record that holds it."""
    counted = Counter(newcomer.shared)
    charged = {}
    for key, entry in reversed(entries.items()):
        charged[key] = (
            entry._replace(size=entry.size - (Counter(entry.shared) & counted).total()) if entry.shared else entry
        )
        counted.update(Counter(entry.shared) - counted)
    return dict(reversed(charged.items()))


def _eviction_order(entries: dict[str, _Entry], newcomer: _Entry) -> list[str]:
    """Always the oldest result of the heaviest session of the heaviest address. `entries` has the oldest first."""
    keys = sorted(entries, key=lambda key: entries[key].irreplaceable)
    for level in ("session", "address"):
        held = Counter({getattr(newcomer, level): newcomer.size})
        at_its_turn = {}  # what a result's owner would still hold
        for key in reversed(keys):
            owner = getattr(entries[key], level)
            at_its_turn[key] = held[owner] = held[owner] + entries[key].size
        keys.sort(key=at_its_turn.__getitem__, reverse=True)
    return keys


def _protected(entries: dict[str, _Entry], order: list[str], room: float) -> set[str]:
    """What cannot be computed again, as far as it fits `room`. Beyond that, uploads could crowd everything else out."""
    protected = set()
    for key in reversed(order):
        if entries[key].irreplaceable and entries[key].size <= room:
            protected.add(key)
            room -= entries[key].size
    return protected


def _in_view(entries: dict[str, _Entry], room: float, now: float) -> set[str]:
    """What visitors have just made or clicked on, as far as it fits `room`. The small and the recent come first."""
    held: Counter[str] = Counter()  # by an address, in this result and its later ones
    costs = {}
    for key, entry in reversed(entries.items()):
        if (idle := now - entry.opened) <= _IN_VIEW_SECONDS:
            held[entry.address] += entry.size
            costs[key] = held[entry.address] * (1 + idle)
    in_view = set()
    for key in sorted(costs, key=costs.__getitem__):
        if entries[key].size <= room:
            in_view.add(key)
            room -= entries[key].size
    return in_view


class Store:
    def __init__(self, megabytes: float, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._capacity = megabytes * MEGABYTE
        self._entries: TTLCache[str, _Entry] = TTLCache(
            math.inf, seconds, timer=clock, getsizeof=lambda entry: entry.size
        )
        self._lock = threading.Lock()
        self.disk: Disk | None = None  # where what is irreplaceable is written too

    @property
    def share(self) -> float:
        """The bytes that are a visitor's whatever the others hold."""
        return self._capacity / 2

    @property
    def bytes_used(self) -> int:
        with self._lock, self._entries.timer:
            return sum(entry.size for entry in _charged(dict(self._entries), _entry(None, 0)).values())

    def require_room(self, size: int) -> None:
        """Refuse now what `put` would refuse once it has been computed."""
        with self._lock:
            self._displaced(_entry(None, size))

    def put(self, record: object, key: str | None = None, *, irreplaceable: bool = False) -> str:
        """Keep a record under a new id, or in place of the one under `key`."""
        key = key or secrets.token_hex(16)
        self._hold(key, _entry(record, size_of(record), irreplaceable))
        if irreplaceable and self.disk:
            self.disk.write(key, record)
        return key

    def forget(self, key: str) -> None:
        """An upload or an adapter. A result that can be computed again may be an example's too, and just expires."""
        with self._lock:
            entry = self._entries.get(key)
            if entry and entry.irreplaceable and not key.startswith(SHARED):
                del self._entries[key]
        if self.disk:
            self.disk.delete(key)

    def drop(self, is_outdated: Callable[[object], bool]) -> None:
        with self._lock, self._entries.timer:
            for key in [key for key, entry in self._entries.items() if is_outdated(entry.record)]:
                del self._entries[key]

    def _hold(self, key: str, entry: _Entry) -> None:
        with self._lock, self._entries.timer:  # which stops the clock
            while displaced := self._displaced(entry, key):  # one that shared its memory frees less than its size
                for old in displaced:
                    del self._entries[old]
            self._entries.pop(key, None)
            self._entries[key] = entry._replace(opened=self._entries.timer())

    def _displaced(self, newcomer: _Entry, replaced: str = "") -> list[str]:
        """The results that must go. Nobody gets more than half the store at the cost of others."""
        capacity = self._capacity
        check_size(newcomer.size, capacity / MEGABYTE, "result to keep")
        if self._entries.currsize + newcomer.size <= capacity:
            return []
        with self._entries.timer:
            entries = _charged({key: entry for key, entry in self._entries.items() if key != replaced}, newcomer)
        order = _eviction_order(entries, newcomer)
        protected = _protected(entries, order, capacity / 2 - (newcomer.size if newcomer.irreplaceable else 0))
        out_of_reach = sum(
            entry.size for key, entry in entries.items() if key in protected or entry.session != newcomer.session
        )
        if newcomer.size > (room := max(capacity / 2, capacity - out_of_reach)):
            raise Refusal(
                f"The result to keep is {newcomer.size / MEGABYTE:,.1f} MB; beside other visitors' results the limit "
                f"is {room / MEGABYTE:,.1f} MB. Try a shorter text."
            )
        excess = sum(entry.size for entry in entries.values()) + newcomer.size - capacity
        displaced = []
        unprotected = {key: entry for key, entry in entries.items() if key not in protected}
        in_view = _in_view(unprotected, capacity / 4, self._entries.timer())
        for key in sorted(order, key=lambda key: (key in protected, key in in_view)):
            if excess <= 0:
                break
            displaced.append(key)
            excess -= entries[key].size
        return displaced

    def find(self, key: str, kind: type[T]) -> T | None:
        with self._lock:
            self._entries.expire()
            entry = self._entries.get(key)
            if entry is not None and isinstance(entry.record, kind):
                self._entries[key] = entry._replace(opened=self._entries.timer())  # using a result renews its time
                return entry.record
        record = self.disk.read(key, kind) if self.disk and key and entry is None else None
        if record is not None:
            self._hold(key, _entry(record, size_of(record), irreplaceable=True))
        return record

    def get(self, key: str, kind: type[T], field: str, again: str, remedy: Remedy) -> T:
        record = self.find(key, kind)
        if record is None:
            gone = f"this {kind.__name__.lower()} has expired or is unknown."
            raise Refusal(f"{gone} {again}.", remedy, key, field=field, on_page=gone)
        return record
