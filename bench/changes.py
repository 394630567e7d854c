"""Which tokens changed and where in the network, for one prompt, against one plain forward pass."""

from collections.abc import Iterator
from functools import partial

import torch

from bench.measure import Row, call, medians, on_model_thread, plain_model
from tokenglass.runtime.base.config import RECORDED_ADAPTER

_PROMPTS = {"What is 4 + 7?": 12, "Why do leaves turn yellow in autumn?": 24}
_MOST_PASSES = 15


def run() -> Iterator[Row]:
    call("load")
    model = on_model_thread(plain_model)
    for text, length in _PROMPTS.items():
        changes = partial(call, "changes", text=text, adapter=RECORDED_ADAPTER, max_new_tokens=length)
        reply = changes()["tokens"]
        ids = torch.tensor(
            [[token["id"] for token in call("prepare", text=text)["tokens"] + reply]], device=model.device
        )
        plain, ours = medians(partial(on_model_thread, partial(model, ids)), changes, repeats=5)
        what = f"Changes by token, layer and head, with writing a reply of {len(reply)} tokens"
        measured = f"{ours:.2f} s, {ours / plain:.1f} passes"
        passes = f"{_MOST_PASSES} passes"
        yield Row(what, measured, f"{plain:.3f} s for a pass", passes, ours <= _MOST_PASSES * plain)
