"""Starts a pass at a later layer, from that layer's input in an earlier pass."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runtime.base.errors import Refusal, summary
from runtime.interventions.applying import reading
from runtime.models.hooks import Hooks
from runtime.models.network import Network
from runtime.models.self_check import FAILURES, agree, some_text

_PROBE_TOKENS = 7
_log = logging.getLogger("tokenglass")


@contextmanager
def resumed(network: Network, layer: int, its_input: Tensor) -> Iterator[None]:
    """The layers below pass their input on untouched. That is right only where `can_resume`."""
    with Hooks() as hooks:
        for skipped, results in zip(network.layers[:layer], network.finding(_results), strict=False):
            hooks.instead(skipped, partial(_pass_on, results))
        hooks.on_input(network.layers[layer], lambda _: its_input.clone())
        yield


def can_resume(network: Network) -> bool:
    """Not where a layer needs more of those below than their output, such as their keys."""
    return network.finding(_resumes_rightly)


def _pass_on(results: int, *args: Any, **options: Any) -> Any:
    hidden = args[0] if args else options["hidden_states"]
    return (hidden, *[None] * (results - 1)) if results else hidden


def _results(network: Network) -> list[int]:
    """How many values each layer returns; 0 for a bare tensor."""
    counts: list[int] = []
    with Hooks() as hooks:
        for layer in network.layers:
            hooks.after(layer, lambda _, output: counts.append(0 if isinstance(output, Tensor) else len(output)))
        network.forward(torch.tensor([some_text(network, _PROBE_TOKENS)]))
    return counts


@torch.no_grad()
def _resumes_rightly(network: Network) -> bool:
    ids, count = torch.tensor([some_text(network, _PROBE_TOKENS)]), len(network.layers)
    try:
        with reading(network, "residual") as inputs:
            expected = network.forward(ids, keep=0)[0]
        for layer in {1 % count, count // 2, count - 1}:
            with resumed(network, layer, inputs[layer]):
                if not agree(network, network.forward(ids, keep=0)[0], expected):
                    return False
    except (*FAILURES, Refusal) as error:
        _log.info("%s cannot start a pass at a later layer: %s", network.model.id, summary(error))
        return False
    return True
