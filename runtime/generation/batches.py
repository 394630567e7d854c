"""Replies of several visitors in one padded batch. A reply joins and leaves it between two steps."""

from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter, LoadedAdapter
from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.tasks import cancellation
from tokenglass.runtime.models import batch_caches, graphs
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import some_text, succeeds

_SPARE_PADDING = 512  # tokens
_PROBE_LENGTHS = (11, 7)
_PROBE_STEPS = 3


@dataclass(eq=False)
class Slot:
    length: int  # of its text in the cache
    token: int | None = None  # to be read in the next step
    logits: Tensor = field(init=False)


class DecodingBatch:
    def __init__(self, policy: LoadedAdapter, cache: Any, slot: Slot, *, is_open: bool) -> None:
        self.policy = policy
        self.slots = [slot]
        self.failure = ""
        self._is_open = is_open
        self._is_known = batch_caches.is_known(cache)
        self._cache = batch_caches.roomy(cache) if self._is_known else cache
        self._static: graphs.StaticSteps | None = None

    @property
    def is_ready(self) -> bool:
        return all(slot.token is not None for slot in self.slots)

    @property
    def _width(self) -> int:
        return max(slot.length for slot in self.slots)

    def takes(self, policy: LoadedAdapter, slot: Slot) -> bool:
        """Not where most of the batch would be padding."""
        lengths = [other.length for other in (*self.slots, slot)]
        is_alike = max(lengths) <= 2 * min(lengths) + _SPARE_PADDING
        return self._is_open and not self.failure and policy.key == self.policy.key and is_alike

    def join(self, cache: Any, slot: Slot) -> None:
        self._release()
        parts = [(self._cache, range(len(self.slots))), (cache, range(1))]
        self._cache = batch_caches.roomy(batch_caches.gathered(parts, max(self._width, slot.length)))
        self.slots.append(slot)

    def leave(self, slot: Slot) -> Any:
        """Returns its own cache, if that can be had."""
        row = self.slots.index(slot)
        self.slots.remove(slot)
        if self.failure or not self._is_known:
            return None
        self._release()
        own = batch_caches.gathered([(self._cache, [row])], slot.length)
        if self.slots:
            others = [other for other in range(len(self.slots) + 1) if other != row]
            self._cache = batch_caches.roomy(batch_caches.gathered([(self._cache, others)], self._width))
        return own

    def step(self) -> None:
        """It is everybody's step, so its caller's Stop does not cut it short, and its failure is everybody's."""
        context = copy_context()
        context.run(cancellation.set, None)
        try:
            logits = context.run(self._logits, torch.tensor([[slot.token] for slot in self.slots]))
        except Exception as error:
            self.failure = f"The model failed in a step that this reply shared: {summary(error)}"
            raise
        for slot, row in zip(self.slots, logits[:, -1].float().split(1), strict=True):
            slot.length = slot.length + 1
            slot.token = None
            slot.logits = row

    def require_sound(self) -> None:
        if self.failure:
            raise Refusal(self.failure)

    def _logits(self, ids: Tensor) -> Tensor:
        network = self.policy.network
        lengths = [slot.length for slot in self.slots]
        if self._static and self._static.is_full:
            self._release()
        if self._static is None and self._is_open and graphs.are_wanted(network):
            self._static = graphs.StaticSteps(network, self._cache, lengths, self._width)
        with self.policy.active():
            if self._static:
                return self._static(ids)
            present = torch.arange(self._width + 1) >= self._width - torch.tensor(lengths)[:, None]
            logits, self._cache = network.forward(ids, cache=self._cache, present=None if present.all() else present)
        return logits

    def _release(self) -> None:
        if self._static:
            self._cache = self._static.released()
            self._static = None


def can_share(network: Network) -> bool:
    return network.shortcuts.pads and network.probed(_shares_rightly)


def _shares_rightly(network: Network) -> bool:
    """Two texts join, and then one goes on alone."""
    texts = [some_text(network, length) for length in _PROBE_LENGTHS]
    own = [network.forward(torch.tensor([text[:-_PROBE_STEPS]]), cached=True)[1] for text in texts]
    if not batch_caches.is_known(own[0]):
        return False

    def stepped() -> Tensor:
        slots = [Slot(len(text) - _PROBE_STEPS) for text in texts]
        logits = []
        batch = DecodingBatch(LoadedAdapter(network, Adapter(network.model.id, {})), own[0], slots[0], is_open=False)
        batch.join(own[1], slots[1])
        for step in range(_PROBE_STEPS):
            if step == _PROBE_STEPS - 1:
                batch.leave(slots[0])
            for slot, text in zip(slots, texts, strict=True):
                slot.token = text[slot.length]
            batch.step()
            logits.append(slots[1].logits)
        return torch.cat([slots[0].logits, *logits])

    long, short = (network.forward(torch.tensor([text]), keep=_PROBE_STEPS)[0][0] for text in texts)
    return succeeds(network, "shared steps", stepped, torch.cat([long[-2:-1], short]))
