"""Runs tasks off the caller's thread, so that closing one returns at once.

Work on this process's models goes through one queue, a job at a time. That keeps one visitor's hooks from another's
request, keeps a model from being unloaded under a job, and is faster than letting torch jobs share the cores.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import replace
from typing import Any, Generic, TypeVar

from runtime.base.errors import Refusal, explain
from runtime.base.limits import Limits
from runtime.base.tasks import Cancelled, Done, Progress, Task, cancellation, visitor
from runtime.serving.heap import return_freed_pages

HEARTBEAT_SECONDS = 0.25

T = TypeVar("T")


class _Ticket(Generic[T]):
    """One task: a worker thread drives it, and its caller follows."""

    def __init__(self, task: Task[T]) -> None:
        self.owner = visitor.get()
        self.started: float | None = None
        self.cancelled = threading.Event()
        self._task = task
        self._context = copy_context()  # carries Gradio's request, from which ZeroGPU reads whose quota to use
        self._updates: queue.SimpleQueue[Progress | Done | Refusal] = queue.SimpleQueue()

    def drive(self) -> None:
        self._context.run(self._drive)
        return_freed_pages()

    def _drive(self) -> None:
        self.started = time.monotonic()
        cancellation.set(self.cancelled)
        try:
            with closing(self._task):
                while not self.cancelled.is_set():
                    self._updates.put(next(self._task))
        except StopIteration as end:
            self._updates.put(Done(end.value))
        except Cancelled:
            return
        except Exception as error:  # noqa: BLE001 (raised again in the caller's thread)
            self._updates.put(explain(error))

    def follow(self, waiting: Callable[[], Progress], seconds: float = math.inf) -> Task[T]:
        latest = None
        try:
            while True:
                try:
                    update = self._updates.get(timeout=HEARTBEAT_SECONDS)
                except queue.Empty:
                    # Gradio notices Stop or a closed tab only between yields.
                    update = replace(latest, partial=None) if latest else waiting()
                else:
                    if isinstance(update, Done):
                        return update.value
                    if isinstance(update, Refusal):
                        raise update
                    latest = update
                if self.started and time.monotonic() - self.started > seconds:
                    raise Refusal(f"Stopped at the limit of {seconds:g} seconds for one job.")
                yield update
        finally:
            self.cancelled.set()


class JobQueue:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._lock = threading.Lock()
        self._waiting: list[_Ticket[Any]] = []

    def run(self, task: Task[T]) -> Task[T]:
        ticket = _Ticket(task)
        with self._lock:
            self._admit(ticket)
        self._thread.submit(self._serve_next)
        return (yield from ticket.follow(lambda: self._place(ticket), self._limits.job_seconds))

    def others_wait(self) -> bool:
        """For a job that can go on later, and so make way."""
        with self._lock:
            return bool(self._line())

    def _line(self) -> list[_Ticket[Any]]:
        self._waiting = [ticket for ticket in self._waiting if not ticket.cancelled.is_set()]
        return self._waiting

    def _admit(self, ticket: _Ticket[Any]) -> None:
        line, most = self._line(), self._limits.waiting_jobs
        neighbours = [other.owner for other in line if other.owner.address == ticket.owner.address]
        if len(line) >= most:
            raise Refusal(f"The queue is full ({most} jobs). Try again in a moment.")
        if sum(other.id == ticket.owner.id for other in neighbours) >= self._limits.jobs_per_visitor:
            raise Refusal(f"You already have {self._limits.jobs_per_visitor} jobs waiting, which is the limit.")
        if len(neighbours) >= most / 2:
            raise Refusal(
                f"Your network has {len(neighbours)} jobs waiting, which is the limit. Try again in a moment."
            )
        line.append(ticket)

    def _serve_next(self) -> None:
        with self._lock:
            if not self._line():
                return
            ticket = self._waiting.pop(0)
        ticket.drive()
        served = ticket.owner
        with self._lock:
            # Whoever has just had the model goes behind everybody else, and so does their address.
            self._waiting.sort(key=lambda other: (other.owner.address == served.address, other.owner.id == served.id))

    def _place(self, ticket: _Ticket[Any]) -> Progress:
        with self._lock:
            if ticket not in self._line():
                return Progress("Working")
            return Progress(f"Waiting for the model: you are number {self._waiting.index(ticket) + 1} in line")


def in_background(task: Task[T], message: str) -> Task[T]:
    """For work that mostly waits: a download, or a ZeroGPU worker."""
    ticket = _Ticket(task)
    threading.Thread(target=ticket.drive, name="background", daemon=True).start()
    return (yield from ticket.follow(lambda: Progress(message)))


def wait_for(function: Callable[[], T], message: str) -> Task[T]:
    """A call that may hang, such as one to the Hub, as a task that can be stopped."""

    def call() -> Task[T]:
        yield Progress(message)
        return function()

    return in_background(call(), message)
