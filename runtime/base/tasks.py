"""Long work is a generator: it yields progress, returns its result, and stops when it is closed."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    message: str
    fraction: float | None = None
    partial: Any = None  # the result so far


@dataclass(frozen=True)
class Done:
    """A task's result, on its way from another thread or process."""

    value: Any


Task = Generator[Progress, None, T]
# Yielded by a job that takes turns, where it has nothing on the model. Nobody is told of it.
TURN = Progress("Taking turns")


@dataclass(frozen=True)
class Visitor:
    id: str = "local"  # a session, of which anybody can make more
    address: str = ""  # shared by all of those sessions, and sometimes by a whole classroom
    may_spend: bool = True  # false while a link or a first view opens: those never use GPU quota
    is_public: bool = False  # it computes an example or a link, whose result any visitor may be given
    only_asks_price: bool = False
    is_owner: bool = False  # it calls from Python, in this process, and so may name a file by its path


class Cancelled(BaseException):
    """Unwinds a forward pass that nobody waits for any more."""


visitor: ContextVar[Visitor] = ContextVar("visitor", default=Visitor())  # noqa: B039 (frozen)
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def raise_if_cancelled() -> None:
    event = cancellation.get()
    if event is not None and event.is_set():
        raise Cancelled


def finish(task: Task[T]) -> T:
    """Run a task to its end."""
    while True:
        try:
            next(task)
        except StopIteration as end:
            return end.value


def as_task(result: T | Task[T]) -> Task[T]:
    """For a function that may or may not have long work to do."""
    return (yield from result) if isinstance(result, Generator) else result


def relay(task: Task[T], change: Callable[[Progress], Progress]) -> Task[T]:
    """Pass a task through, with its progress told differently."""
    with closing(task):
        while True:
            try:
                progress = next(task)
            except StopIteration as end:
                return end.value
            yield change(progress)


def without_turns(task: Task[T]) -> Task[T]:
    """For where there is nobody to take turns with."""
    with closing(task):
        while True:
            try:
                progress = next(task)
            except StopIteration as end:
                return end.value
            if progress is not TURN:
                yield progress


def with_partials(task: Task[T], convert: Callable[[Any], object]) -> Task[T]:
    """Pass a task through, with `convert` applied to each partial result."""
    return relay(task, lambda item: item if item.partial is None else replace(item, partial=convert(item.partial)))


class Pace:
    """Says when the next snapshot is due, so that a fast model does not flood its reader."""

    def __init__(self, seconds: float = 0.08) -> None:
        self._seconds = seconds
        self._next = 0.0

    def due(self, slower: float = 1) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._next = now + self._seconds * slower
        return True
