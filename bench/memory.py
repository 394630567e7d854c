"""The peak memory of the largest requests, each in a process of its own, on the largest default CPU model."""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import psutil

from bench.measure import Row, call, prose, timed
from tokenglass.runtime.base.config import CPU_MODELS, Config, ModelSpec
from tokenglass.runtime.base.limits import GIGABYTE, Limits
from tokenglass.service import gpu
from tokenglass.service.services import services
from tokenglass.service.startup import start

_MODEL = CPU_MODELS[1]
# Of a Space's 16: what is left beside the other default models' weights and a full store.
_ROOM_GB = 10.5
_CASES = {
    "update": "An update on 4 rollouts of 256 tokens after 3,800",
    "rollouts": "16 rollouts after 3,800 tokens",
    "beams": "8 beams after 8,100 tokens",
    "analyze": "A run of 4,096 tokens with an ablation",
    "trace": "A backward trace of 2,048 tokens",
}


def _request(case: str) -> tuple[str, dict[str, Any]]:
    raw = {"mode": "raw"}
    if case == "update":
        rows = [{"text": prose(256 - row, _MODEL), "reward": row} for row in range(4)]
        return case, {"group_id": call("import_group", **raw, prefix=prose(3800, _MODEL), rollouts=rows)["group_id"]}
    requests: dict[str, tuple[str, dict[str, Any]]] = {
        "rollouts": ("rollouts", raw | {"prefix": prose(3800, _MODEL), "group_size": 16, "max_new_tokens": 6}),
        "beams": ("chat", raw | {"text": prose(8100, _MODEL), "num_beams": 8, "max_new_tokens": 4}),
        "analyze": ("analyze", raw | {"text": prose(4096, _MODEL), "ablate": [[0, 0]]}),
        "trace": ("trace", raw | {"text": prose(2048, _MODEL), "backward": True}),
    }
    return requests[case]


class PeakMemory:
    """The most that this process holds during a block, in GB, sampled every 20 ms."""

    def __enter__(self) -> "PeakMemory":
        self.start = self.peak = psutil.Process().memory_info().rss / GIGABYTE
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._watcher.join()

    def _watch(self) -> None:
        while not self._over.wait(0.02):
            self.peak = max(self.peak, psutil.Process().memory_info().rss / GIGABYTE)


def _measure(case: str) -> list[float]:
    start(Config(models=[ModelSpec(id=_MODEL, device="cpu")], limits=Limits(job_seconds=3600)))
    call("load")
    return peak_of(*_request(case))


def peak_of(name: str, request: dict[str, Any]) -> list[float]:
    """The GB before a request, at its peak and in its job's estimate, and its seconds."""
    with mock.patch.object(gpu, "run", wraps=gpu.run) as run_job, PeakMemory() as memory:
        seconds, _ = timed(partial(call, name, **request))
    job = run_job.call_args.args[0]
    return [memory.start, memory.peak, job.workload(services.catalogue.model(job.model)).memory / GIGABYTE, seconds]


def run() -> Iterator[Row]:
    for case, what in _CASES.items():
        printed = subprocess.check_output([sys.executable, "-m", "bench.memory", case], stderr=subprocess.DEVNULL)
        before, peak, estimate, seconds = json.loads(printed)
        measured = f"{peak:.1f} GB, {peak - before:.1f} for the job, in {seconds:.0f} s"
        yield Row(f"{what}, SmolLM2-360M", measured, f"{estimate:.1f} GB estimated", f"{_ROOM_GB} GB", peak < _ROOM_GB)


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1])))
