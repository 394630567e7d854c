"""On a GPU: the seconds that each action takes, against the duration that it would request from ZeroGPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import torch

from bench.measure import Row, call, prose, timed
from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.service import gpu
from tokenglass.service.services import services


def actions(model: str, shrink: int = 1) -> Iterator[Row]:
    """A warm model's work beside the part of the request that is meant for it. `shrink` divides every length."""
    sampled = {"model": model, "prefix": "What is 12 times 3?", "answer": "36"}
    raw = {"model": model, "mode": "raw"}
    group = call("rollouts", **sampled)["group_id"]
    pair = {"clean": "It is 1, not", "corrupt": "It is 2, not", "right": "c", "wrong": "h"}
    requests: dict[str, dict[str, Any]] = {
        "chat": raw | {"text": "1, 2, 3, 4, 5,", "temperature": 0, "max_new_tokens": 256 // shrink},
        "analyze": raw | {"text": prose(4000 // shrink, model), "max_new_tokens": 16},
        "trace": raw | {"text": prose(1000 // shrink, model), "backward": True},
        "embed": {"model": model, "texts": [prose(100, model)] * 8},
        "fit_lens": {"model": model},
        "find_steering": {"model": model, "positive": [prose(12, model)], "negative": ["It is 36."]},
        "find_circuit": raw | {"pairs": [pair] * 4},
        "rollouts": sampled | {"critic_samples": 4},
        "update": {"group_id": group, "epochs": 4, "rewards": [1, 0, 0, 1, 0]},
        "train": sampled | {"steps": 2},
    }
    for name, request in requests.items():
        with mock.patch.object(gpu, "run", wraps=gpu.run) as run_job:
            seconds, _ = timed(partial(call, name, **request))
        known = services.catalogue.model(model)
        workload = replace(run_job.call_args.args[0].workload(known), budget=None)
        requested = gpu.estimate_seconds(known, workload)
        measured = f"{requested} s requested, {gpu.work_seconds(known, workload):.1f} s of them for the work"
        yield Row(f"GPU seconds of /{name} on {model}", f"{seconds:.1f} s", measured, "within", seconds < requested)


def run() -> Iterator[Row]:
    if torch.cuda.is_available():
        yield from actions(SMALL_MODEL)
    else:
        yield Row("GPU seconds against the duration requested", "not measured: no GPU")
