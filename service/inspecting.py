"""Looking inside as requests: runs, traces and embeddings."""

from dataclasses import replace

from tokenglass.runtime.attention.analysis import AnalyzeJob
from tokenglass.runtime.attention.checking import checked, is_halved, least_bytes
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.generation.embeddings import Embeddings, EmbedJob
from tokenglass.runtime.generation.prompts import Encoded, require_room
from tokenglass.runtime.interventions.kinds import ablations
from tokenglass.runtime.layers.record import Trace
from tokenglass.runtime.layers.tracing import TraceJob
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import AnalyzeRequest, AppendRequest, ContinueRequest, EmbedRequest, TraceRequest
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.runtime.text.tokens import Source, Token
from tokenglass.service import gpu, lens
from tokenglass.service.lookup import resolve
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services
from tokenglass.service.stored import get_run


def analyze(request: AnalyzeRequest) -> Task[Kept[Run]]:
    model = yield from services.catalogue.choose(request.model)
    encoded = _encode(model, request)
    sources: list[Source] = request.sources or ["input"] * len(encoded)
    adapter = resolve(model, request).without_training()
    interventions = ablations(model, request.ablate)
    job = AnalyzeJob(
        model=model.id,
        encoded=encoded,
        sources=tuple(sources),
        adapter=adapter,
        interventions=interventions,
        compare=request.compare and not adapter.is_base and not interventions,
        max_new_tokens=request.max_new_tokens,
    )
    return (yield from _record(model, job))


def appended_tokens(request: AppendRequest) -> tuple[list[Token], int, int]:
    """The tokens that the text would add, the run's length with them, and the most that fits."""
    run = get_run(request.run_id)
    model = services.catalogue.model(run.model)
    kept = run.encoded.ids[: _cut(run, request.at)]
    ids = model.vocabulary.encode_continuation(request.text)
    return model.vocabulary.spell(ids, "manual", after=kept), len(kept) + len(ids), model.context


def continue_run(request: ContinueRequest) -> Task[Kept[Run]]:
    """The earlier ids are kept as they are: decoding and encoding them again could change them."""
    run = get_run(request.run_id)
    model = services.catalogue.model(run.model)
    at = _cut(run, request.at)
    source: Source = "manual"
    if request.text is not None:
        added = model.vocabulary.encode_continuation(request.text)
    elif request.token_id is not None:
        added = (request.token_id,)
        model.vocabulary.check(added, "token_id")
    else:
        added = (int(lens.distribution(run, at - 1).argmax()),)
        source = "predicted"
    encoded = run.encoded.with_ids(model, run.encoded.ids[:at] + added)
    sources = tuple([token.source for token in run.tokens[:at]] + [source] * len(added))
    job = AnalyzeJob(
        model=model.id,
        encoded=encoded,
        sources=sources,
        adapter=run.adapter,
        interventions=run.interventions,
        compare=run.baseline is not None and not run.interventions,
        max_new_tokens=request.max_new_tokens,
    )
    lengths = len(encoded), len(encoded) + request.max_new_tokens
    is_as_precise = all(is_halved(length) == run.halved for length in lengths)
    return (yield from _record(model, job, run if added and is_as_precise else None, at))


def _record(model: Model, job: AnalyzeJob, earlier: Run | None = None, known: int = 0) -> Task[Kept[Run]]:
    require_room(len(job.encoded), job.max_new_tokens, model.context)
    kept = yield from services.cache.once(
        job, Run, _compute(model, replace(job, known=known if earlier else 0), earlier)
    )
    # A share link asks for the finished ids.
    sources = tuple(token.source for token in kept.record.tokens)
    services.cache.remember(replace(job, encoded=kept.record.encoded, sources=sources, max_new_tokens=0), kept.id)
    return kept


def _compute(model: Model, job: AnalyzeJob, earlier: Run | None) -> Task[Run]:
    services.store.require_room(job.passes * least_bytes(model, len(job.encoded)))
    captured, *baseline = yield from gpu.run(job)
    yield Progress("Checking the record")
    generated: list[Source] = ["predicted"] * (len(captured.encoded) - len(job.sources))
    sources = [*job.sources, *generated]
    run = checked(model, captured, sources, job.adapter, job.interventions, earlier)
    if not baseline:
        return run
    earlier_baseline = earlier.baseline if earlier else None
    return replace(run, baseline=checked(model, baseline[0], sources, job.baseline_adapter, (), earlier_baseline))


def _encode(model: Model, request: AnalyzeRequest) -> Encoded:
    if request.token_ids is None:
        return prepare(model, request).encoded
    if not request.token_ids:
        raise Refusal("give at least one token.", field="token_ids")
    model.vocabulary.check(request.token_ids, "token_ids")
    has_media = any(message.media for message in request.messages or [])
    return (prepare(model, request).encoded if has_media else Encoded(())).with_ids(model, request.token_ids)


def _cut(run: Run, at: int | None) -> int:
    if at is not None and at > len(run.tokens):
        raise Refusal(f"{at} is out of range; the run has {len(run.tokens):,} tokens.", field="at")
    return at or len(run.tokens)


def trace(request: TraceRequest) -> Task[Kept[Trace]]:
    model = yield from services.catalogue.choose(request.model)
    encoded = prepare(model, request).encoded
    require_room(len(encoded), request.max_new_tokens, model.context)
    if request.backward:
        model.require_gradients()
        if not 2 <= len(encoded) <= services.limits.backward_tokens:
            raise Refusal(
                f"it takes 2 to {services.limits.backward_tokens:,} tokens, and got {len(encoded):,}.", field="backward"
            )
    job = TraceJob(
        model.id, encoded, resolve(model, request).without_training(), request.backward, request.max_new_tokens
    )
    return (yield from services.cache.once(job, Trace, gpu.run(job)))


def embed(request: EmbedRequest) -> Task[Kept[Embeddings]]:
    model = yield from services.catalogue.choose(request.model)
    ids = []
    for index, text in enumerate(request.texts):
        if not text.strip():
            raise Refusal("it is empty. Type some text.", field=f"texts[{index}]")
        ids.append(model.encode_raw(text))
        require_room(len(ids[-1]), 0, model.context)
    job = EmbedJob(model.id, tuple(request.texts), tuple(ids), resolve(model, request).without_training())
    return (yield from services.cache.once(job, Embeddings, gpu.run(job)))
