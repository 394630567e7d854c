"""Fifty visitors and a greedy one for twenty minutes, on loopback: in process, then through the ZeroGPU worker."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from bench.crowd import Crowd
from bench.measure import Row
from tests.harness.scheduler import Scheduler
from tests.harness.server import SMOL, Server, wait_until

_VISITORS = 50
_GREEDY_CONNECTIONS = 4
_SECONDS = float(os.getenv("SOAK_SECONDS", "1200"))
_PARTS = os.getenv("SOAK_PARTS", "process,zerogpu")
_STORE_MB = 400
_CONFIG = f"examples = false\n[limits]\nstore_mb = {_STORE_MB}\nupload_seconds = 20"
_NOTICED_SECONDS = 2


def _soak(scheduler: Any) -> Iterator[Row]:
    with Server([SMOL], config=_CONFIG, scheduler=scheduler) as server:
        crowd = Crowd(server.url)
        hooks = server.call("status")["hooks"]
        threads = server.process.num_threads()
        memory = []
        statuses = []
        deadline = time.monotonic() + _SECONDS
        with ThreadPoolExecutor(_VISITORS + _GREEDY_CONNECTIONS) as pool:
            visits = [pool.submit(crowd.visit, number, deadline) for number in range(_VISITORS)]
            visits += [pool.submit(crowd.hog, number, deadline) for number in range(_GREEDY_CONNECTIONS)]
            while wait(visits, timeout=5).not_done:
                memory.append(server.process.memory_info().rss / 1e6)
                statuses.append(server.call("status"))
        for visit in visits:
            visit.result()
        left = _left_behind(server, scheduler, hooks, threads)
        failures = crowd.errors + ["a traceback in the log"] * server.log.count("Traceback")

    measured = f"{len(failures)} in {crowd.actions} actions" + (f": {failures[0][:120]}" if failures else "")
    yield Row(f"unexpected errors, {_SECONDS:g} s", measured, "", "none", not failures)
    measured = f"{sum(crowd.matches)} of {len(crowd.matches)}"
    yield Row("seeded results as when alone", measured, "", "all", all(crowd.matches))
    slow = statistics.quantiles(crowd.clicks, n=20)[-1] * 1000
    yield Row("a click, 95th percentile", f"{slow:.0f} ms of {len(crowd.clicks)} clicks", "", "500 ms", slow <= 500)
    yield from _fairness(crowd)
    yield _memory(memory, statuses)
    yield left


def _fairness(crowd: Crowd) -> Iterator[Row]:
    seconds = [waited for waited, _ in crowd.waits]
    said = [was_informed for waited, was_informed in crowd.waits if waited > _NOTICED_SECONDS]
    measured = (
        f"{sum(said)} of {len(said)}; median wait {statistics.median(seconds):.1f} s, longest {max(seconds):.0f} s"
    )
    yield Row("waiting visitors who were told so", measured, "", "all", all(said))
    measured = f"{crowd.expired}, beside {crowd.large_runs} greedy runs of 600 tokens"
    yield Row("clicks that met an evicted result", measured, "", "none", not crowd.expired)


def _memory(samples: list[float], statuses: list[dict[str, Any]]) -> Row:
    stored = max(status["stored_bytes"] for status in statuses) / 1e6
    prefixes = max(status["prefix_bytes"] for status in statuses) / 1e6
    third = len(samples) // 3
    middle = statistics.median(samples[third : 2 * third])
    late = statistics.median(samples[2 * third :])
    measured = f"{late:,.0f} MB in the last third; store at most {stored:.0f} MB, prefixes {prefixes:.0f}"
    level = late < 1.1 * middle and stored <= _STORE_MB
    return Row(
        "memory", measured, f"{middle:,.0f} MB in the middle third", f"level, store within {_STORE_MB} MB", level
    )


def _left_behind(server: Any, scheduler: Any, hooks_before: int, threads_before: int) -> Row:
    def uploads() -> int:
        return sum(path.is_file() for path in (server.folder / "uploads").rglob("*"))

    with contextlib.suppress(AssertionError):  # reported below
        wait_until(lambda: not uploads(), 100)
    time.sleep(12)  # the web server's idle threads end after ten seconds, when it is next used
    hooks = server.call("status")["hooks"] - hooks_before
    threads = server.process.num_threads()
    workers = len(server.process.children())
    held = scheduler.scheduled - scheduler.released if scheduler else 0
    measured = f"{threads} threads, {workers} workers, {hooks} hooks, {uploads()} files, {held} GPUs held"
    clean = threads <= threads_before + 2 and workers <= bool(scheduler) and not (hooks or uploads() or held)
    target = "nothing but the one warm worker" if scheduler else "nothing"
    return Row("left behind", measured, f"{threads_before} threads before", target, clean)


def run() -> Iterator[Row]:
    if "process" in _PARTS:
        yield from (row._replace(what=f"In process: {row.what}") for row in _soak(None))
    if "zerogpu" in _PARTS:
        with Scheduler(gpus=1) as scheduler:
            yield from (row._replace(what=f"ZeroGPU worker: {row.what}") for row in _soak(scheduler))
