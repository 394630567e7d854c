"""One reply that takes turns with others: it has nothing on the model whenever it yields."""

from typing import Any

import torch
from torch import Tensor

from runtime.base.errors import require_finite
from runtime.base.tasks import TURN, Task
from runtime.generation import batches, prefixes
from runtime.generation.batches import Batch, Seat, Voice
from runtime.generation.prompts import Encoded
from runtime.generation.rows import Rows

_CPU_TOKENS_A_TURN = 512


def read(voice: Voice, text: Encoded, keep: int = 1) -> Task[tuple[Tensor, Any, int]]:
    """The logits of its last `keep` positions, its cache, and how many tokens did not have to be read."""
    network = voice.network
    cache, reused = prefixes.find(network, voice.key, text, len(text) - keep)
    in_pieces = network.model.on_cpu and prefixes.can_extend(network, len(text))
    first_cut = max(reused + _CPU_TOKENS_A_TURN, prefixes.end_of_pictures(network, text))
    start = reused
    for stop in [*(range(first_cut, len(text) - keep, _CPU_TOKENS_A_TURN) if in_pieces else ()), len(text)]:
        if start > reused:
            yield TURN
        ids, wanted = torch.tensor([text.ids[start:stop]]), keep if stop == len(text) else 1
        with voice.active():
            logits, cache = network.forward(ids, text.pictures, keep=wanted, cache=cache, cached=True)
        start = stop
    return logits[0], cache, reused


def scored(voice: Voice, text: Encoded, keep: int) -> Task[tuple[Tensor, int]]:
    """The logits that each of the last `keep` positions had when the text ended there, and the tokens not read."""
    if prefixes.can_extend(voice.network, len(text)):
        logits, cache, reused = yield from read(voice, text, keep)
    else:
        with voice.active():
            logits = voice.network.as_sampled(torch.tensor([text.ids]), text.pictures, keep=keep)[0]
        cache, reused = None, 0
    require_finite(logits)
    prefixes.keep(voice.network, voice.key, text, cache)
    return logits, reused


class Turns:
    """A text that grows by a token a turn, in a batch with others where the model allows. Close it to leave."""

    logits: Tensor  # [1, vocabulary]

    def __init__(self, voice: Voice, prompt: Encoded, new_tokens: int) -> None:
        self._voice, self._prompt, self._tokens = voice, prompt, list(prompt.ids)
        network, switch = voice.network, voice.network.model.anatomy.rope_switch
        self._has_cache = network.shortcuts.steps and (switch is None or len(prompt) + new_tokens <= switch)
        self._seat, self._cache = Seat(len(prompt)), None
        self._batch: Batch | None = None
        self._alone: Rows | None = None
        self.reused = 0

    @property
    def ids(self) -> Tensor:
        return torch.tensor([self._tokens])

    def begin(self) -> Task[None]:
        if self._has_cache:
            logits, self._cache, self.reused = yield from read(self._voice, self._prompt)
            self.logits = logits.float()
            return
        with self._voice.active():
            self._alone = Rows(self._voice.network, [self._prompt])
        self.logits = self._alone.logits

    def advance(self, token: int) -> Task[None]:
        """Whoever finds every token of the batch there takes the step for all."""
        self._tokens.append(token)
        if self._alone:
            yield TURN
            with self._voice.active():
                self._alone.advance([0], [token])
            self.logits = self._alone.logits
            return
        batch = self._batch = self._batch or self._take_a_seat()
        self._seat.token, self._cache = token, None
        while self._seat.token is not None:
            yield TURN
            batch.require_sound()
            if batch.is_ready:
                batch.step()
        self.logits = self._seat.logits

    def close(self) -> None:
        network, cache = self._voice.network, self._cache
        if self._batch:
            cache = self._batch.leave(self._seat)
            if not self._batch.seats:
                network.finding(batches.running).remove(self._batch)
        text = self._prompt.extended(self._tokens[len(self._prompt) : self._seat.length])
        if cache is not None and self.logits.isfinite().all():  # a NaN in the cache would spoil the next try too
            prefixes.keep(network, self._voice.key, text, cache)

    def _take_a_seat(self) -> Batch:
        voice, seat = self._voice, self._seat
        running = voice.network.finding(batches.running)
        is_open = not self._prompt.pictures and batches.can_share(voice.network)
        if is_open and (batch := next((batch for batch in running if batch.takes(voice, seat)), None)):
            batch.join(self._cache, seat)
            return batch
        running.append(Batch(voice, self._cache, seat, is_open=is_open))
        return running[-1]
