"""A few adapters from along a run. They are stored like any result, so a full store lets them go before the adapter."""

from dataclasses import dataclass
from itertools import pairwise

from tokenglass.runtime.adapters.adapter import Adapter, base_of
from tokenglass.runtime.requests import PolicyRequest
from tokenglass.runtime.serving.store import size_of
from tokenglass.service.services import services


@dataclass(frozen=True)
class _Checkpoints:
    by_step: dict[int, Adapter]


def _key(adapter_id: str) -> str:
    return f"checkpoints/{adapter_id}"


def of(policy: PolicyRequest) -> list[tuple[int, Adapter]]:
    """By step, up to the adapter itself. Only one adapter at its own strength has any."""
    uses = policy.stack()
    found = services.store.find(_key(uses[0].id), _Checkpoints) if [use.scale for use in uses] == [1] else None
    return sorted(found.by_step.items()) if found else []


def thinned(steps: list[int], most: int) -> list[int]:
    """Keeps the first and the last, and drops whichever leaves the smallest gap."""
    steps = sorted(steps)
    while len(steps) > max(most, 2):
        gaps = [(right - left, at) for at, ((left, _), (_, right)) in enumerate(pairwise(pairwise(steps)), 1)]
        del steps[min(gaps)[1]]
    return steps


class CheckpointKeeper:
    """For one call of training. It starts from the checkpoints of the adapter that the call goes on from."""

    def __init__(self, start: Adapter, policy: PolicyRequest) -> None:
        done = len(start.history)
        first = base_of(start.model) if start.is_base else start.without_training()
        self._by_step = dict(of(policy)) | {done: first}

    def note(self, adapter_id: str, adapter: Adapter) -> None:
        step = len(adapter.history)
        most = services.limits.checkpoints
        if most and step not in self._by_step:
            known = self._by_step | {step: adapter.without_training()}
            self._by_step = {at: known[at] for at in thinned(list(known), most + 1)}
        if most:  # a step that diverged is taken back
            self._by_step = {at: kept for at, kept in self._by_step.items() if at <= step}
            checkpoints = _Checkpoints(self._by_step)
            if size_of(checkpoints) <= services.store.share:  # larger ones would crowd out the run itself
                services.store.put(checkpoints, _key(adapter_id))
