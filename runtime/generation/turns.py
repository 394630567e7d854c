"""One reply that takes turns with others: it has nothing on the model whenever it yields."""

from typing import Any

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import LoadedAdapter
from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.base.tasks import TURN, Task
from tokenglass.runtime.generation import batches, prefixes
from tokenglass.runtime.generation.batches import DecodingBatch, Slot
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.rows import Rows
from tokenglass.runtime.generation.teacher_forcing import forced_logits

_CPU_TOKENS_A_TURN = 512


def read(policy: LoadedAdapter, text: Encoded, keep: int = 1) -> Task[tuple[Tensor, Any, int]]:
    """The logits of its last `keep` positions, its cache, and how many tokens did not have to be read."""
    network = policy.network
    cache, reused = prefixes.find(network, policy.key, text, len(text) - keep)
    in_pieces = network.model.on_cpu and prefixes.can_extend(network, len(text))
    first_cut = max(reused + _CPU_TOKENS_A_TURN, prefixes.end_of_pictures(network, text))
    start = reused
    for stop in [*(range(first_cut, len(text) - keep, _CPU_TOKENS_A_TURN) if in_pieces else ()), len(text)]:
        if start > reused:
            yield TURN
        ids = torch.tensor([text.ids[start:stop]])
        wanted = keep if stop == len(text) else 1
        with policy.active():
            logits, cache = network.forward(ids, text.pictures, keep=wanted, cache=cache, cached=True)
        start = stop
    return logits[0], cache, reused


def scored(policy: LoadedAdapter, text: Encoded, keep: int) -> Task[tuple[Tensor, int]]:
    """The logits that each of the last `keep` positions had when the text ended there, and the tokens not read."""
    if prefixes.can_extend(policy.network, len(text)):
        logits, cache, reused = yield from read(policy, text, keep)
    else:
        with policy.active():
            logits = forced_logits(policy.network, torch.tensor([text.ids]), keep, text.pictures)[0]
        cache = None
        reused = 0
    require_finite(logits)
    prefixes.keep(policy.network, policy.key, text, cache)
    return logits, reused


class Turns:
    """A text that grows by a token a turn, in a batch with others where the model allows. Close it to leave."""

    logits: Tensor  # [1, vocabulary]

    def __init__(self, policy: LoadedAdapter, prompt: Encoded, new_tokens: int) -> None:
        self._policy = policy
        self._prompt = prompt
        self._tokens = list(prompt.ids)
        network = policy.network
        switch = policy.network.model.anatomy.rope_switch
        self._has_cache = network.shortcuts.steps and (switch is None or len(prompt) + new_tokens <= switch)
        self._slot = Slot(len(prompt))
        self._cache = None
        self._batch: DecodingBatch | None = None
        self._alone: Rows | None = None
        self.reused = 0

    @property
    def ids(self) -> Tensor:
        return torch.tensor([self._tokens])

    def begin(self) -> Task[None]:
        if self._has_cache:
            logits, self._cache, self.reused = yield from read(self._policy, self._prompt)
            self.logits = logits.float()
            return
        with self._policy.active():
            self._alone = Rows(self._policy.network, [self._prompt])
        self.logits = self._alone.logits

    def advance(self, parents: list[int], tokens: list[int]) -> Task[None]:
        """Whoever finds every token of the batch there takes the step for all."""
        (token,) = tokens
        self._tokens.append(token)
        if self._alone:
            yield TURN
            with self._policy.active():
                self._alone.advance([0], [token])
            self.logits = self._alone.logits
            return
        batch = self._batch = self._batch or self._join_a_batch()
        self._slot.token = token
        self._cache = None
        while self._slot.token is not None:
            yield TURN
            batch.require_sound()
            if batch.is_ready:
                batch.step()
        self.logits = self._slot.logits

    def close(self) -> None:
        network = self._policy.network
        cache = self._cache
        if self._batch:
            cache = self._batch.leave(self._slot)
            if not self._batch.slots:
                network.decoding_batches.remove(self._batch)
        text = self._prompt.extended(self._tokens[len(self._prompt) : self._slot.length])
        if cache is not None and self.logits.isfinite().all():  # a NaN in the cache would spoil the next try too
            prefixes.keep(network, self._policy.key, text, cache)

    def _join_a_batch(self) -> DecodingBatch:
        policy = self._policy
        slot = self._slot
        running = policy.network.decoding_batches
        is_open = not self._prompt.pictures and batches.can_share(policy.network)
        if is_open and (batch := next((batch for batch in running if batch.takes(policy, slot)), None)):
            batch.join(self._cache, slot)
            return batch
        running.append(DecodingBatch(policy, self._cache, slot, is_open=is_open))
        return running[-1]
