"""Texts that grow by a token at a time: on the model's cache where that is right, or else by reading them again."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.models import caches, packing
from tokenglass.runtime.models.network import Network


def can_pad(network: Network, prompts: Sequence[Encoded], new_tokens: int) -> bool:
    """Whether these prompts may share a batch. Past LongRoPE's switch, a long row would change a short one's angles."""
    switch = network.model.anatomy.rope_switch
    may_switch = switch is not None and max(map(len, prompts)) + new_tokens > switch
    return network.shortcuts.pads and not may_switch and not any(prompt.pictures for prompt in prompts)


class Rows:
    """Starts with a row for each prompt. There may be several only where `can_pad` allows."""

    logits: Tensor  # [rows, vocabulary]
    _cache: Any

    def __init__(
        self, network: Network, prompts: Sequence[Encoded], *, use_cache: bool = True, may_pack: bool = True
    ) -> None:
        """`may_pack` is false where a hook treats the rows differently, so that equal beginnings are not equal."""
        self._network = network
        self._use_cache = use_cache and network.shortcuts.steps
        self._pictures = prompts[0].pictures
        self.ids, self._present = caches.left_padded([prompt.ids for prompt in prompts])
        pack = packing.Pack([prompt.ids for prompt in prompts] if may_pack and len(prompts) > 1 else [])
        if self._use_cache and network.shortcuts.packs and 0 < len(pack) <= packing.MOST_TOKENS:
            logits, self._cache = pack.read(network, [places[-1] for places in pack.places], cached=True)
            self.logits = logits.float()
        else:
            self._read()

    def duplicate(self) -> "Rows":
        twin = copy.copy(self)
        twin._cache = None if self._cache is None else caches.duplicate(self._cache)
        return twin

    def advance(self, parents: list[int], tokens: list[int]) -> None:
        """Row i becomes row `parents[i]` with `tokens[i]` appended."""
        is_reordered = parents != list(range(len(self.ids)))
        fed = torch.tensor(tokens)[:, None]
        self.ids = torch.cat([self.ids[parents], fed], dim=1)
        self._present = caches.continued(self._present, parents, 1)
        if self._cache is None or self.ids.shape[1] - 1 == self._network.model.anatomy.rope_switch:
            self._read()
            return
        if is_reordered:
            self._cache.reorder_cache(torch.tensor(parents, device=self.logits.device))
        logits, self._cache = self._network.forward(fed, cache=self._cache, present=self._present)
        self.logits = logits[:, -1].float()

    def _read(self) -> None:
        network = self._network
        self._cache = None
        if self._use_cache and not (self._pictures and len(self.ids) > 1):
            logits, self._cache = network.forward(self.ids, self._pictures, cached=True, present=self._present)
        else:
            logits = torch.cat([network.forward(row[None], self._pictures)[0] for row in self.ids])
        self.logits = logits[:, -1].float()
