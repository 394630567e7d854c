"""A sweep over GPT-2's heads on the eight published prompts, against one plain forward pass for each head."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers

from bench.measure import Row, call, medians, on_model_thread, timed
from tokenglass.service.services import services
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.causes.asking import question
from tokenglass.ui.tabs.causes.state import CausesForm

GPT2 = "openai-community/gpt2"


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


def run() -> Iterator[Row]:
    call("load", model=GPT2)
    ours = services.catalogue.model(GPT2)
    asked = question(ours, CausesForm(**examples("causes")[0]["form"]), Bar())
    sweep = partial(call, "patch", **asked.model_dump(exclude={"propose"}))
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
