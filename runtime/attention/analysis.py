"""Makes runs: from a prompt, or from an earlier run with something appended."""

from dataclasses import dataclass, replace

from runtime import gpu
from runtime.adapters.adapter import Adapter, base_of
from runtime.adapters.lookup import resolve
from runtime.attention import lens
from runtime.attention.capture import Capture, capture
from runtime.attention.checking import checked, is_halved, least_bytes
from runtime.attention.record import Run
from runtime.base.errors import Refusal
from runtime.base.tasks import Progress, Task
from runtime.generation.prompts import Encoded, prepare, require_room
from runtime.generation.sampling import GREEDY, generate, working_bytes
from runtime.interventions.applying import intervening
from runtime.interventions.kinds import Intervention, ablations
from runtime.models.model import Model
from runtime.models.network import Network
from runtime.requests import AnalyzeRequest, AppendRequest, ContinueRequest
from runtime.services import services
from runtime.serving.result_cache import Kept
from runtime.text.tokens import Source, Token


@dataclass(frozen=True)
class _AnalyzeJob:
    model: str
    encoded: Encoded
    sources: tuple[Source, ...]
    adapter: Adapter
    interventions: tuple[Intervention, ...]
    compare: bool
    max_new_tokens: int
    known: int = 0  # the first tokens, which an earlier run has recorded

    @property
    def passes(self) -> int:
        return 2 if self.interventions or self.compare else 1

    def workload(self) -> gpu.Workload:
        # Recording copies each layer to the CPU, which takes several times as long as the pass.
        model, tokens = services.catalogue.model(self.model), len(self.encoded) + self.max_new_tokens
        copies = 2.5 * self.passes * least_bytes(model, tokens) if model.on_cpu else 0
        peak = working_bytes(model, tokens) + copies
        return gpu.Workload(self.max_new_tokens + 10 * self.passes, 4 * tokens * self.passes, peak)

    def run(self, network: Network) -> Task[list[Capture]]:
        encoded = self.encoded
        if self.max_new_tokens:
            with self.adapter.active(network), intervening(network, self.interventions):
                (ids,) = yield from generate(
                    network, [encoded], GREEDY, self.max_new_tokens, message="Continuing the text"
                )
            encoded = encoded.extended(ids)
        yield Progress(f"Recording {len(encoded):,} tokens")
        captures = [capture(network, encoded, self.adapter, self.interventions, self.known)]
        if self.passes > 1:
            yield Progress("Recording the same tokens for comparison")
            captures.append(capture(network, encoded, self.baseline_adapter, (), self.known))
        return captures

    @property
    def baseline_adapter(self) -> Adapter:
        return self.adapter if self.interventions else base_of(self.model)


def get_run(run_id: str) -> Run:
    return services.store.get(run_id, Run, "run_id", "Run /analyze again", "rerun")


def analyze(request: AnalyzeRequest) -> Task[Kept[Run]]:
    model = yield from services.catalogue.choose(request.model)
    encoded = _encode(model, request)
    sources: list[Source] = request.sources or ["input"] * len(encoded)
    adapter = resolve(model, request).without_training()
    interventions = ablations(model, request.ablate)
    job = _AnalyzeJob(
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
        added, source = (int(lens.distribution(run, at - 1).argmax()),), "predicted"
    encoded = run.encoded.with_ids(model, run.encoded.ids[:at] + added)
    sources = tuple([token.source for token in run.tokens[:at]] + [source] * len(added))
    job = _AnalyzeJob(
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


def _record(model: Model, job: _AnalyzeJob, earlier: Run | None = None, known: int = 0) -> Task[Kept[Run]]:
    require_room(len(job.encoded), job.max_new_tokens, model.context)
    kept = yield from services.cache.once(
        job, Run, _compute(model, replace(job, known=known if earlier else 0), earlier)
    )
    # A share link asks for the finished ids.
    sources = tuple(token.source for token in kept.record.tokens)
    services.cache.remember(replace(job, encoded=kept.record.encoded, sources=sources, max_new_tokens=0), kept.id)
    return kept


def _compute(model: Model, job: _AnalyzeJob, earlier: Run | None) -> Task[Run]:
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
