"""Opening a large log beside pandas, each in a process of its own, and clicking in it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.measure import Row, timed
from bench.memory import PeakMemory
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.reading import read_files
from tokenglass.runtime.base.config import load_config
from tokenglass.runtime.base.tasks import finish
from tokenglass.service.startup import start
from tokenglass.service.stored import keep_log
from tokenglass.ui.framework import events
from tokenglass.ui.tabs import logs

_ROLLOUTS = 200_000
_GROUP = 8
_GROUPS_A_STEP = 32
_CLICKS = {
    "a step": {"step": 400},
    "a later page": {"page": 30},
    "an order": {"order": "longest"},
    "a prompt across steps": {"prompt_of": 7},
    "a finding": {"finding": "no_signal"},
    "other advantages": {"estimator": "rloo"},
    "a weight": {"weights": {"0": 0.5}},
    "a search": {"search": "w17 w4"},
}


def _made_up(count: int) -> pd.DataFrame:
    """In verl's shape, with about 1 kB in a row."""
    random = np.random.default_rng(0)
    group = np.arange(count) // _GROUP
    text = " ".join(f"w{number}" for number in random.integers(0, 999, 100_000))
    starts = random.integers(0, 400_000, count)
    sizes = random.integers(400, 1100, count)
    right = (random.random(count) < random.beta(0.15, 0.15, group[-1] + 1)[group]).astype(float)
    return pd.DataFrame(
        {
            "input": [f"user\n{text[at % 5000 * 50 :][:150]}\nassistant\n" for at in group],
            "output": [text[at : at + size] + "." for at, size in zip(starts, sizes, strict=True)],
            "score": right,
            "acc": right,
            "step": group // _GROUPS_A_STEP,
        }
    )


def _measure(reader: str, path: Path) -> dict[str, float]:
    start(load_config())

    def draw(log_id: str, view: object) -> str:
        return events.as_text(events.draw(logs.TAB, {"state": {"log_id": log_id, "view": view}}))

    def ours() -> str:
        log_id = keep_log(finish(read_files([Found(path.name, path)], {})))
        assert "200,000" in draw(log_id, {}) or path.stem == "small"
        return log_id

    theirs = partial(pd.read_parquet, path) if path.suffix == ".parquet" else partial(pd.read_json, path, lines=True)
    with PeakMemory() as memory:
        seconds, log_id = timed(ours if reader == "ours" else theirs)
    clicks = {name: timed(partial(draw, log_id, view))[0] for name, view in _CLICKS.items()} if reader == "ours" else {}
    return {"seconds": seconds, "megabytes": 1000 * (memory.peak - memory.start)} | clicks


def _apart(reader: str, path: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.logs", reader, str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run() -> Iterator[Row]:
    frame = _made_up(_ROLLOUTS)
    with tempfile.TemporaryDirectory() as folder:
        lines, packed, small = (Path(folder) / name for name in ("log.jsonl", "log.parquet", "small.jsonl"))
        frame.to_json(lines, orient="records", lines=True)
        frame.to_parquet(packed)
        frame[: _ROLLOUTS // 10].to_json(small, orient="records", lines=True)
        size = lines.stat().st_size / 1e6
        measured = {}
        for name, path in (("JSON Lines", lines), ("parquet", packed)):
            ours, theirs = measured[name], _ = _apart("ours", path), _apart("pandas", path)
            yield Row(
                f"Open {_ROLLOUTS:,} rollouts, {size:.0f} MB of text, as {name}, to the first drawing",
                f"{ours['seconds']:.2f} s",
                f"{theirs['seconds']:.2f} s for pandas to read it",
                "under 3 times",
                ours["seconds"] < 3 * theirs["seconds"],
            )
            memory = f"{ours['megabytes']:.0f} MB", f"{theirs['megabytes']:.0f} MB for pandas"
            yield Row("… its peak memory", *memory, f"under {3 * size:.0f} MB", ours["megabytes"] < 3 * size)
        whole = measured["JSON Lines"]
        tenth = _apart("ours", small)["seconds"]
    times = whole["seconds"] / tenth
    yield Row("Ten times the rows", f"{times:.1f} times the time", f"{tenth:.2f} s for a tenth", "about 10", times < 12)
    for name in _CLICKS:
        yield Row(
            f"A first click on {name}, on the server", f"{1000 * whole[name]:.0f} ms", "", "300 ms", whole[name] < 0.3
        )


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], Path(sys.argv[2]))))
