"""Starts app.py under the real `spaces` fork worker, with the CPU standing in for the GPU."""

import os
import runpy
import time
from itertools import count
from types import SimpleNamespace

import torch


def _never_in_a_bad_fork():
    return False


def _restore_weights(callback=None):
    from spaces.zero.torch import patching

    for fake, original in list(patching.cuda_aliases.items()):
        fake.data = original
    torch.nn.Module.to = lambda module, *_, **__: module  # for a model that is loaded inside the call


def _make_replies_long():
    """A tiny model's reply then takes several calls, of as many tokens each as a call has seconds."""
    from tokenglass.runtime.generation import chat
    from tokenglass.service import gpu

    gpu._SECONDS_PER_LAYER_PASS *= 20
    chat.time = SimpleNamespace(monotonic=count().__next__, perf_counter=time.perf_counter)


if __name__ == "__main__":
    if torch.version.cuda is None:
        torch.version.cuda = "12.8"
        torch._C._cuda_init = lambda: None
        torch.cuda._is_in_bad_fork = _never_in_a_bad_fork

    import spaces.zero.torch

    spaces.zero.torch.init = lambda _: None
    spaces.zero.torch.pack = lambda: 0
    spaces.zero.torch.move = _restore_weights
    if os.getenv("LONG_REPLIES"):
        _make_replies_long()
    runpy.run_path("app.py", run_name="__main__")
