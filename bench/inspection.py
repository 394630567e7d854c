"""Recording a run against eager attention with `output_attentions=True`."""

from collections.abc import Iterator
from functools import partial

import torch

from bench.measure import Row, call, plain_model, prose_ids, timed
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.serving.store import size_of
from tokenglass.service.stored import get_run


def _record(count: int) -> tuple[float, float, str]:
    seconds, run = timed(partial(call, "analyze", token_ids=prose_ids(count)))
    return seconds, size_of(get_run(run["run_id"])) / MEGABYTE, run["run_id"]


def _eager(count: int) -> tuple[float, float]:
    model = plain_model("eager")
    ids = torch.tensor([prose_ids(count)], device=model.device)
    seconds, output = timed(partial(model, ids, output_attentions=True, logits_to_keep=1))
    return seconds, sum(layer.nbytes for layer in output.attentions) / MEGABYTE


def run() -> Iterator[Row]:
    _record(16)
    usual, _, _ = _record(205)
    seconds, kept, _ = _record(2048)
    eager_seconds, eager_kept = _eager(2048)
    measured = f"{kept:.0f} MB, {eager_kept / kept:.0f}× less"
    yield Row("Memory kept for 2,048 tokens", measured, f"{eager_kept:,.0f} MB", "20× less", eager_kept / kept >= 20)
    yield Row(
        "Time for 2,048 tokens", f"{seconds:.1f} s", f"{eager_seconds:.1f} s", "no more", seconds <= eager_seconds
    )
    yield Row("A run of ten times the length", f"{seconds:.1f} s for 2,048", f"{usual:.2f} s for 205")
    for count in (4096, 8192):
        seconds, megabytes, run_id = _record(count)
        growth = megabytes / count / (kept / 2048)
        yield Row(
            f"Memory kept for {count:,} tokens",
            f"{megabytes:.0f} MB, in {seconds:.0f} s",
            "not run",
            "linear",
            growth < 1.05,
        )
        if count == 4096:
            yield Row(
                "Scores of all 270 heads at 4,096 tokens", f"{timed(partial(call, 'heads', run_id=run_id))[0]:.2f} s"
            )
