"""Reads one reply with two models: how each token changed, and which layers carry that."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from runtime import gpu
from runtime.adapters.adapter import Adapter
from runtime.attention.capture import Capture, recorded_pass
from runtime.attention.checking import checked, least_bytes
from runtime.attention.record import Run
from runtime.base.errors import Refusal
from runtime.base.tasks import Progress, Task
from runtime.causes.pairs import labels
from runtime.changes import layers
from runtime.changes.divergence import distributions, greedy_reply, jensen_shannon, of_tokens
from runtime.changes.records import ChangedReply, ChangedToken, Checkpoint, Contender, Remainder, Variant
from runtime.changes.requests import ChangesRequest, RemainderRequest
from runtime.generation.prompts import Prepared, prepare, require_room
from runtime.interventions.applying import reading
from runtime.models import memory
from runtime.models.model import Model
from runtime.models.network import Network
from runtime.services import services
from runtime.serving.result_cache import Kept
from runtime.text.tokens import Source

_CONTENDERS = 4
_LEAST_GAP = 1e-5  # below it a change is rounding, and a share of it means nothing
Checkpoints = Sequence[tuple[int, Adapter]]  # by step


@dataclass(frozen=True)
class Changes:
    numbers: ChangedReply
    run: Run  # its baseline is the other model


@dataclass(frozen=True)
class _Reply:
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
            logp = of_tokens(distributions(network, self.prompt.encoded, ids), ids)
        return Variant(text=self.text(network.model, own), logp=logp.tolist())


@dataclass(frozen=True)
class _ChangesJob:
    model: str
    after: Adapter
    before: Adapter
    reply: _Reply
    checkpoints: tuple[tuple[int, Adapter], ...]

    def workload(self) -> gpu.Workload:
        model, reply = services.catalogue.model(self.model), self.reply
        tokens, depth, replies = len(reply.prompt) + reply.length, len(model.anatomy.layers), 1 + len(self.checkpoints)
        row = layers.row_bytes(model, tokens, reply.length)
        peak = max(row, min(depth * row, memory.batch_bytes(model))) + 3 * memory.logits_bytes(model, reply.length)
        passes = replies * (reply.max_new_tokens + 2) + 26 + depth
        return gpu.Workload(passes, (8 + 2 * replies + depth) * tokens, peak + 6 * least_bytes(model, tokens))

    def run(self, network: Network) -> Task[tuple[ChangedReply, Capture, Capture]]:
        yield Progress("Writing the reply")
        note, prompt = network.finding(layers.why_unreachable), self.reply.prompt.encoded
        ids = self.reply.written_by(network, self.after)
        yield Progress("Reading it with both models")
        whole, keep = prompt.extended(ids), len(ids) + 1
        with self.after.active(network), ExitStack() as stack:
            outputs = {} if note else stack.enter_context(reading(network, "output"))
            after, logits = recorded_pass(network, whole, keep)
        with self.before.active(network):
            before, base_logits = recorded_pass(network, whole, keep)
        yield Progress("Patching each layer")
        outputs = {layer: values[:, :-1] for layer, values in outputs.items()}
        patched = None if note else layers.patched_logp(network, self.before, outputs, prompt, ids)
        logp, base_logp = (values[:-1].float().log_softmax(dim=-1) for values in (logits, base_logits))
        checkpoints: list[Checkpoint] = []
        for step, adapter in self.checkpoints:
            yield Progress(f"Going back to step {step}", len(checkpoints) / len(self.checkpoints))
            checkpoints.append(Checkpoint(step=step, **self.reply.variant(network, adapter, ids).model_dump()))
        numbers = ChangedReply(
            prompt_ids=list(prompt.ids),
            text=self.reply.text(network.model, ids),
            tokens=self._tokens(network.model, ids, logp, base_logp, patched),
            checkpoints=checkpoints,
            note=note,
        )
        return numbers, after, before

    def _tokens(
        self, model: Model, ids: Sequence[int], logp: Tensor, base_logp: Tensor, patched: Tensor | None
    ) -> list[ChangedToken]:
        ours, theirs, divergence = of_tokens(logp, ids), of_tokens(base_logp, ids), jensen_shannon(logp, base_logp)
        gap = ours - theirs
        shares = gap.new_zeros(0, len(ids)) if patched is None else (patched - theirs) / gap
        shares = torch.where(gap.abs() < _LEAST_GAP, 0, shares)
        return [
            ChangedToken(
                id=token.id,
                label=token.label,
                special=token.special,
                logp=ours[at].item(),
                base_logp=theirs[at].item(),
                js=divergence[at].item(),
                contenders=_contenders(model, token.id, logp[at].exp(), base_logp[at].exp()),
                recovered=shares[:, at].tolist(),
            )
            for at, token in enumerate(model.vocabulary.spell(ids, after=self.reply.prompt.encoded.ids))
        ]


def _contenders(model: Model, chosen: int, after: Tensor, before: Tensor) -> list[Contender]:
    ids = list(dict.fromkeys([chosen, *torch.maximum(after, before).topk(_CONTENDERS).indices.tolist()]))
    columns = zip(labels(model, ids), before[ids].tolist(), after[ids].tolist(), strict=True)
    return [Contender(label=label, before=old, after=new) for label, old, new in columns]


@dataclass(frozen=True)
class _RemainderJob:
    model: str
    whole: Adapter
    reply: _Reply
    layers: tuple[int, ...]

    def workload(self) -> gpu.Workload:
        model, tokens = services.catalogue.model(self.model), len(self.reply.prompt) + self.reply.length
        peak = layers.row_bytes(model, tokens, self.reply.length) + memory.cache_bytes(model, tokens)
        return gpu.Workload(2 * self.reply.max_new_tokens + 4, 3 * tokens, peak)

    def run(self, network: Network) -> Task[Remainder]:
        yield Progress("Running what is left of the adapter")
        left = self.whole.without_layers(network.model.anatomy, self.layers)
        variant = self.reply.variant(network, left, self.reply.written_by(network, self.whole))
        return Remainder(layers=list(self.layers), **variant.model_dump())


def _reply(model: Model, request: ChangesRequest) -> _Reply:
    model.vocabulary.check(request.reply_ids, "reply_ids")
    reply = _Reply(prepare(model, request), tuple(request.reply_ids), request.max_new_tokens)
    require_room(len(reply.prompt), max(reply.length, reply.max_new_tokens), model.context)
    return reply


def _compute(model: Model, job: _ChangesJob) -> Task[Changes]:
    numbers, after, before = yield from gpu.run(job)
    sources: list[Source] = ["input"] * len(numbers.prompt_ids)
    sources += ["predicted"] * len(numbers.tokens)
    baseline = checked(model, before, sources, job.before, ())
    return Changes(numbers, replace(checked(model, after, sources, job.after, ()), baseline=baseline))


def changes(request: ChangesRequest, checkpoints: Checkpoints = ()) -> Task[Kept[Changes]]:
    model = yield from services.catalogue.choose(request.model)
    after, before = request.sides(model)
    job = _ChangesJob(model.id, after, before, _reply(model, request), tuple(checkpoints))
    return (yield from services.cache.once(job, Changes, _compute(model, job)))


def remainder(request: RemainderRequest) -> Task[Kept[Remainder]]:
    model = yield from services.catalogue.choose(request.model)
    if max(request.layers) >= (count := len(model.anatomy.layers)):
        raise Refusal(f"{max(request.layers)} is out of range; {model.id} has {count}, counted from 0.", field="layers")
    job = _RemainderJob(model.id, request.sides(model)[0], _reply(model, request), tuple(sorted(set(request.layers))))
    return (yield from services.cache.once(job, Remainder, gpu.run(job)))
