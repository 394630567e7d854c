"""Whether sums generalise on three seeds, and what a step costs beside TRL's."""

import base64
import io
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench.measure import Row, call, timed
from bench.memory import PeakMemory
from tokenglass.rl.problems.tasks import TASKS

SEEDS = (1, 2, 3)
_CHECK_EVERY = 5
TIMED_STEPS = 3


def task_fields(name: str) -> dict[str, Any]:
    task = TASKS[name]
    listed = {
        "reward": [part.model_dump() for part in task.reward],
        "check": [part.model_dump() for part in task.check],
    }
    return task.schedule | listed | {"set_id": call("import_set", task=name)["set_id"]}


def _until(name: str, seed: int, is_reached: Callable[[Any], bool]) -> tuple[bool, Any]:
    adapter = None
    for _ in range(TASKS[name].steps // _CHECK_EVERY):
        result = call("train_set", **task_fields(name) | {"steps": _CHECK_EVERY}, seed=seed, adapter=adapter)
        adapter = result["adapter"]
        if is_reached(result):
            return True, result["evaluations"]
    return False, result["evaluations"]


def lesson(name: str, what: str, is_reached: Callable[[Any], bool]) -> Iterator[Row]:
    for seed in SEEDS:
        with PeakMemory() as memory:
            reached, (first, *_, last) = _until(name, seed, is_reached)
        check = "" if last["check"] is None else f", check {last['check']:.2f},"
        yield Row(
            f"{what}, seed {seed}",
            f"{last['reward']:.2f} held out{check} at step {last['step']}; peak {memory.peak:.1f} GB",
            f"{first['reward']:.2f} untrained",
            f"{TASKS[name].steps} steps and 6 GB",
            reached and memory.peak < 6,
        )


def trl_seconds(fields: dict[str, Any], trainer: str = "GRPO") -> float:
    """The exported project's own `train_runtime`, which leaves out loading."""
    timing = (
        f"import json, runpy, trl; kind = trl.{trainer}Trainer; train = kind.train;"
        "kind.train = lambda self: json.dump(train(self).metrics, open('metrics.json', 'w'));"
        "runpy.run_path('train.py', run_name='__main__')"
    )
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(base64.b64decode(call("export_project", **fields)["zip_base64"]))).extractall(folder)
        subprocess.run([sys.executable, "-c", timing], cwd=folder, check=True, capture_output=True)
        return json.loads((Path(folder) / "metrics.json").read_text())["train_runtime"]


def run() -> Iterator[Row]:
    fields = task_fields("sums") | {"steps": TIMED_STEPS, "held_out": 0}
    call("train_set", **fields | {"steps": 1})
    ours = timed(partial(call, "train_set", **fields))[0]
    theirs = trl_seconds(fields)
    yield Row(
        "A step of sums: 4 prompts × 6 rollouts × 12 tokens, with KL",
        f"{ours / TIMED_STEPS:.1f} s, {ours / theirs:.2f} of TRL's",
        f"{theirs / TIMED_STEPS:.1f} s for TRL, from the exported project",
        "0.5",
        ours <= 0.5 * theirs,
    )
    yield from lesson("sums", "Sums pass 0.7", lambda result: result["evaluations"][-1]["reward"] > 0.7)
