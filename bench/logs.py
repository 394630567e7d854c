"""Opening a large log beside pandas, each in a process of its own, and clicking in it."""

import json
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.compat.proto.event_pb2 import Event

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
_STEPS = 100_000
_METRICS = 40
_CURVES: dict[str, tuple[str, Callable[[Path], pd.DataFrame] | None]] = {
    "trainer_state.json": (
        "trainer_state.json",
        lambda path: pd.DataFrame(json.loads(path.read_text())["log_history"]),
    ),
    "CSV": ("history.csv", pd.read_csv),
    "JSON Lines": ("history.jsonl", partial(pd.read_json, lines=True)),
    "console output": ("train.log", None),
    "TensorBoard events": ("events.out.tfevents.0.bench", None),
}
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


def _write_curves(folder: Path) -> dict[str, Path]:
    """One run in each of its forms, as its writers write them."""
    names = ["loss", "reward", "kl", "entropy", "grad_norm", "completions/mean_length"]
    names += [f"measures/number_{at}" for at in range(_METRICS - len(names))]
    frame = pd.DataFrame(np.random.default_rng(0).random((_STEPS, _METRICS)), columns=names)
    frame["step"] = np.arange(1, _STEPS + 1)
    rows = frame.to_dict("records")
    paths = {form: folder / name for form, (name, _) in _CURVES.items()}
    paths["trainer_state.json"].write_text(json.dumps({"log_history": rows}, indent=2))
    frame.to_csv(paths["CSV"], index=False)
    paths["JSON Lines"].write_text("".join(json.dumps(row) + "\n" for row in rows))
    with paths["console output"].open("w") as console, paths["TensorBoard events"].open("wb") as events_file:
        for row in rows:
            step = row.pop("step")
            print(f"  0%|   | {step}/{_STEPS} [00:01<00:01]\r", {k: f"{v:.4g}" for k, v in row.items()}, file=console)
            for name, value in row.items():  # a record for each number, with no checksums: they are not read
                event = Event(step=step)
                event.summary.value.add(tag=f"train/{name}", simple_value=value)
                events_file.write(
                    struct.pack(f"<Q4x{event.ByteSize()}s4x", event.ByteSize(), event.SerializeToString())
                )
    return paths


def _measure_curves(reader: str, path: Path) -> dict[str, float]:
    if reader == "curves":
        start(load_config())
        seconds, log = timed(lambda: finish(read_files([Found(path.name, path)], {})))
        assert [int(metric.steps[-1]) for metric in log.metrics.values()] == [_STEPS] * _METRICS
        return {"seconds": seconds}
    theirs = next(read for name, read in _CURVES.values() if name == path.name and read)
    return {"seconds": timed(partial(theirs, path))[0]}


def curves() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for form, path in _write_curves(Path(folder)).items():
            title = f"Open {_STEPS:,} steps of {_METRICS} metrics, {path.stat().st_size / 1e6:.0f} MB, as {form}"
            ours = _apart("curves", path)["seconds"]
            theirs = "pandas cannot read it"
            if _CURVES[form][1]:
                theirs = f"{_apart('curves-pandas', path)['seconds']:.2f} s for pandas to read it"
            yield Row(title, f"{ours:.2f} s", theirs, "under 5 s", ours < 5)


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
    yield from curves()


if __name__ == "__main__":
    measure = _measure_curves if sys.argv[1].startswith("curves") else _measure
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
