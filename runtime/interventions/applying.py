"""Applies interventions for the length of a block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from torch import Tensor

from runtime.base.errors import Refusal
from runtime.interventions.kinds import Intervention
from runtime.interventions.sites import SITES
from runtime.models.hooks import Hooks
from runtime.models.network import Network


@contextmanager
def intervening(network: Network, interventions: Sequence[Intervention]) -> Iterator[None]:
    """With none, nothing is attached, so the model keeps its fastest path.

    A family may go round a site. The block's result would then be the unchanged model's, so it is refused.
    """
    unreached = dict(enumerate(interventions))

    def edit(number: int, values: Tensor) -> Tensor:
        unreached.pop(number, None)
        return interventions[number].edit(values)

    with Hooks() as hooks:
        for number, intervention in enumerate(interventions):
            SITES[intervention.site](network, hooks, intervention.layer, partial(edit, number))
        yield
    for missed in unreached.values():
        raise Refusal(
            f"Tokenglass cannot reach the {missed.site} outputs of layer {missed.layer} in {network.model.id}."
        )
