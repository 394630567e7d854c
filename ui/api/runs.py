"""Endpoints that look inside a model."""

import numpy as np

from tokenglass.runtime import requests
from tokenglass.runtime.attention import maps
from tokenglass.runtime.attention.head_scores import survey
from tokenglass.runtime.attention.record import Run, Unavailable
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.causes.pairs import one_token
from tokenglass.runtime.layers.record import Stats
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import inspecting, lens, lenses, stored
from tokenglass.service.services import services
from tokenglass.ui.api.endpoint import Endpoint, streaming_progress


def _run(kept: Kept[Run]) -> Json:
    run = kept.record
    layers = [
        {"index": layer.index, "kind": layer.kind, "heads": layer.heads}
        | ({"unavailable": layer.factors.reason} if isinstance(layer.factors, Unavailable) else {})
        for layer in run.layers
    ]
    return {
        "run_id": kept.id,
        "model": run.model,
        "tokens": [token.as_json() for token in run.tokens],
        "layers": layers,
        "images": [{"tokens": picture.tokens, "grid": picture.grid} for picture in run.encoded.pictures],
        "kept_as": "float16" if run.halved else "float32",
        "cached": kept.cached,
    }


def analyze(request: requests.AnalyzeRequest) -> Task[Json]:
    """Run a prompt once, to explore it afterwards."""
    return _run((yield from inspecting.analyze(request)))


def continue_(request: requests.ContinueRequest) -> Task[Json]:
    """A new run: this one, cut at `at` if given, with text or a token appended."""
    return _run((yield from inspecting.continue_run(request)))


def append_preview(request: requests.AppendRequest) -> Json:
    """The tokens that a text would add to a run."""
    tokens, total, most = inspecting.appended_tokens(request)
    return {
        "tokens": [token.as_json() for token in tokens],
        "count": len(tokens),
        "total": total,
        "fits": total <= most,
    }


def attention(request: requests.AttentionRequest) -> Json:
    """Rows of one attention map."""
    run = stored.get_run(request.run_id)
    count = len(run.tokens)
    start = run.position(request.start, "start")
    stop = count if request.stop is None else request.stop
    if not start < stop <= count:
        raise Refusal(f"{stop} must be above start, {start}, and at most the run's {count:,} tokens.", field="stop")
    cells = (stop - start) * count
    most = services.limits.attention_cells
    if cells > most:
        raise Refusal(
            f"that is {cells:,} weights; the limit is {most:,}. Ask for fewer rows at a time.", field="start, stop"
        )
    return {"rows": maps.rows(run.layer(request.layer), request.head, np.arange(start, stop)).tolist()}


def attention_layers(request: requests.AttentionLayersRequest) -> Json:
    """One token's attention in every layer."""
    run = stored.get_run(request.run_id)
    rows = maps.through_layers(run, request.head, run.position(request.query)).tolist()
    layers = maps.layers_with(run, request.head)
    return {"layers": [{"index": layer.index, "weights": row} for layer, row in zip(layers, rows, strict=True)]}


def heads(request: requests.RunRequest) -> Json:
    """Four scores for every head."""
    found = survey(stored.get_run(request.run_id))
    rows = [
        {"layer": layer, "head": head} | {name: float(values[at]) for name, values in found.scores.items()}
        for at, (layer, head) in enumerate(found.heads)
    ]
    return {
        "heads": rows,
        "sampled": found.sampled,
        "queries": found.queries,
        "induction_queries": found.induction_queries,
    }


def inspect(request: requests.InspectRequest) -> Json:
    """The candidates after one token: read from a layer, and the model's own."""
    run = stored.get_run(request.run_id)
    query = run.position(request.query)
    if request.lens_id:
        lenses.require_same_weights(request.lens_id, run.model)
    listed = {
        "lens": _candidates(run, query, request.top_k, run.layer(request.layer).index, request.lens_id),
        "next": _candidates(run, query, request.top_k),
    }
    if run.baseline:
        listed["next_before"] = _candidates(run.baseline, query, request.top_k)
    return listed | {"followed": _followed(run, query, request)}


def _candidates(run: Run, query: int, count: int, layer: int | None = None, lens_id: str | None = None) -> list[Json]:
    logits = lens.logits(run, query, layer, lens_id)
    tops = lens.candidates(run, query, layer, count, lens_id)
    return [top.as_json() | {"logit": float(logits[top.token.id])} for top in tops]


def _followed(run: Run, query: int, request: requests.InspectRequest) -> list[Json]:
    model = services.catalogue.model(run.model)
    ids = [one_token(model, text, f"follow[{at}]") for at, text in enumerate(request.follow)]
    logits = lens.logits(run, query, request.layer, request.lens_id)
    probs = lens.distribution(run, query, request.layer, request.lens_id)
    return [
        model.vocabulary.candidate(token, float(probs[token])).as_json()
        | {"logit": float(logits[token]), "rank": 1 + int(np.count_nonzero(logits > logits[token]))}
        for token in ids
    ]


def fit_lens(request: requests.PolicyRequest) -> Task[Json]:
    """An id for /inspect: a lens that is fitted on text that the model writes. It is fitted once, and then kept."""
    kept = yield from streaming_progress(lenses.fit(request))
    return {"lens": kept.id, "cached": kept.cached} | kept.record.fit.model_dump(exclude={"version", "weights"})


def _stats(stats: Stats) -> Json:
    return {"rms": stats.rms, "mean": stats.mean, "shape": list(stats.shape)}


def trace(request: requests.TraceRequest) -> Task[Json]:
    """The size of each layer's output and, with `backward`, of its gradient."""
    found = (yield from inspecting.trace(request)).record
    layers = [
        {"index": facts.index, "kind": facts.kind, **_stats(stats), "token_rms": stats.by_token.tolist()}
        | {"grad_rms": found.backward.gradients[facts.index].rms if found.backward else None}
        for facts, stats in zip(services.catalogue.model(found.model).anatomy.layers, found.layers, strict=True)
    ]
    routing = [
        {"layer": index, "output": _stats(routing.output)}
        | {name: getattr(routing, name).tolist() for name in ("experts", "weights", "load")}
        for index, routing in found.routing.items()
    ]
    return {
        "tokens": [token.as_json() for token in found.tokens],
        "layers": layers,
        "logits": _stats(found.logits),
        "next": [candidate.as_json() for candidate in found.next],
        "loss": found.loss,
        "saliency": found.backward.saliency.tolist() if found.backward else None,
        "routing": routing,
        "state": [{"layer": index} | _stats(stats) for index, stats in found.states.items()],
        "vision": [{"name": name} | _stats(stats) for name, stats in found.vision.items()],
        "mtp": [[candidate.as_json() for candidate in depth] for depth in found.mtp],
        "notes": found.notes,
    }


ENDPOINTS = [
    Endpoint(analyze, requests.AnalyzeRequest),
    Endpoint(continue_, requests.ContinueRequest),
    Endpoint(append_preview, requests.AppendRequest),
    Endpoint(attention, requests.AttentionRequest),
    Endpoint(attention_layers, requests.AttentionLayersRequest),
    Endpoint(heads, requests.RunRequest),
    Endpoint(inspect, requests.InspectRequest),
    Endpoint(fit_lens, requests.PolicyRequest, streams=True),
    Endpoint(trace, requests.TraceRequest),
]
