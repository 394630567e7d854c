"""On a GPU: the seconds that each action takes, against the duration that it would request from ZeroGPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch

from bench.measure import Row, call, prose, timed
from runtime import gpu
from runtime.services import services


def run() -> Iterator[Row]:
    if not torch.cuda.is_available():
        yield Row("GPU seconds against the duration requested", "not measured: no GPU")
        return
    sampled = {"prefix": "What is 12 times 3?", "answer": "36"}
    actions: dict[str, dict[str, Any]] = {
        "chat": {"mode": "raw", "text": "1, 2, 3, 4, 5,", "temperature": 0, "max_new_tokens": 256},
        "analyze": {"mode": "raw", "text": prose(4000), "max_new_tokens": 16},
        "trace": {"mode": "raw", "text": prose(1000), "backward": True},
        "embed": {"texts": [prose(100)] * 8},
        "rollouts": sampled | {"critic_samples": 4},
        "update": {"group_id": call("rollouts", **sampled)["group_id"], "epochs": 4, "rewards": [1, 0, 0, 1, 0]},
        "train": sampled | {"seconds": 20},
    }
    for name, request in actions.items():
        with mock.patch.object(gpu, "run", wraps=gpu.run) as run_job:
            seconds, _ = timed(partial(call, name, **request))
        job = run_job.call_args.args[0]
        requested = gpu.estimate_seconds(services.catalogue.model(job.model), job.workload())
        yield Row(
            f"GPU seconds of /{name}", f"{seconds:.1f} s", f"{requested} s requested", "within", seconds < requested
        )
