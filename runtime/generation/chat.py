"""A streamed reply, with the model's own probability and alternatives for every token."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter, LoadedAdapter
from tokenglass.runtime.base.tasks import Pace, Progress, Task
from tokenglass.runtime.generation import beams, odds, sampling, turns
from tokenglass.runtime.generation.odds import Odds
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling
from tokenglass.runtime.text.replies import Reader, Reading
from tokenglass.runtime.text.tokens import Speller
from tokenglass.runtime.tools.toolbox import Toolbox, own_tokens, tools_of

DEFAULT_NEW_TOKENS = 256
_REPLAYED_ROWS = 256


@dataclass(frozen=True)
class Reply:
    model: str
    prompt: Encoded
    ids: tuple[int, ...]
    reading: Reading
    odds: tuple[Odds, ...]
    finish_reason: Literal["stop", "length", "quota"] | None  # None while it streams
    seed: int | None
    first_token_seconds: float
    seconds: float
    tokens_per_second: float
    cached_tokens: int  # of the prompt, which were not read again


@dataclass(frozen=True)
class Replies:
    """The answers to one prompt: one, or the adapted model's and then the base model's."""

    each: tuple[Reply, ...]
    interruption: str = ""  # why the last of them could not go on
    rest: "ChatJob | None" = None  # what is left for `next_call`


@dataclass(frozen=True)
class Speaker:
    adapter: Adapter
    start: tuple[int, ...]


class _Transcript:
    """A reply as it grows."""

    def __init__(self, job: "ChatJob", model: Model, given: int, earlier: Reply | None) -> None:
        self._job = job
        self._model = model
        self._given = given
        self._speller = Speller(model.vocabulary, job.prompt.ids)
        self._odds: list[Odds] = []
        self._began = time.perf_counter() - (earlier.seconds if earlier else 0)
        self.reused = earlier.cached_tokens if earlier else None
        self._first = earlier.first_token_seconds if earlier else None
        if earlier:
            for token_id, chances in zip(earlier.ids, earlier.odds, strict=True):
                self.add(token_id, chances)

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(token.id for token in self._speller.tokens)

    @property
    def written(self) -> int:
        """By the model itself, after the tokens that were given."""
        tools = self._job.tools
        return own_tokens(tools, self.ids) - own_tokens(tools, self.ids[: self._given])

    @property
    def met_a_stop(self) -> bool:
        reader = self._job.reader
        return bool(reader.stops) and reader.read(self._speller.tokens).stopped

    @property
    def has_ended(self) -> bool:
        """Its turn, that is. The results of tools may yet follow."""
        tokens = self._speller.tokens
        return self.met_a_stop or (bool(tokens) and tokens[-1].id in self._model.end_ids)

    def results(self) -> tuple[int, ...]:
        """Of the calls that its last turn made, if it may go on after them. The limits count from the given tokens."""
        tools = self._job.tools
        if tools is None or self.written >= self._job.max_new_tokens:
            return ()
        reading = self._job.reader.read(self._speller.tokens)
        turns_taken = len(tools.turns(self.ids)) - len(tools.turns(self.ids[: self._given])) + 1
        if not reading.waits_for_a_tool or turns_taken >= tools.max_turns:
            return ()
        room = self._model.chat_context - len(self._job.prompt) - len(self._odds)
        return tools.answer(self._model, reading.text, room)

    def add(self, token_id: int, chances: Odds) -> None:
        self._speller.push(token_id, "predicted")
        self._odds.append(chances)
        if self._first is None and len(self._odds) > self._given:
            self._first = time.perf_counter() - self._began

    def reply(self, *, final: bool) -> Reply:
        settings = self._job.options
        seconds = time.perf_counter() - self._began
        first = seconds if self._first is None else self._first
        streamed = self.written
        has_pace = streamed > 1 and settings.num_beams == 1
        reading = self._job.reader.read(self._speller.finish() if final else self._speller.tokens, final=final)
        reason: Literal["stop", "length"] = "stop" if self.has_ended and not reading.waits_for_a_tool else "length"
        return Reply(
            model=self._model.id,
            prompt=self._job.prompt,
            ids=self.ids,
            reading=reading,
            odds=tuple(self._odds),
            finish_reason=reason if final else None,
            seed=settings.seed,
            first_token_seconds=first,
            seconds=seconds,
            tokens_per_second=(streamed - 1) / (seconds - first) if has_pace else len(self._odds) / seconds,
            cached_tokens=self.reused or 0,
        )


@dataclass(frozen=True)
class ChatJob:
    model: str
    prompt: Encoded
    reader: Reader
    speakers: tuple[Speaker, ...]
    settings: dict[str, object]  # a Sampling, as plain data that always pickles to the same bytes
    max_new_tokens: int
    seconds: float | None = None  # after so long it returns what it has, for another call to go on with
    earlier: tuple[Reply, ...] = ()  # what such calls have returned

    @property
    def options(self) -> Sampling:
        return Sampling.model_validate(self.settings)

    @property
    def tools(self) -> Toolbox | None:
        return tools_of(self.reader)

    def workload(self, model: Model) -> Workload:
        width = self.options.num_beams
        given = max(len(speaker.start) for speaker in self.speakers)
        length = len(self.prompt) + given + self.max_new_tokens + (self.tools.usual_tokens if self.tools else 0)
        had = sum(own_tokens(self.tools, reply.ids) for reply in self.earlier)
        left = len(self.speakers) * (given + self.max_new_tokens) - had
        if self.tools:  # results are read twice
            left += len(self.speakers) * 2 * self.tools.max_turns
        peak = width * sampling.row_bytes(model, length) + memory.layer_bytes(model, length)
        return Workload(
            passes=left - len(self.speakers) * (given - 2),
            tokens=len(self.speakers) * (2 * length + width * self.max_new_tokens),
            memory=peak + memory.logits_bytes(model, given) / 3,
            budget=self.seconds,
            takes_turns=width == 1,
        )

    def run(self, network: Network) -> Task[Replies]:
        deadline = time.monotonic() + (self.seconds or math.inf)
        replies = tuple(reply for reply in self.earlier if reply.finish_reason)
        for number, speaker in list(enumerate(self.speakers))[len(replies) :]:
            yield Progress("Reading the prompt")
            earlier = self.earlier[number] if number < len(self.earlier) else None
            transcript = _Transcript(self, network.model, len(speaker.start), earlier)
            reply = yield from self._speak(
                LoadedAdapter(network, speaker.adapter), speaker.start, transcript, replies, deadline
            )
            replies += (reply,)
            if reply.finish_reason is None:
                break
        return Replies(replies)

    def _speak(
        self,
        policy: LoadedAdapter,
        start: tuple[int, ...],
        transcript: _Transcript,
        before: tuple[Reply, ...],
        deadline: float,
    ) -> Task[Reply]:
        if start and not transcript.ids:
            logits, transcript.reused = yield from turns.scored(policy, self.prompt.extended(start[:-1]), len(start))
            for token_id, chances in zip(start, _replayed(logits, start), strict=True):
                transcript.add(token_id, chances)
                if transcript.met_a_stop:
                    break
        while self.max_new_tokens:
            if not transcript.has_ended and not (yield from self._write(policy, transcript, before, deadline)):
                return transcript.reply(final=False)
            results = transcript.results()
            if not results:
                break
            logits, _ = yield from turns.scored(
                policy, self.prompt.extended(transcript.ids + results[:-1]), len(results)
            )
            for token_id, chances in zip(results, _replayed(logits, results), strict=True):
                transcript.add(token_id, chances)
            yield Progress("Writing", partial=Replies((*before, transcript.reply(final=False))))
        return transcript.reply(final=True)

    def _write(
        self, policy: LoadedAdapter, transcript: _Transcript, before: tuple[Reply, ...], deadline: float
    ) -> Task[bool]:
        """One turn. False if the time ran out first."""
        network = policy.network
        settings = self.options
        prompt = self.prompt.extended(transcript.ids)
        drawn = transcript.written
        given = len(transcript.ids) - drawn
        most = min(self.max_new_tokens, drawn + network.model.chat_context - len(prompt))
        if settings.num_beams > 1:
            with policy.active():
                best = yield from beams.search(network, prompt, settings, most - drawn)
            _add_until_the_end(transcript, best.ids, best.chances)
            return True

        uniforms = sampling.uniforms(settings, self.max_new_tokens, 1)[:most]
        sampler = sampling.Sampler(network, settings, [sampling.Start()], uniforms, odds.measure)
        pace = Pace()
        with closing(turns.Turns(policy, prompt, most - drawn)) as text:
            yield from text.begin()
            if transcript.reused is None:
                transcript.reused = text.reused
            for step in sampler.decode(text, {0: 0}, first=drawn):
                if isinstance(step, Progress):
                    yield step
                    continue
                transcript.add(step.tokens[0], odds.read(step.measures[0]))
                drawn += 1
                if transcript.has_ended:
                    break
                if drawn < most and time.monotonic() > deadline:
                    return False
                if pace.due(slower=1 + (given + drawn) / 200):  # a snapshot holds the whole reply
                    yield Progress("Writing", partial=Replies((*before, transcript.reply(final=False))))
        return True


def _replayed(logits: Tensor, start: tuple[int, ...]) -> Iterator[Odds]:
    tokens = torch.tensor(start, device=logits.device)
    for rows, chosen in zip(logits.split(_REPLAYED_ROWS), tokens.split(_REPLAYED_ROWS), strict=True):
        lines = torch.arange(len(rows), device=rows.device)
        yield from map(odds.read, odds.measure(rows, lines, chosen).tolist())


def _add_until_the_end(transcript: _Transcript, ids: Sequence[int], chances: Iterable[Odds]) -> None:
    for token_id, token_odds in zip(ids, chances, strict=True):
        transcript.add(token_id, token_odds)
        if transcript.has_ended:
            return
