"""Never compute the same thing twice: neither a seeded job, nor a picture of a result."""

import hashlib
import io
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from cachetools import LRUCache

from runtime.base.limits import MEGABYTE
from runtime.base.tasks import Progress, Task
from runtime.serving.job_queue import HEARTBEAT_SECONDS
from runtime.serving.store import size_of, store

T = TypeVar("T")
P = ParamSpec("P")

_lock = threading.Lock()
_finished: LRUCache[bytes, str] = LRUCache(4096)
_running: dict[bytes, threading.Event] = {}
_derived: LRUCache[tuple[Any, ...], Any] = LRUCache(128 * MEGABYTE, getsizeof=size_of)


@dataclass(frozen=True)
class Kept(Generic[T]):
    id: str
    record: T
    cached: bool = False


def _fingerprint(job: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=5)
    pickler.fast = True  # no back-references, so that equal jobs give equal bytes
    pickler.dump(job)
    return hashlib.sha256(buffer.getbuffer()).digest()


def remember(job: object, record_id: str) -> None:
    """Note that `job` would give the stored record."""
    key = _fingerprint(job)
    with _lock:
        _finished[key] = record_id


def forget_jobs() -> None:
    with _lock:
        _finished.clear()


def once(job: object, kind: type[T], task: Task[T]) -> Task[Kept[T]]:
    """The stored result of `job`. `task` computes it, unless it is there or another request is computing it."""
    key = _fingerprint(job)
    while True:
        with _lock:
            record_id = _finished.get(key, "")
            record = store().find(record_id, kind)
            if record is not None:
                return Kept(record_id, record, cached=True)
            running = _running.get(key)
            if running is None:
                _running[key] = threading.Event()
                break
        # If that request fails or is stopped, this one takes over.
        while not running.wait(HEARTBEAT_SECONDS):
            yield Progress("Computing")
    try:
        record = yield from task
        record_id = store().put(record)
        with _lock:
            _finished[key] = record_id
        return Kept(record_id, record)
    finally:
        with _lock:
            _running.pop(key).set()


class _Keyed(Protocol):
    @property
    def key(self) -> str: ...


K = TypeVar("K", bound=_Keyed)


def derived(function: Callable[Concatenate[K, P], T]) -> Callable[Concatenate[K, P], T]:
    """Cache a pure function of a record, without keeping the record alive."""

    @wraps(function)
    def cached(record: K, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, record.key, args, tuple(kwargs.items()))
        with _lock:
            if key in _derived:
                return _derived[key]
        value = function(record, *args, **kwargs)
        with _lock:
            _derived[key] = value
        return value

    return cached
