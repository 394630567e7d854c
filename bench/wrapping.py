"""Calls through `tokenglass.wrap` against the same uncached work in the server's services, and the time to import."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import transformers

import tokenglass
from bench.measure import Row, call, medians, on_model_thread, plain_model, prose
from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.runtime.base.schema import Json

_MOST_RATIO = 1.1
_IMPORT = "import time; began = time.perf_counter(); import tokenglass; print(time.perf_counter() - began)"


def run() -> Iterator[Row]:
    seconds = statistics.median(float(subprocess.check_output([sys.executable, "-c", _IMPORT])) for _ in range(5))
    yield Row("`import tokenglass`", f"{seconds:.3f} s", target="1 s", met=seconds < 1)

    call("load")
    pair = {"clean": "The capital of France is", "right": " Paris", "wrong": " Rome"}
    calls: dict[str, Json] = {
        "chat": {"text": "Why do leaves turn yellow in autumn?", "max_new_tokens": 32, "temperature": 0},
        "analyze": {"text": prose(256), "mode": "raw"},
        "trace": {"text": prose(64), "mode": "raw", "backward": True},
        "attribute": {"pairs": [pair]},
        "rollouts": {"prefix": "What is 4 + 7?", "max_new_tokens": 16, "seed": 0},
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    with tokenglass.wrap(on_model_thread(plain_model), tokenizer) as glass:
        for name, fields in calls.items():
            # A wrapped model trusts no cache from one call to the next.
            works = partial(call, name, **fields), partial(getattr(glass, name), **fields)
            medians(*works, repeats=1)  # the first call of each warms up
            served, wrapped = medians(*works, repeats=7)
            measured = f"{wrapped:.3f} s, {wrapped / served:.2f} times"
            is_met = wrapped <= _MOST_RATIO * served
            yield Row(
                f"`{name}` through `wrap`", measured, f"{served:.3f} s in the server", f"{_MOST_RATIO} times", is_met
            )
