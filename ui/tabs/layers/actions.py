"""What a visitor can do in the Layers tab."""

from collections.abc import Mapping
from typing import Any

from runtime import embeddings, tracing
from runtime.catalogue import catalogue
from runtime.requests import EmbedRequest, TraceRequest
from runtime.schema import parse
from runtime.store import store
from runtime.tasks import Task, with_partials
from runtime.trace import Trace
from ui.assets import examples
from ui.tab import Form, filled
from ui.tabs import common
from ui.tabs.layers.state import LayersState


def _trace(state: LayersState, recipe: Form) -> Task[None]:
    live = None

    def show_so_far(trace: Trace) -> bool:
        nonlocal live
        live = state.trace_id = store().put(trace, live)
        state.shown = recipe
        return True

    kept = yield from with_partials(tracing.trace(parse(TraceRequest, recipe)), show_so_far)
    state.trace_id, state.shown = kept.id, recipe | {"model": kept.record.model}


def _embed(state: LayersState, recipe: Form) -> Task[None]:
    kept = yield from embeddings.embed(parse(EmbedRequest, recipe))
    state.embeddings_id, state.embedded = kept.id, recipe | {"model": kept.record.model}


def run(state: LayersState, _: Form) -> Task[None]:
    yield from _trace(state, filled(state.form) | state.bar.policy())
    state.position, state.note = None, ""


def embed(state: LayersState, _: Form) -> Task[None]:
    yield from _embed(
        state, state.bar.policy() | {"texts": [line for line in state.texts.splitlines() if line.strip()]}
    )


def restore(state: LayersState, _: Form) -> Task[None]:
    if state.shown:
        yield from _trace(state, state.shown)
    if state.embedded:
        yield from _embed(state, state.embedded)


def first_view(model: str) -> LayersState:
    state = LayersState(note="Example.")
    state.form |= {"text": examples("layers")[0]["text"], "backward": not catalogue().entry(model).spec.quantization}
    state.shown = state.form | {"model": model}
    return state


def from_link(state: LayersState, parameters: Mapping[str, Any]) -> None:
    if parameters.keys() & {"text", "mode", "model"}:
        state.form = common.linked_prompt(state.form, parameters)
        state.shown, state.note = state.form | state.bar.policy(), ""
    state.layer, state.position = parameters.get("layer", state.layer), parameters.get("query", state.position)
