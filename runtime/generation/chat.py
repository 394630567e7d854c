"""A streamed reply, with the model's own probability and alternatives for every token."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
import transformers
from torch import Tensor

from runtime import gpu
from runtime.adapters.lookup import resolve
from runtime.adapters.lora import Lora, applied
from runtime.base.errors import Refusal, require_finite
from runtime.base.limits import MAX_SEED
from runtime.base.tasks import Pace, Progress, Task
from runtime.generation.prompts import Encoded, prepare, require_room
from runtime.generation.sampling import GREEDY, banned_ids, is_greedy, sample
from runtime.models.network import Network
from runtime.requests import ChatRequest, Sampling
from runtime.services import services
from runtime.serving.result_cache import Kept
from runtime.text.replies import Reader, Reading
from runtime.text.tokens import Speller

DEFAULT_NEW_TOKENS = 256
_ALTERNATIVES = 5


@dataclass(frozen=True, slots=True)
class Odds:
    """The model's own distribution where a token was chosen, before temperature, penalties and filters."""

    prob: float
    entropy: float
    alternatives: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Reply:
    model: str
    prompt: Encoded
    ids: tuple[int, ...]
    reading: Reading
    odds: tuple[Odds, ...]
    finish_reason: Literal["stop", "length"] | None  # None while it streams
    seed: int | None
    first_token_seconds: float
    seconds: float
    tokens_per_second: float


@dataclass(frozen=True)
class Replies:
    """The answers to one prompt: one, or the adapted model's and then the base model's."""

    each: tuple[Reply, ...]


@dataclass(frozen=True)
class _Speaker:
    lora: Lora
    start: tuple[int, ...]


@dataclass(frozen=True)
class _ChatJob:
    model: str
    prompt: Encoded
    reader: Reader
    speakers: tuple[_Speaker, ...]
    settings: dict[str, object]  # a Sampling, as plain data that always pickles to the same bytes
    max_new_tokens: int

    def workload(self) -> gpu.Workload:
        beams = Sampling.model_validate(self.settings).num_beams
        tokens = sum(2 * (len(self.prompt) + len(speaker.start)) + self.max_new_tokens for speaker in self.speakers)
        return gpu.Workload((self.max_new_tokens + 2) * len(self.speakers), tokens * beams)

    def run(self, network: Network) -> Task[Replies]:
        finished: tuple[Reply, ...] = ()
        for speaker in self.speakers:
            yield Progress("Reading the prompt")
            with applied(network, speaker.lora):
                for reply in self._speak(network, speaker.start):
                    if reply.finish_reason is None:
                        yield Progress("Writing", partial=Replies((*finished, reply)))
            finished += (reply,)
        return Replies(finished)

    def _speak(self, network: Network, start: tuple[int, ...]) -> Iterator[Reply]:
        settings = Sampling.model_validate(self.settings)
        began, pace = time.perf_counter(), Pace()
        speller = Speller(network.model.vocabulary, self.prompt.ids)
        odds: list[Odds] = []
        times: list[float] = []

        def snapshot(final: bool) -> Reply:
            reading = self.reader.read(speller.finish() if final else speller.tokens, final=final)
            ids = tuple(token.id for token in speller.tokens)
            ended = reading.stopped or ids[-1] in network.model.end_ids
            reason: Literal["stop", "length"] = "stop" if ended else "length"
            streamed = times[len(start) :] if settings.num_beams == 1 else []
            speed = (len(streamed) - 1) / (times[-1] - streamed[0]) if len(streamed) > 1 else len(ids) / times[-1]
            return Reply(
                model=self.model,
                prompt=self.prompt,
                ids=ids,
                reading=reading,
                odds=tuple(odds),
                finish_reason=reason if final else None,
                seed=settings.seed,
                first_token_seconds=(streamed or times)[0],
                seconds=times[-1],
                tokens_per_second=speed,
            )

        for token_id, logits in self._tokens(network, settings, start):
            speller.push(token_id, "predicted")
            odds.append(_odds(logits, token_id))
            times.append(time.perf_counter() - began)
            if self.reader.stops and self.reader.read(speller.tokens).stopped:
                break
            # A snapshot holds the whole reply, so a long one is sent less often.
            if settings.num_beams == 1 and len(odds) >= len(start) and pace.due(slower=1 + len(odds) / 200):
                yield snapshot(final=False)
        yield snapshot(final=True)

    def _tokens(self, network: Network, settings: Sampling, start: tuple[int, ...]) -> Iterator[tuple[int, Tensor]]:
        """Each token of the reply, with the logits that it was chosen from."""
        more = self.max_new_tokens if not start or start[-1] not in network.model.end_ids else 0
        if more and settings.num_beams > 1:
            start, more = start + _beam_search(network, self.prompt.extended(start), settings, more), 0
        if start:
            ids = torch.tensor([self.prompt.ids + start[:-1]])
            logits, _ = network.forward(ids, self.prompt.pictures, keep=len(start))
            require_finite(logits)
            yield from zip(start, logits[0], strict=True)
        if more:
            for step in sample(network, self.prompt.extended(start), settings, more):
                yield step.tokens[0], step.logits[0]


def _odds(logits: Tensor, token_id: int) -> Odds:
    logp = logits.float().log_softmax(dim=-1)
    probs = logp.exp()
    top = probs.topk(_ALTERNATIVES)
    alternatives = tuple(zip(top.indices.tolist(), top.values.tolist(), strict=True))
    return Odds(probs[token_id].item(), -(probs @ logp).item(), alternatives)


def _beam_search(network: Network, prompt: Encoded, settings: Sampling, max_new_tokens: int) -> tuple[int, ...]:
    ends = sorted(network.model.end_ids)
    inputs = network.inputs(torch.tensor([prompt.ids]), prompt.pictures)
    config = transformers.GenerationConfig(
        do_sample=False,
        max_new_tokens=max_new_tokens,
        num_beams=settings.num_beams,
        length_penalty=settings.length_penalty,
        repetition_penalty=float(settings.repetition_penalty),
        no_repeat_ngram_size=settings.no_repeat_ngram_size,
        bad_words_ids=banned_ids(network.model, settings.banned_words) or None,
        eos_token_id=ends or None,
        pad_token_id=ends[0] if ends else 0,
    )
    mask = torch.ones_like(inputs["input_ids"])
    ids = network.module.generate(**inputs, attention_mask=mask, generation_config=config)[0, len(prompt) :].tolist()
    return tuple(ids[: next((index + 1 for index, token in enumerate(ids) if token in ends), len(ids))])


def chat(request: ChatRequest, *, beside_base: bool = False) -> Task[Kept[Replies]]:
    """Answer a prompt. `beside_base` adds the base model's answer from the same seed, in the same GPU call."""
    model = yield from services.catalogue.choose(request.model)
    prepared = prepare(model, request)
    start = tuple(request.reply_ids)
    model.vocabulary.check(start, "reply_ids")
    if model.end_ids.intersection(start[:-1]):
        raise Refusal("reply_ids: nothing may follow an end token.")
    length = len(prepared.encoded) + len(start)
    new_tokens = request.max_new_tokens
    if new_tokens is None:
        new_tokens = max(1, min(DEFAULT_NEW_TOKENS, model.chat_context - length))
    require_room(length, new_tokens, model.chat_context)

    settings = request.model_dump(include=set(Sampling.model_fields))
    if is_greedy(request) or request.num_beams > 1:
        settings["seed"] = None
    elif request.seed is None:
        settings["seed"] = secrets.randbelow(MAX_SEED + 1)
    speakers = [_Speaker(resolve(model, request).lora, start)]
    if beside_base:
        speakers.append(_Speaker({}, ()))
    reader = replace(prepared.reader, stops=tuple(request.stop))
    job = _ChatJob(model.id, prepared.encoded, reader, tuple(speakers), settings=settings, max_new_tokens=new_tokens)
    kept = yield from services.cache.once(job if new_tokens else _replay(job, start), Replies, gpu.run(job))
    services.cache.remember(_replay(job, kept.record.each[0].ids), kept.id)
    return kept


def _replay(job: _ChatJob, ids: tuple[int, ...]) -> _ChatJob:
    """The job that only scores a finished reply, as a share link asks for it."""
    speakers = (replace(job.speakers[0], start=ids),)
    return replace(job, speakers=speakers, settings=GREEDY.model_dump(), max_new_tokens=0)
