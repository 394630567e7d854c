"""Twenty visitors for ten minutes, on loopback: in process, then through the ZeroGPU worker."""

import contextlib
import io
import json
import os
import random
import secrets
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from PIL import Image

from bench.measure import Row
from tests.harness.scheduler import Scheduler
from tests.harness.server import SMOL, Server, wait_until

_VISITORS = 20
_SECONDS = float(os.getenv("SOAK_SECONDS", "600"))
_STORE_MB = 150
_CONFIG = f"examples = false\n[limits]\nstore_mb = {_STORE_MB}\nupload_seconds = 20"
_SEEDS = 3
_QUESTION = "What is 12 times 3?"
_ENDLESS = {"mode": "raw", "text": "1, 2, 3, 4, 5,", "temperature": 0, "max_new_tokens": 2000}


class _Guest:
    """One visitor, speaking Gradio's HTTP protocol directly: a browser each would leave the server no CPU."""

    def __init__(self, url: str) -> None:
        self._http = httpx.Client(base_url=f"{url}gradio_api/", timeout=600)
        self._session = secrets.token_hex(6)
        config = self._http.get(f"{url}config").json()
        self._functions = {own["api_name"]: own["id"] for own in config["dependencies"]}
        self._panels = {
            own["props"]["html_template"].split('"')[3]: own["id"]
            for own in config["components"]
            if own["type"] == "html"
        }

    def call(self, name: str, request: dict[str, Any], leave: str | None = None) -> Any:
        """With `leave`, give up at the first snapshot: by `stop`, or by a `closed` tab."""
        job = {"fn_index": self._functions[name], "session_hash": self._session}
        event = self._http.post("queue/join", json=job | {"data": [request]}).raise_for_status().json()["event_id"]
        with self._http.stream("GET", "queue/data", params={"session_hash": self._session}) as stream:
            for message in (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")):
                if message["msg"] == "process_generating" and leave:
                    break
                if message["msg"] == "process_completed" and message["event_id"] == event:
                    if not message["success"]:
                        raise RuntimeError(f"/{name}: {message['output']['error']}")
                    return message["output"]["data"][0]
        if leave == "stop":
            self._http.post("cancel", json=job | {"event_id": event}).raise_for_status()
        self._session = secrets.token_hex(6)
        return None

    def draw(self, tab: str, state: dict[str, Any]) -> tuple[float, bool]:
        """What a click on the page sends. Returns its seconds, and whether the result was still there."""
        began = time.perf_counter()
        call = {"component_id": self._panels[tab], "fn_name": "draw", "session_hash": self._session}
        reply = self._http.post("component_server", json=call | {"data": {"state": state}}).raise_for_status()
        seconds = time.perf_counter() - began
        if "view" not in reply.json():
            raise RuntimeError(reply.text)
        return seconds, "has expired" not in reply.text

    def upload(self, name: str, content: bytes) -> dict[str, str]:
        return {"path": self._http.post("upload", files={"files": (name, content)}).raise_for_status().json()[0]}

    def seeded(self, kind: str, seed: int) -> Any:
        """A result that must never vary. A value that plays no part keeps it out of the cache."""
        unused = secrets.token_hex(8)
        if kind == "chat":
            return self.call("chat", {"text": _QUESTION, "seed": seed, "max_new_tokens": 8, "stop": [unused]})["tokens"]
        group = {"prefix": _QUESTION, "seed": seed, "group_size": 3, "max_new_tokens": 6}
        if kind == "rollouts":
            return self.call("rollouts", group | {"answer": unused})["rollouts"]
        return self.call("train", group | {"answer": "12", "reward_rule": "contains", "steps": 2})["history"]

    def close(self) -> None:
        self._http.close()


class _Soak:
    def __init__(self, server: Any) -> None:
        self.errors: list[str] = []
        self.clicks: list[float] = []
        self.matches: list[bool] = []
        self.jobs = self.expired = 0
        self._server = server
        with contextlib.closing(_Guest(server.url)) as guest:
            kinds = ("chat", "rollouts", "train")
            self._alone = {(kind, seed): guest.seeded(kind, seed) for kind in kinds for seed in range(_SEEDS)}

    def visit(self, number: int, deadline: float) -> None:
        choose = random.Random(number)
        time.sleep(number / 2)
        with contextlib.closing(_Guest(self._server.url)) as guest:
            while time.monotonic() < deadline:
                try:
                    self._act(guest, choose)
                    self.jobs += 1
                except (RuntimeError, httpx.HTTPError) as error:
                    self.errors.append(repr(error))
                time.sleep(choose.uniform(1, 4))

    def _act(self, guest: _Guest, choose: random.Random) -> None:
        kind = choose.choice(
            ["chat", "chat", "rollouts", "train", "inspect", "inspect", "preview", "stop", "closed", "upload"]
        )
        if kind in ("stop", "closed"):
            guest.call("chat", _ENDLESS | {"stop": [secrets.token_hex(8)]}, leave=kind)
        elif kind == "upload":
            image = io.BytesIO()
            Image.effect_noise((200, 200), 50).save(image, "PNG")
            guest.call("upload_image", {"file": guest.upload("noise.png", image.getvalue())})
        elif kind == "inspect":
            run_id = guest.call("analyze", {"text": f"Count on from {choose.random()}."})["run_id"]
            states = [
                {"run_id": run_id, **{name: choose.randrange(9) for name in ("layer", "head", "query")}}
                for _ in range(6)
            ]
            self._explore(guest, "attention", states)
        elif kind == "preview":
            group_id = guest.call(
                "rollouts", {"prefix": _QUESTION, "max_new_tokens": 8, "seed": choose.randrange(9999)}
            )["group_id"]
            states = [
                {"group_id": group_id, "rewards": {"0": 1}, "settings": {"drift": choose.random()}} for _ in range(6)
            ]
            self._explore(guest, choose.choice(["grpo", "ppo"]), states)
        else:
            seed = choose.randrange(_SEEDS)
            self.matches.append(guest.seeded(kind, seed) == self._alone[kind, seed])

    def _explore(self, guest: _Guest, tab: str, states: list[dict[str, Any]]) -> None:
        for state in states:
            seconds, found = guest.draw(tab, state)
            self.clicks += [seconds] * found
            self.expired += not found
            time.sleep(1)


def _soak(label: str, scheduler: Any) -> Iterator[Row]:
    with Server([SMOL], config=_CONFIG, scheduler=scheduler) as server:
        soak = _Soak(server)
        alone, threads = server.call("status"), server.process.num_threads()
        memory, stored, over = [], [], threading.Event()

        def sample() -> None:
            while not over.wait(5):
                memory.append(server.process.memory_info().rss / 1e6)
                stored.append(server.call("status")["stored_bytes"] / 1e6)

        deadline = time.monotonic() + _SECONDS
        with ThreadPoolExecutor(_VISITORS + 1) as pool:
            sampling = pool.submit(sample)
            try:
                list(pool.map(soak.visit, range(_VISITORS), [deadline] * _VISITORS))
            finally:
                over.set()
            sampling.result()
        with contextlib.suppress(AssertionError):  # reported below
            wait_until(lambda: not any(path.is_file() for path in (server.folder / "uploads").rglob("*")), 100)
        time.sleep(12)  # the web server's idle threads end after ten seconds, when it is next used
        after = server.call("status")
        files = sum(path.is_file() for path in (server.folder / "uploads").rglob("*"))
        left = (
            server.process.num_threads() - threads,
            len(server.process.children()),
            after["hooks"] - alone["hooks"],
            files,
        )
        unreleased = scheduler.scheduled - scheduler.released if scheduler else 0
        failures = soak.errors + ["a traceback in the log"] * server.log.count("Traceback")

    told = f"{len(failures)} in {soak.jobs} actions" + (f": {failures[0][:120]}" if failures else "")
    yield Row(f"{label}: unexpected errors, {_SECONDS:g} s", told, "", "none", not failures)
    yield Row(
        f"{label}: seeded results as when alone",
        f"{sum(soak.matches)} of {len(soak.matches)}",
        "",
        "all",
        all(soak.matches),
    )
    slow = statistics.quantiles(soak.clicks, n=20)[-1] * 1000
    told = f"{slow:.0f} ms of {len(soak.clicks)} clicks; {soak.expired} more met an evicted result"
    yield Row(f"{label}: a click, 95th percentile", told, "", "500 ms", slow <= 500)
    third = len(memory) // 3
    middle, late = statistics.median(memory[third : 2 * third]), statistics.median(memory[2 * third :])
    told = f"{late:,.0f} MB in the last third; store at most {max(stored):.0f} MB"
    level = late < 1.1 * middle and max(stored) <= _STORE_MB
    yield Row(
        f"{label}: memory", told, f"{middle:,.0f} MB in the middle third", f"level, store within {_STORE_MB} MB", level
    )
    told = "{} more threads, {} workers, {} hooks, {} files".format(*left) + f", {unreleased} GPUs held"
    clean = left[0] <= 2 and left[1] <= bool(scheduler) and not any(left[2:]) and not unreleased
    yield Row(f"{label}: left behind", told, "", "nothing but the one warm worker" if scheduler else "nothing", clean)


def run() -> Iterator[Row]:
    yield from _soak("In process", None)
    with Scheduler(gpus=1) as scheduler:
        yield from _soak("ZeroGPU worker", scheduler)
