"""Starts a pass at a later layer, from the residual stream of an earlier pass."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.interventions.applying import reading
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import FAILURES, agree, some_text

Site = Literal["residual", "output"]  # a layer's input, or its output

_PROBE_TOKENS = 7
_log = logging.getLogger("tokenglass")


@contextmanager
def resumed(network: Network, site: Site, values: Mapping[int, Tensor]) -> Iterator[None]:
    """A pass starts at the lowest of these layers, from its `values` [rows, tokens, hidden].

    Those of each later layer join the batch there as further rows. No row runs through the layers below its own, which
    pass their input on untouched. That is right only where `can_resume`.
    """
    first = min(values)

    def join(layer: int, rows: Tensor) -> Tensor:
        return values[layer].clone() if layer == first else torch.cat([rows, values[layer]])

    with Hooks() as hooks:
        for skipped, results in zip(network.layers[:first], network.probed(_results), strict=False):
            hooks.instead(skipped, partial(_pass_on, results))
        attach = hooks.on_input if site == "residual" else hooks.on_output
        for layer in values:
            attach(network.layers[layer], partial(join, layer))
        yield


def can_resume(network: Network, site: Site, *, joining: bool = False) -> bool:
    """Not where a layer needs more of those below than their output, such as their keys.

    Rows cannot be `joining` later where a layer knows the batch's size from elsewhere.
    """
    return network.probed(_resumes_rightly, site, joining)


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
def _resumes_rightly(network: Network, site: Site, joining: bool) -> bool:
    ids = torch.tensor([some_text(network, _PROBE_TOKENS)])
    count = len(network.layers)
    layers = sorted({1 % count, count // 2, count - 1})
    try:
        with reading(network, site) as values:
            expected = network.forward(ids, keep=0)[0]
        for group in [layers] if joining else [[layer] for layer in layers]:
            # Other tokens go in, so that whatever does not come through `values` shows.
            fed = ids.flip(1) if joining else ids
            with resumed(network, site, {layer: values[layer] for layer in group}):
                found = network.forward(fed, keep=0)[0]
            if not agree(network, found, expected.expand(len(group), -1, -1)):
                return False
    except (*FAILURES, Refusal) as error:
        _log.info("%s cannot start a pass at a later layer: %s", network.model.id, summary(error))
        return False
    return True
