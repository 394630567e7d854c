"""Reads one reply with two models: how each token changed, and which layers carry that."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.attention.capture import Capture, recorded_pass
from tokenglass.runtime.attention.checking import checked, least_bytes
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes.pairs import labels
from tokenglass.runtime.changes import layers, rounding
from tokenglass.runtime.changes.divergence import jensen_shannon
from tokenglass.runtime.changes.records import ChangedReply, ChangedToken, Checkpoint, Contender, Remainder, Variant
from tokenglass.runtime.generation.prompts import Encoded, Prepared, require_room
from tokenglass.runtime.generation.sampling import greedy_reply
from tokenglass.runtime.generation.teacher_forcing import logprobs, of_tokens
from tokenglass.runtime.interventions.applying import reading
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.text.tokens import Source, Token

_CONTENDERS = 4
_LEAST_GAP = 1e-5  # below it a change is rounding, and a share of it means nothing
Checkpoints = Sequence[tuple[int, Adapter]]  # by step


@dataclass(frozen=True)
class Changes:
    numbers: ChangedReply
    run: Run  # its baseline is the other model
    early: Run | None = None  # the text up to LongRoPE's switch, as it was read when it ended there


@dataclass(frozen=True)
class Recorded:
    """What leaves the device."""

    numbers: ChangedReply
    captures: list[tuple[Capture, Capture]]  # after and before: of the whole text, and then of any early part


@dataclass(frozen=True)
class PromptedReply:
    """A prompt, and its reply or else how long the greedy one may be."""

    prompt: Prepared
    ids: tuple[int, ...]
    max_new_tokens: int

    @property
    def length(self) -> int:
        return len(self.ids) or self.max_new_tokens

    def written_by(self, network: Network, adapter: Adapter) -> tuple[int, ...]:
        with adapter.active(network):
            return self.ids or greedy_reply(network, self.prompt.encoded, self.max_new_tokens)

    def text(self, model: Model, ids: Sequence[int]) -> str:
        return self.prompt.reader.read(model.vocabulary.spell(ids, after=self.prompt.encoded.ids)).text

    def variant(self, network: Network, adapter: Adapter, ids: Sequence[int]) -> Variant:
        with adapter.active(network):
            own = greedy_reply(network, self.prompt.encoded, self.max_new_tokens)
            logp = of_tokens(logprobs(network, self.prompt.encoded, ids), ids)
        return Variant(text=self.text(network.model, own), logp=logp.tolist())


def _stretches(model: Model, prompt: Encoded, ids: Sequence[int]) -> list[tuple[Encoded, Sequence[int]]]:
    """The parts of a reply that one pass reads as they were written, each with the text before it."""
    switch = model.anatomy.rope_switch
    if switch is None or not len(prompt) <= switch < len(prompt) + len(ids) - 1:
        return [(prompt, ids)]
    early = switch - len(prompt) + 1
    return [(prompt, ids[:early]), (prompt.extended(ids[:early]), ids[early:])]


@dataclass(frozen=True)
class ChangesJob:
    model: str
    after: Adapter
    before: Adapter
    reply: PromptedReply
    checkpoints: tuple[tuple[int, Adapter], ...]

    def workload(self, model: Model) -> Workload:
        reply = self.reply
        tokens = len(reply.prompt) + reply.length
        depth = len(model.anatomy.layers)
        replies = 1 + len(self.checkpoints)
        parts = 2 if len(reply.prompt) <= (model.anatomy.rope_switch or 0) < tokens else 1
        row = layers.row_bytes(model, tokens, reply.length)
        peak = max(row, min(depth * row, memory.batch_bytes(model))) + 4 * memory.logits_bytes(model, reply.length)
        return Workload(
            passes=replies * (reply.max_new_tokens + 2) + parts * (30 + depth),
            tokens=parts * (12 + 2 * replies + depth) * tokens,
            memory=peak + parts * 6 * least_bytes(model, tokens),
        )

    def run(self, network: Network) -> Task[Recorded]:
        yield Progress("Writing the reply")
        note = network.probed(layers.why_unreachable)
        prompt = self.reply.prompt.encoded
        ids = self.reply.written_by(network, self.after)
        yield Progress("Reading it with both models")
        captures = self._captures(network, prompt, ids)
        yield Progress("Patching each layer")
        spelt = network.model.vocabulary.spell(ids, after=prompt.ids)
        tokens: list[ChangedToken] = []
        for text, part in _stretches(network.model, prompt, ids):
            tokens += self._tokens(network, text, spelt[len(tokens) : len(tokens) + len(part)], patches=not note)
        checkpoints: list[Checkpoint] = []
        for step, adapter in self.checkpoints:
            yield Progress(f"Reading the adapter as it was at step {step}", len(checkpoints) / len(self.checkpoints))
            checkpoints.append(Checkpoint(step=step, **self.reply.variant(network, adapter, ids).model_dump()))
        numbers = ChangedReply(
            prompt_ids=list(prompt.ids),
            text=self.reply.text(network.model, ids),
            tokens=tokens,
            checkpoints=checkpoints,
            note=note,
        )
        return Recorded(numbers, captures)

    def _captures(self, network: Network, prompt: Encoded, ids: Sequence[int]) -> list[tuple[Capture, Capture]]:
        def capture(adapter: Adapter, text: Encoded) -> Capture:
            with adapter.active(network):
                return recorded_pass(network, text, keep=1)[0]

        texts = [prompt.extended(ids)]
        switch = network.model.anatomy.rope_switch
        if switch is not None and len(prompt) <= switch < len(texts[0]):
            texts.append(prompt.extended(ids[: switch - len(prompt)]))
        return [(capture(self.after, text), capture(self.before, text)) for text in texts]

    def _tokens(
        self, network: Network, prompt: Encoded, spelt: Sequence[Token], *, patches: bool
    ) -> list[ChangedToken]:
        ids = [token.id for token in spelt]
        with self.after.active(network):
            with ExitStack() as stack:
                outputs = stack.enter_context(reading(network, "output")) if patches else {}
                logp = logprobs(network, prompt, ids)
            noise = rounding.logit_noise(network, prompt, ids, logp)
        with self.before.active(network):
            base_logp = logprobs(network, prompt, ids)
            noise = noise.maximum(rounding.logit_noise(network, prompt, ids, base_logp))
        ours = of_tokens(logp, ids)
        theirs = of_tokens(base_logp, ids)
        patched = ours.new_zeros(0, len(ids))
        if patches:
            patched = layers.patched_logp(network, self.before, outputs, prompt, ids)
        gap = ours - theirs
        shares = torch.where(gap.abs() < _LEAST_GAP, 0, (patched - theirs) / gap)
        errors = rounding.logp_error(noise, torch.vstack([ours, theirs, patched]).amin(dim=0))
        divergence = jensen_shannon(logp, base_logp)
        return [
            ChangedToken(
                id=token.id,
                label=token.label,
                special=token.special,
                logp=ours[at].item(),
                base_logp=theirs[at].item(),
                js=divergence[at].item(),
                contenders=_contenders(network.model, token.id, logp[at].exp(), base_logp[at].exp()),
                recovered=shares[:, at].tolist(),
                error=errors[at].item(),
            )
            for at, token in enumerate(spelt)
        ]

    def result(self, model: Model, recorded: Recorded) -> Changes:
        """Off the device."""
        sources: list[Source] = ["input"] * len(recorded.numbers.prompt_ids)
        sources += ["predicted"] * len(recorded.numbers.tokens)
        runs = []
        for after, before in recorded.captures:
            known = sources[: len(after.encoded)]
            baseline = checked(model, before, known, self.before, ())
            runs.append(replace(checked(model, after, known, self.after, ()), baseline=baseline))
        return Changes(recorded.numbers, *runs)


def _contenders(model: Model, chosen: int, after: Tensor, before: Tensor) -> list[Contender]:
    ids = list(dict.fromkeys([chosen, *torch.maximum(after, before).topk(_CONTENDERS).indices.tolist()]))
    columns = zip(labels(model, ids), before[ids].tolist(), after[ids].tolist(), strict=True)
    return [Contender(label=label, before=old, after=new) for label, old, new in columns]


@dataclass(frozen=True)
class RemainderJob:
    model: str
    whole: Adapter
    reply: PromptedReply
    layers: tuple[int, ...]

    def workload(self, model: Model) -> Workload:
        tokens = len(self.reply.prompt) + self.reply.length
        peak = layers.row_bytes(model, tokens, self.reply.length) + memory.cache_bytes(model, tokens)
        return Workload(2 * self.reply.max_new_tokens + 4, 3 * tokens, peak)

    def run(self, network: Network) -> Task[Remainder]:
        yield Progress("Running what is left of the adapter")
        left = self.whole.without_layers(network.model.anatomy, self.layers)
        variant = self.reply.variant(network, left, self.reply.written_by(network, self.whole))
        return Remainder(layers=list(self.layers), **variant.model_dump())


def prompted_reply(model: Model, prompt: Prepared, ids: Sequence[int], max_new_tokens: int) -> PromptedReply:
    model.vocabulary.check(ids, "reply_ids")
    require_room(len(prompt), max(len(ids), max_new_tokens), model.context)
    return PromptedReply(prompt, tuple(ids), max_new_tokens)
