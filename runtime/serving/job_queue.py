"""Runs tasks off the caller's thread, so that closing one returns at once.

Work on this process's models goes through one queue, on one thread. That keeps one visitor's hooks from another's
request, and is faster than letting torch jobs share the cores. Most jobs have the model to themselves until they end.
Replies take turns token by token, with each other and with those jobs.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from typing import Any, Generic, TypeVar

from tokenglass.runtime.base.errors import Refusal, explain
from tokenglass.runtime.base.limits import Limits
from tokenglass.runtime.base.tasks import TURN, Cancelled, Done, Progress, Task, Visitor, cancellation, visitor
from tokenglass.runtime.serving.heap import return_freed_pages

HEARTBEAT_SECONDS = 0.25

T = TypeVar("T")


class _Ticket(Generic[T]):
    """One task: a worker thread drives it, and its caller follows."""

    def __init__(self, task: Task[T], share: float | None = None) -> None:
        self.owner = visitor.get()
        self.share = share
        self.cancelled = threading.Event()
        self._task = task
        self._context = copy_context()  # carries Gradio's request, from which ZeroGPU reads whose quota to use
        self._updates: queue.SimpleQueue[Progress | Done | Refusal] = queue.SimpleQueue()
        self._spent = 0.0
        self._since: float | None = None

    @property
    def seconds(self) -> float:
        """For how long it has been driven."""
        since = self._since
        return self._spent + (0 if since is None else time.monotonic() - since)

    def drive(self) -> bool:
        """To its end, or for one turn if it takes turns. Returns whether it has more to do."""
        self._since = time.monotonic()
        goes_on = self._context.run(self._drive)
        self._since = None
        self._spent = self.seconds
        if not goes_on:
            return_freed_pages()
        return goes_on

    def _drive(self) -> bool:
        cancellation.set(self.cancelled)
        try:
            while not self.cancelled.is_set():
                if (progress := next(self._task)) is not TURN:
                    self._updates.put(progress)
                elif self.share is not None:
                    return True
            self._task.close()
        except StopIteration as end:
            self._updates.put(Done(end.value))
        except Cancelled:
            return False
        except Exception as error:  # noqa: BLE001 (raised again in the caller's thread)
            self._updates.put(explain(error))
        return False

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
                if self.seconds > seconds:
                    raise Refusal(f"Stopped at the limit of {seconds:g} seconds for one job.")
                yield update
        finally:
            self.cancelled.set()


class JobQueue:
    def __init__(self, limits: Limits, awaited: str = "the model") -> None:
        self._limits = limits
        self._awaited = awaited
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="queue")
        self._lock = threading.Lock()
        self._waiting: list[_Ticket[Any]] = []
        self._sharing: list[_Ticket[Any]] = []

    def run(self, task: Task[T], share: float | None = None) -> Task[T]:
        """With a `share` of the memory that replies may hold together, the task takes turns."""
        ticket = _Ticket(task, share)
        with self._lock:
            self._admit(ticket)
        self._thread.submit(self._serve)
        return (yield from ticket.follow(lambda: self._place(ticket), self._limits.job_seconds))

    def others_wait(self) -> bool:
        """For a job that can go on later, and so make way."""
        with self._lock:
            return bool(self._line() or self._sharing)

    def _line(self) -> list[_Ticket[Any]]:
        self._waiting = [ticket for ticket in self._waiting if not ticket.cancelled.is_set()]
        return self._waiting

    def _admit(self, ticket: _Ticket[Any]) -> None:
        line = self._line()
        most = self._limits.waiting_jobs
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

    def _serve(self) -> None:
        """After a job that had the model alone, the replies get as long as it took."""
        owed = 0.0
        while True:
            with self._lock:
                self._let_replies_in()
                alone = next((ticket for ticket in self._line() if ticket.share is None), None)
                is_replies_turn = bool(self._sharing) and (owed > 0 or alone is None)
                if alone and not is_replies_turn:
                    self._waiting.remove(alone)
            began = time.monotonic()
            if is_replies_turn:
                self._give_each_reply_a_turn()
                owed -= time.monotonic() - began
            elif alone:
                alone.drive()
                self._send_to_the_back(alone.owner)
                owed = min(time.monotonic() - began, self._limits.turn_seconds)
            else:
                return

    def _let_replies_in(self) -> None:
        most = self._limits.shared_replies
        for ticket in [ticket for ticket in self._line() if ticket.share is not None]:
            neighbours = sum(other.owner.address == ticket.owner.address for other in self._sharing)
            if neighbours >= most / 2:
                continue
            memory = sum(other.share or 0 for other in (*self._sharing, ticket))
            if self._sharing and (len(self._sharing) >= most or memory > 1):
                return  # a large one is not overtaken for ever
            self._waiting.remove(ticket)
            self._sharing.append(ticket)

    def _give_each_reply_a_turn(self) -> None:
        for ticket in list(self._sharing):
            if not ticket.drive():
                with self._lock:
                    self._sharing.remove(ticket)
                self._send_to_the_back(ticket.owner)

    def _send_to_the_back(self, served: Visitor) -> None:
        with self._lock:
            # Whoever has just had the model goes behind everybody else, and so does their address.
            self._waiting.sort(key=lambda other: (other.owner.address == served.address, other.owner.id == served.id))

    def _place(self, ticket: _Ticket[Any]) -> Progress:
        with self._lock:
            if ticket not in self._line():
                return Progress("Working" if ticket.seconds else f"Waiting for {self._awaited}: you are next in line")
            place = self._waiting.index(ticket) + 1
            return Progress(f"Waiting for {self._awaited}: you are number {place} in line")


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
