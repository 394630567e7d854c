"""Sweeps and circuits of GPT-2 on the eight published prompts, against plain passes, and a circuit's memory."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers

from bench.measure import Row, call, medians, on_model_thread, timed
from bench.memory import peak_of
from tokenglass.runtime.base.config import SMALL_MODEL, Config, ModelSpec
from tokenglass.service.services import services
from tokenglass.service.startup import start
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.causes.asking import question
from tokenglass.ui.tabs.causes.state import CausesForm

GPT2 = "openai-community/gpt2"
_SCORING_PASSES = 25
_CIRCUIT_GB = 3


@torch.no_grad()
def _one_pass_for_each_head(model: Any, clean: torch.Tensor, corrupt: torch.Tensor) -> None:
    """As it is written in a notebook, but with logits for the last position only."""
    size = model.config.n_embd // model.config.n_head
    projections = [layer.attn.c_proj for layer in model.transformer.h]
    kept = {}

    def keep(projection: Any, inputs: tuple[torch.Tensor]) -> None:
        kept[projection] = inputs[0]

    def write(head: int, projection: Any, inputs: tuple[torch.Tensor]) -> None:
        inputs[0][..., head * size : (head + 1) * size] = kept[projection][..., head * size : (head + 1) * size]

    handles = [projection.register_forward_pre_hook(keep) for projection in projections]
    model(clean, logits_to_keep=1, use_cache=False)
    for handle in handles:
        handle.remove()
    for projection in projections:
        for head in range(model.config.n_head):
            with projection.register_forward_pre_hook(partial(write, head)):
                model(corrupt, logits_to_keep=1, use_cache=False)


def _circuit_rows(fields: dict[str, Any], model: Any, clean: torch.Tensor) -> Iterator[Row]:
    """A circuit of one edge has all the scores, and measures only one size."""
    one_pass = partial(on_model_thread, torch.no_grad()(partial(model, clean, logits_to_keep=1, use_cache=False)))
    find = partial(call, "find_circuit", **fields)
    total = find(edges=1)["total_edges"]
    plain, scoring, whole = medians(one_pass, partial(find, edges=1), find)
    baseline = f"{plain:.2f} s for a plain pass"
    measured = f"{scoring:.1f} s, {scoring / plain:.0f} passes"
    what = f"Scoring GPT-2's {total:,} edges on 8 pairs"
    yield Row(what, measured, baseline, f"{_SCORING_PASSES} passes", scoring <= _SCORING_PASSES * plain)
    yield Row("The same, measured at nine sizes", f"{whole:.1f} s, {whole / plain:.0f} passes", baseline)


def _memory_row() -> Row:
    printed = subprocess.check_output([sys.executable, "-m", "bench.causes"], stderr=subprocess.DEVNULL)
    before, peak, estimate, seconds = json.loads(printed)
    measured = f"{peak - before:.1f} GB, in {seconds:.0f} s"
    what = "The memory of a circuit among SmolLM2-135M's edges, on 8 pairs"
    return Row(what, measured, f"{estimate:.1f} GB estimated", f"{_CIRCUIT_GB} GB", peak - before <= _CIRCUIT_GB)


def _measure_memory() -> list[float]:
    start(Config(models=[ModelSpec(id=SMALL_MODEL, device="cpu")]))
    call("load")
    names = ["John", "Mary", "Tom", "James", "Paul", "Anna", "Martin", "Amy"]
    text = "When {} and {} went to the shops, {} gave the bag to"
    pairs = [
        {"clean": text.format(one, other, one), "corrupt": text.format(one, other, other)}
        | {"right": f" {other}", "wrong": f" {one}"}
        for one, other in zip(names, reversed(names), strict=True)
    ]
    return peak_of("find_circuit", {"pairs": pairs})


def run() -> Iterator[Row]:
    call("load", model=GPT2)
    ours = services.catalogue.model(GPT2)
    asked = question(ours, CausesForm(**examples("causes")[0]["form"]), Bar())
    fields = asked.model_dump(exclude={"propose"})
    sweep = partial(call, "patch", **fields)
    clean, corrupt = (
        torch.tensor([ours.encode_raw(getattr(pair, name), bos=True) for pair in asked.pairs])
        for name in ("clean", "corrupt")
    )
    device = services.catalogue.network(GPT2).device
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).to(device)
    sweep(method="gradient")
    baseline = partial(_one_pass_for_each_head, model, clean.to(device), corrupt.to(device))
    plain, _ = timed(partial(on_model_thread, baseline))
    exact, estimate = medians(partial(sweep, method="exact"), partial(sweep, method="gradient"))
    for what, seconds, target in (("An exact sweep", exact, 4), ("An estimate by gradient", estimate, 20)):
        measured = f"{seconds:.1f} s, {plain / seconds:.1f}×"
        what += " of GPT-2's 144 heads on 8 pairs"
        yield Row(what, measured, f"{plain:.1f} s for a pass a head", f"{target}×", plain / seconds >= target)
    yield from _circuit_rows(fields, model, clean.to(device))
    yield _memory_row()


if __name__ == "__main__":
    print(json.dumps(_measure_memory()))
