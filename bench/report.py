"""`tokenglass report` on a run of 500 steps, beside importing pandas. Each is a fresh process."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.measure import Row, medians

_STEPS = 500
_GROUPS = 4
_GROUP = 8


def _write_run(folder: Path) -> None:
    """Made up, in TRL's shape: its state, and a table of replies."""
    random = np.random.default_rng(0)
    names = ("reward", "reward_std", "kl", "entropy", "grad_norm", "loss", "completions/mean_length")
    history = [
        {"step": step} | dict(zip(names, random.random(len(names)), strict=True)) for step in range(1, _STEPS + 1)
    ]
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": _STEPS, "log_history": history}))
    with (folder / "completions.jsonl").open("w") as file:
        for row in range(_STEPS * _GROUPS * _GROUP):
            reply = " ".join(f"w{number}" for number in random.integers(0, 999, 60))
            place = {"step": row // (_GROUPS * _GROUP) + 1, "prompt": f"Question {row // _GROUP}"}
            print(json.dumps(place | {"completion": reply, "reward": int(random.random() < 0.5)}), file=file)


def _python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        _write_run(Path(folder))
        ours, pandas = medians(lambda: _python("app.py", "report", folder), lambda: _python("-c", "import pandas"))
    yield Row(
        f"`tokenglass report` on {_STEPS} steps with {_STEPS * _GROUPS * _GROUP:,} replies",
        f"{ours:.2f} s, {ours / pandas:.1f}×",
        f"{pandas:.2f} s to import pandas",
        "at most 5 times",
        ours <= 5 * pandas,
    )
