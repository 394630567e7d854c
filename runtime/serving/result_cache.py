"""Finds the result of a job that has been done before, or is being done now."""

import hashlib
import io
import pickle
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache

from tokenglass.runtime.base.tasks import Progress, Task, visitor
from tokenglass.runtime.serving.job_queue import HEARTBEAT_SECONDS
from tokenglass.runtime.serving.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Kept(Generic[T]):
    id: str
    record: T
    cached: bool = False


def fingerprint(job: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=5)
    pickler.fast = True  # no back-references, so that equal jobs give equal bytes
    pickler.dump(job)
    return hashlib.sha256(buffer.getbuffer()).digest()


class _Key(NamedTuple):
    owner: tuple[str, str] | None  # None for everybody
    fingerprint: bytes


def _asker() -> tuple[str, str]:
    return visitor.get().address, visitor.get().id


def _key(job: object) -> _Key:
    return _Key(None if visitor.get().is_public else _asker(), fingerprint(job))


class ResultCache:
    """A result is found again only by the visitor who made it, or a quick answer would tell what another has asked."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._finished: LRUCache[_Key, str] = LRUCache(4096)
        self._running: dict[_Key, threading.Event] = {}

    def remember(self, job: object, record_id: str) -> None:
        """Note that `job` would give the stored record."""
        key = _key(job)
        with self._lock:
            self._finished[key] = record_id

    def publish(self, record_ids: Collection[str]) -> None:
        """Lets anybody find these results, as their visitor is sharing a link to them."""
        with self._lock:
            for key, record_id in list(self._finished.items()):
                if record_id in record_ids:
                    self._finished[key._replace(owner=None)] = record_id

    def forget_jobs(self) -> None:
        with self._lock:
            self._finished.clear()

    def once(self, job: object, kind: type[T], task: Task[T]) -> Task[Kept[T]]:
        """The stored result of `job`. `task` computes it, unless it is there or another request is computing it."""
        key = _key(job)
        while True:
            with self._lock:
                for owner in (_asker(), None):
                    record_id = self._finished.get(key._replace(owner=owner), "")
                    if (record := self._store.find(record_id, kind)) is not None:
                        return Kept(record_id, record, cached=True)
                running = self._running.get(key)
                if running is None:
                    self._running[key] = threading.Event()
                    break
            # If that request fails or is stopped, this one takes over.
            while not running.wait(HEARTBEAT_SECONDS):
                yield Progress("Computing")
        try:
            record = yield from task
            record_id = self._store.put(record)
            with self._lock:
                self._finished[key] = record_id
            return Kept(record_id, record)
        finally:
            with self._lock:
                self._running.pop(key).set()
