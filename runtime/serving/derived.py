"""Remembers what was worked out from a record, such as a map or a log's findings."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from cachetools import LRUCache

from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.serving.store import size_of


class _Keyed(Protocol):
    @property
    def key(self) -> str: ...


T = TypeVar("T")
P = ParamSpec("P")
K = TypeVar("K", bound=_Keyed)

_lock = threading.Lock()
_known: LRUCache[tuple[Any, ...], Any] = LRUCache(128 * MEGABYTE, getsizeof=size_of)


def derive(key: tuple[Any, ...], compute: Callable[[], T]) -> T:
    with _lock:
        if key in _known:
            return _known[key]
    value = compute()
    with _lock:
        _known[key] = value
    return value


def derived(function: Callable[Concatenate[K, P], T]) -> Callable[Concatenate[K, P], T]:
    """Cache a pure function of a record, without keeping the record alive."""

    @wraps(function)
    def cached(record: K, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, record.key, args, tuple(kwargs.items()))
        return derive(key, lambda: function(record, *args, **kwargs))

    return cached
