"""The guided examples, and what the tab opens on. A note is shown only where its own model ran the example."""

from collections.abc import Mapping
from typing import Any

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.causes import pairs
from tokenglass.runtime.causes.requests import Cell
from tokenglass.runtime.models.model import Model
from tokenglass.service.services import services
from tokenglass.ui.framework.blocks import short_name
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs import inputs
from tokenglass.ui.tabs.causes import actions, asking, steering_actions
from tokenglass.ui.tabs.causes.recordings import recorded
from tokenglass.ui.tabs.causes.state import CausesForm, CausesState, PatchingForm
from tokenglass.ui.tabs.causes.steering_state import SteerForm
from tokenglass.ui.viewer.recordings import offered_as


def _form_for(model: Model, form: CausesForm) -> CausesForm:
    """Another tokenizer may split the example's words. Then only its first prompt is asked about."""
    try:
        pairs.encode_pairs(model, asking.question(model, form, Bar()))
    except Refusal:
        return CausesForm(clean=form.clean)
    return form


def example(state: CausesState, args: inputs.ExampleChoice) -> Task[None]:
    chosen = args.of("causes")
    own = services.catalogue.quota_free_id(chosen["model"])
    if "recording" in chosen:
        if own:
            yield from services.catalogue.choose(own)  # its tokenizer, which lines the prompts up
        _show_recording(state, chosen, Bar(model=own) if own else state.bar)
        return
    is_offered = own is not None
    trial = state.model_copy(update={"bar": Bar(model=own) if is_offered else state.bar}, deep=True)
    model = yield from services.catalogue.choose(trial.bar.model)
    if "steer" in chosen:
        trial.steer = SteerForm(**chosen["steer"] | ({} if is_offered else {"layer": None}))
        trial.open["steer"] = True
        yield from steering_actions.make_vector(trial)
        state.become(trial)
        return
    trial.form = _form_for(model, CausesForm(**chosen["form"]))
    trial.patching = PatchingForm(**chosen.get("patching", {}))
    yield from actions.run(trial)
    trial.circuit = [Cell(site="head", layer=at, index=head) for at, head in chosen.get("circuit", []) if is_offered]
    trial.circuit_kind = "zero"
    trial.forget_circuit()
    state.become(trial)
    if state.circuit:
        yield from actions.apply_circuit(state)
    elif "patching" in chosen:
        yield from actions.sweep(state)
    state.say(chosen["note"] if is_offered else "", while_unchanged=True)


def _show_recording(state: CausesState, chosen: dict[str, Any], bar: Bar) -> None:
    """It needs no model, so it is shown even where its own is not offered."""
    made = recorded(chosen["recording"])
    source = chosen["model"]
    model_id = services.catalogue.quota_free_id(source) or offered_as(source) or source
    state.bar = bar
    state.form = CausesForm(**chosen["form"])
    state.origin = state.inputs()
    state.shown = made.shown.model_copy(update={"model": model_id})
    state.maker = short_name(model_id)
    state.forget_circuit()
    state.forget_parts()
    state.recording = chosen["recording"]
    sizes = [point.edges for point in made.found.curve]
    state.size = sizes.index(chosen["edges"]) if "edges" in chosen else None
    state.attribution = made.attribution
    state.swept = made.swept
    state.patching = PatchingForm(**chosen.get("patching", {}))
    state.circuit = []
    state.say(chosen["note"], while_unchanged=True)


def first_view() -> CausesState:
    state = CausesState(steer=SteerForm(**examples("causes")[-1]["steer"] | {"layer": None}))
    if services.config.examples:
        _show_recording(state, examples("causes")[0], state.bar)
    return state


def from_link(state: CausesState, parameters: Mapping[str, Any]) -> None:
    if parameters.keys() & {"text", "mode", "model"}:
        bar = state.bar
        model = services.catalogue.model(bar.model)
        form = _form_for(model, state.form) if state.recording else state.form
        state.become(CausesState(bar=bar, steer=state.steer, form=form if "text" not in parameters else type(form)()))
        inputs.take_linked_prompt(state.form, parameters, "clean")
        state.form.right = parameters.get("answer", state.form.right)[:200]
        state.origin = state.inputs()
        state.shown = asking.question(model, state.form, bar)
