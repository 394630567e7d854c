"""Several texts as one row without padding, in which the tokens that they begin with in common stand only once.

The texts form a tree. A mask lets each token see only the tokens before it in its own texts, so it is computed as if
they were read alone. A system prompt is then read once for a whole batch, and a prompt once for its group.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from tokenglass.runtime.models import caches
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.network import Network

MOST_TOKENS = 2048  # of a row: attention is computed between all of them, and the mask saves no work

_ROOT = -1


class Pack:
    def __init__(self, texts: Sequence[Sequence[int]] = ()) -> None:
        self.places: list[list[int]] = []  # of each text's tokens in the row
        self._place_of: dict[tuple[int, int], int] = {}  # by the place of the token before, and the token's id
        for text in texts:
            self.add(text)

    def __len__(self) -> int:
        return len(self._place_of)

    def add(self, text: Sequence[int]) -> None:
        places = [_ROOT]
        for token in text:
            places.append(self._place_of.setdefault((places[-1], token), len(self)))
        self.places.append(places[1:])

    def read(self, network: Network, wanted: Sequence[int], *, cached: bool = False) -> tuple[Tensor, Any]:
        """[wanted, vocabulary]: the logits after these places. The cache has a left-padded row for each text."""
        ids = torch.tensor([[token for _, token in self._place_of]])
        visible = torch.eye(len(self), dtype=torch.bool)  # [queries, keys]
        for place, (before, _) in enumerate(self._place_of):
            if before != _ROOT:
                visible[place] |= visible[before]
        positions = visible.sum(dim=1)[None] - 1
        network.begin_pass(ids, positions == 0)
        with Hooks() as hooks:
            hooks.before(network.part(network.model.anatomy.head), lambda states: states[0][:, list(wanted)])
            output = network.module(
                **network.inputs(ids),
                attention_mask=visible[None, None].to(network.device),
                position_ids=positions.to(network.device),
                use_cache=cached,
            )
        return output.logits[0], self._unpacked(output.cache) if cached else None

    def _unpacked(self, cache: Any) -> Any:
        places, _ = caches.left_padded(self.places)  # [texts, longest]
        for layer in cache.layers:
            layer.keys = layer.keys[0][:, places].transpose(0, 1)
            layer.values = layer.values[0][:, places].transpose(0, 1)
        return cache


def filled(texts: Sequence[Sequence[int]], tokens: int) -> Iterator[list[int]]:
    """The texts' indices, in order, in as few packs as hold so many tokens each."""
    pack = Pack()
    first = 0
    for at, text in enumerate(texts):
        pack.add(text)
        if len(pack) > tokens and at > first:
            yield list(range(first, at))
            pack = Pack([text])
            first = at
    if texts:
        yield list(range(first, len(texts)))
