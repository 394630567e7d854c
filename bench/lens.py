"""Fitting the small model's lens, and how close it comes on text that the model did not write."""

from collections.abc import Iterator
from functools import partial
from pydoc_data.topics import topics

import torch
from torch.nn import functional

from bench.measure import Row, call, on_model_thread, plain_model, timed
from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.runtime.layers.lens import Lens
from tokenglass.service import lenses
from tokenglass.service.services import services

_TOKENS = 64
_TOPICS = ("objects", "exceptions", "execmodel", "naming", "debugger", "truth", "floating", "types")


@torch.no_grad()
def _kl(lens: Lens, layer: int, ids: torch.Tensor) -> tuple[float, float]:
    """Of the fitted lens and the plain one, in plain transformers."""
    model = plain_model()
    output = model(ids.to(model.device), output_hidden_states=True)
    final = output.logits[:, 1:].flatten(0, 1).log_softmax(dim=-1)
    normed = model.model.norm(output.hidden_states[layer + 1][:, 1:].flatten(0, 1))
    guesses = (model.lm_head(hidden).log_softmax(dim=-1) for hidden in (lens(layer, normed), normed))
    fitted, plain = (functional.kl_div(each, final, reduction="batchmean", log_target=True).item() for each in guesses)
    return fitted, plain


def run() -> Iterator[Row]:
    call("load", model=SMALL_MODEL)
    seconds, made = timed(partial(call, "fit_lens", model=SMALL_MODEL))
    yield Row(f"Fitting a lens on {made['tokens']:,} tokens", f"{seconds:.0f} s", "", "120 s", seconds <= 120)
    layer = 2 * len(made["kl"]) // 3 - 1
    model = services.catalogue.model(SMALL_MODEL)
    manual = torch.tensor([model.encode_raw(topics[name].split("\n\n", 1)[1])[:_TOKENS] for name in _TOPICS])
    on_manual = on_model_thread(partial(_kl, lenses.get(made["lens"]), layer, manual))
    measured = {
        f"{made['held_out_tokens']} other tokens that it wrote": (made["kl"][layer], made["plain_kl"][layer]),
        f"{manual[:, 1:].numel()} tokens of Python's manual": on_manual,
    }
    for text, (fitted, plain) in measured.items():
        what = f"Its KL from the final prediction after {layer + 1} of {len(made['kl'])} layers, on {text}"
        yield Row(what, f"{fitted:.2f}, {fitted / plain:.2f}×", f"{plain:.1f}, plain lens", "0.25×", fitted < plain / 4)
