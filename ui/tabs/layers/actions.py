"""What a visitor can do in the Layers tab."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenglass.runtime.attention import maps
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.layers.record import Trace
from tokenglass.runtime.requests import EmbedRequest, TraceRequest
from tokenglass.service import inspecting
from tokenglass.service.prompts import prepare
from tokenglass.service.services import services
from tokenglass.ui.framework.state import Origin
from tokenglass.ui.framework.tab import Again
from tokenglass.ui.tabs import inputs, lens_choice
from tokenglass.ui.tabs.layers.recording import recording
from tokenglass.ui.tabs.layers.state import LayersForm, LayersState
from tokenglass.ui.tabs.results import within


def _trace(state: LayersState, recipe: TraceRequest, origin: Origin[LayersForm]) -> Task[None]:
    recipe = yield from inputs.on_its_model(recipe)
    model = services.catalogue.model(recipe.model)
    if recipe.backward and (model.quantization or len(prepare(model, recipe).encoded) == 1):
        recipe = recipe.model_copy(update={"backward": False})  # the view says why
    live = None

    def show_so_far(trace: Trace) -> bool:
        """If it is stopped here, the recipe gives just this much again."""
        nonlocal live
        live = state.trace_id = services.store.put(trace, live)
        generated = sum(token.source == "predicted" for token in trace.tokens)
        state.shown = recipe.model_copy(update={"max_new_tokens": generated, "backward": trace.backward is not None})
        state.origin = origin
        return True

    kept = yield from with_partials(inspecting.trace(recipe), show_so_far)
    state.trace_id = kept.id
    state.shown = recipe
    state.origin = origin


def _embed(state: LayersState, recipe: EmbedRequest) -> Task[None]:
    kept = yield from inspecting.embed(recipe)
    state.embeddings_id = kept.id
    state.embedded = recipe.model_copy(update={"model": kept.record.model})


def _prompt(state: LayersState, policy: Json) -> TraceRequest:
    return parse(TraceRequest, state.form.model_dump() | policy)


def run(state: LayersState) -> Task[None]:
    earlier = state.trace_id
    was_recorded = state.shows_the_recording
    try:
        yield from _trace(state, _prompt(state, state.bar.policy()), state.inputs())
    finally:
        if state.trace_id != earlier:
            state.position = None
            state.layer = None if was_recorded else state.layer
            state.say("")


def run_and_fit(state: LayersState) -> Task[Again]:
    """The text shows through the plain lens while the fitted one is made."""
    yield from run(state)
    return Again("fit_lens")


def fit_for_the_bar(state: LayersState) -> Task[None]:
    yield from lens_choice.fit(state.bar.model)


def fit_lens(state: LayersState) -> Task[None]:
    yield from lens_choice.fit(state.shown.model if state.shown else state.bar.model)
    state.plain_lens = False
    if services.store.find(state.trace_id or "", Trace) is None:
        yield from restore(state)


def embed(state: LayersState) -> Task[None]:
    yield from _embed(state, parse(EmbedRequest, state.bar.policy() | {"texts": state.lines()}))


def restore(state: LayersState) -> Task[None]:
    if state.shown:
        yield from _trace(state, state.shown, state.origin or state.inputs())
    else:
        state.trace_id = None
    if state.embedded:
        yield from _embed(state, state.embedded)


def pick_token(state: LayersState, args: inputs.Point) -> None:
    """A cell of a long text's map shows the largest of the tokens that it covers, and a click selects that one."""
    trace = state.trace()
    state.layer = within(max(0, round(args.y)), len(trace.layers))
    cell = maps.cell_around(args.x, range(len(trace.tokens)))
    state.position = cell[int(np.argmax(trace.layers[state.layer].by_token[cell.start : cell.stop]))]


def carry_over(state: LayersState, _: str, args: Json) -> Task[Json]:
    policy = {"model": (yield from services.catalogue.choose(state.bar.model)).id, "adapters": []}
    if state.shown:
        state.shown = state.shown.model_copy(update=policy)
        state.trace_id = None
    if state.embedded:
        state.embedded = state.embedded.model_copy(update=policy)
        state.embeddings_id = None
    return args


def first_view() -> LayersState:
    return LayersState(form=LayersForm(text=recording().text), open={"traces": False})


def from_link(state: LayersState, parameters: Mapping[str, Any]) -> None:
    state.layer = parameters.get("layer", state.layer)
    state.position = parameters.get("query", state.position)
    if parameters.keys() & {"text", "mode", "model"}:
        inputs.take_linked_prompt(state.form, parameters)
        state.shown = None
        state.origin = state.inputs()
        state.say("")
        state.shown = _prompt(state, state.bar.policy())
