"""Applies interventions for the length of a block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from runtime.interventions.kinds import Intervention
from runtime.interventions.sites import SITES
from runtime.models.hooks import Hooks
from runtime.models.network import Network


@contextmanager
def intervening(network: Network, interventions: Sequence[Intervention]) -> Iterator[None]:
    """With none, nothing is attached, so the model keeps its fastest path."""
    with Hooks() as hooks:
        for intervention in interventions:
            SITES[intervention.site](network, hooks, intervention.layer, intervention.edit)
        yield
