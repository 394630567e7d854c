"""Applies interventions, or reads a site, for the length of a block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.interventions.kinds import Intervention
from tokenglass.runtime.interventions.sites import SITES
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network


@contextmanager
def intervening(network: Network, interventions: Sequence[Intervention]) -> Iterator[None]:
    """With none, nothing is attached, so the model keeps its fastest path.

    A family may go round a site. The block's result would then be the unchanged model's, so it is refused.
    """
    unreached = dict(enumerate(interventions))
    pass_before = network.last_pass

    def edit(number: int, values: Tensor) -> Tensor:
        unreached.pop(number, None)
        edited = interventions[number].edit(values)
        first_tokens = network.last_pass.first_tokens
        if interventions[number].skips_first_token and first_tokens is not None:
            return torch.where(first_tokens.to(values.device)[..., None], values, edited)
        return edited

    with Hooks() as hooks:
        for number, intervention in enumerate(interventions):
            SITES[intervention.site](network, hooks, intervention.layer, partial(edit, number))
        yield
    if unreached and network.last_pass is not pass_before:
        missed = next(iter(unreached.values()))
        raise Refusal(
            f"Tokenglass cannot reach the {missed.site} outputs of layer {missed.layer} in {network.model.id}."
        )


@contextmanager
def reading(network: Network, site: str, keep: Callable[[Tensor], Tensor] = torch.clone) -> Iterator[dict[int, Tensor]]:
    """A site's values in the block's last pass, by layer, after any intervention that is already applied.

    `keep` must copy what it wants, as some families go on to change a tensor in place.
    """
    found: dict[int, Tensor] = {}

    def note(layer: int, values: Tensor) -> Tensor:
        found[layer] = keep(values)
        return values

    with Hooks() as hooks:
        for layer in range(len(network.layers)):
            SITES[site](network, hooks, layer, partial(note, layer))
        yield found


def at_last_token(values: Tensor) -> Tensor:
    return values[:, -1].to(torch.float32, copy=True)
