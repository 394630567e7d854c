"""Reads one reply with two models: how each token changed, and which layers carry that."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.attention.capture import Capture, recorded_pass
from tokenglass.runtime.attention.checking import checked, least_bytes
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes.pairs import labels
from tokenglass.runtime.changes import layers, rounding, weights
from tokenglass.runtime.changes.divergence import jensen_shannon
from tokenglass.runtime.changes.records import ChangedReply, ChangedToken, Checkpoint, Contender, Remainder, Variant
from tokenglass.runtime.changes.sides import Pair, Side, aligned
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
_WEIGHING_PASSES = 10  # about what it takes to compare two models' weights
_LEAST_GAP = 1e-5  # below it a change is rounding, and a share of it means nothing
Checkpoints = Sequence[tuple[int, Adapter]]  # by step


@dataclass(frozen=True)
class Changes:
    numbers: ChangedReply
    run: Run  # its baseline is the other side, if that has the same architecture
    early: Run | None = None  # the text up to LongRoPE's switch, as it was read when it ended there


@dataclass(frozen=True)
class Recorded:
    """What leaves the device."""

    numbers: ChangedReply
    captures: list[list[Capture]]  # after, and before if it is alike: of the whole text, and then of any early part


@dataclass(frozen=True)
class PromptedReply:
    """A prompt, and its reply or else how long the greedy one may be."""

    prompt: Prepared
    ids: tuple[int, ...]
    max_new_tokens: int

    @property
    def length(self) -> int:
        return len(self.ids) or self.max_new_tokens

    def written_by(self, side: Side) -> tuple[int, ...]:
        with side.active():
            return self.ids or greedy_reply(side.network, self.prompt.encoded, self.max_new_tokens)

    def text(self, model: Model, ids: Sequence[int]) -> str:
        return self.prompt.reader.read(model.vocabulary.spell(ids, after=self.prompt.encoded.ids)).text

    def variant(self, side: Side, ids: Sequence[int]) -> Variant:
        with side.active():
            own = greedy_reply(side.network, self.prompt.encoded, self.max_new_tokens)
        logp = of_tokens(side.logprobs(self.prompt.encoded, ids), ids)
        return Variant(text=self.text(side.model, own), logp=logp.tolist())


def _stretches(pair: Pair, prompt: Encoded, ids: Sequence[int]) -> list[tuple[Encoded, Sequence[int]]]:
    """The parts of a reply that one pass reads as they were written, each with the text before it."""
    switches = {model.anatomy.rope_switch or 0 for model in (pair.after, pair.before)}
    cuts = sorted(cut for switch in switches if 0 < (cut := switch - len(prompt) + 1) < len(ids))
    return [(prompt.extended(ids[:start]), ids[start:end]) for start, end in pairwise([0, *cuts, len(ids)])]


@dataclass(frozen=True)
class ChangesJob:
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
        weighing = 0 if self.after.model == self.before.model else _WEIGHING_PASSES
        return Workload(
            passes=replies * (reply.max_new_tokens + 2) + parts * (30 + depth) + weighing,
            tokens=parts * (12 + 2 * replies + depth) * tokens,
            memory=peak + parts * 6 * least_bytes(model, tokens),
        )

    def run(self, after: Side, before: Side) -> Task[Recorded]:
        yield Progress("Writing the reply")
        pair = Pair(after.model, before.model)
        unlike = pair.why_unlike()
        note = unlike or after.network.probed(layers.why_unreachable) or before.network.probed(layers.why_unreachable)
        prompt = self.reply.prompt.encoded
        ids = self.reply.written_by(after)
        before.require_known(ids)
        yield Progress("Reading it with both models")
        captures = self._captures([after] if unlike else [after, before], prompt, ids)
        yield Progress("Patching each layer")
        spelt = after.model.vocabulary.spell(ids, after=prompt.ids)
        tokens: list[ChangedToken] = []
        for text, part in _stretches(pair, prompt, ids):
            tokens += self._tokens(after, before, text, spelt[len(tokens) : len(tokens) + len(part)], patches=not note)
        checkpoints: list[Checkpoint] = []
        for step, adapter in self.checkpoints:
            yield Progress(f"Reading the adapter as it was at step {step}", len(checkpoints) / len(self.checkpoints))
            variant = self.reply.variant(Side(after.network, adapter), ids)
            checkpoints.append(Checkpoint(step=step, **variant.model_dump()))
        numbers = ChangedReply(
            prompt_ids=list(prompt.ids),
            text=self.reply.text(after.model, ids),
            tokens=tokens,
            checkpoints=checkpoints,
            note=note,
            is_alike=not unlike,
        )
        if not (pair.is_one_model or unlike):
            yield Progress("Comparing the weights")
            numbers.weights_note = weights.why_unreadable(after.network, before.network)
            numbers.weights_moved = [] if numbers.weights_note else weights.moved(after.network, before.network)
        return Recorded(numbers, captures)

    def _captures(self, sides: Sequence[Side], prompt: Encoded, ids: Sequence[int]) -> list[list[Capture]]:
        def capture(side: Side, text: Encoded) -> Capture:
            with side.active():
                return recorded_pass(side.network, text, keep=1)[0]

        texts = [prompt.extended(ids)]
        switch = sides[0].model.anatomy.rope_switch
        if switch is not None and len(prompt) <= switch < len(texts[0]):
            texts.append(prompt.extended(ids[: switch - len(prompt)]))
        return [[capture(side, text) for side in sides] for text in texts]

    def _tokens(
        self, after: Side, before: Side, prompt: Encoded, spelt: Sequence[Token], *, patches: bool
    ) -> list[ChangedToken]:
        ids = [token.id for token in spelt]
        with after.active():
            with ExitStack() as stack:
                outputs = stack.enter_context(reading(after.network, "output")) if patches else {}
                logp = logprobs(after.network, prompt, ids)
            noise = rounding.logit_noise(after.network, prompt, ids, logp)
        with before.active():
            base_logp = logprobs(before.network, prompt, ids)
            noise = noise.maximum(rounding.logit_noise(before.network, prompt, ids, base_logp).to(noise.device))
        logp, base_logp = aligned(logp, base_logp)
        ours = of_tokens(logp, ids)
        theirs = of_tokens(base_logp, ids)
        patched = ours.new_zeros(0, len(ids))
        if patches:
            if before.network is not after.network:  # it may have another device or precision
                target = before.network
                outputs = {layer: values.to(target.device, target.module.dtype) for layer, values in outputs.items()}
            patched = layers.patched_logp(before, outputs, prompt, ids).to(ours.device)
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
                contenders=_contenders(after.model, token.id, logp[at].exp(), base_logp[at].exp()),
                recovered=shares[:, at].tolist(),
                error=errors[at].item(),
            )
            for at, token in enumerate(spelt)
        ]

    def result(self, pair: Pair, recorded: Recorded) -> Changes:
        """Off the device."""
        sources: list[Source] = ["input"] * len(recorded.numbers.prompt_ids)
        sources += ["predicted"] * len(recorded.numbers.tokens)
        runs = []
        for after, *before in recorded.captures:
            known = sources[: len(after.encoded)]
            baseline = checked(pair.before, before[0], known, self.before, ()) if before else None
            runs.append(replace(checked(pair.after, after, known, self.after, ()), baseline=baseline))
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
        variant = self.reply.variant(Side(network, left), self.reply.written_by(Side(network, self.whole)))
        return Remainder(layers=list(self.layers), **variant.model_dump())


def prompted_reply(pair: Pair, prompt: Prepared, ids: Sequence[int], max_new_tokens: int) -> PromptedReply:
    pair.after.vocabulary.check(ids, "reply_ids")
    require_room(len(prompt), max(len(ids), max_new_tokens), pair.context)
    if prompt.encoded.pictures and pair.why_unlike():
        raise Refusal("models of two architectures cannot read the same images. Leave them out.", field="against_model")
    return PromptedReply(prompt, tuple(ids), max_new_tokens)
