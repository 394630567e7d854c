"""The guided examples. Each note is true of one model, and is shown only where that model ran it."""

from typing import Any

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.causes import pairs
from tokenglass.runtime.causes.requests import Cell
from tokenglass.runtime.models.model import Model
from tokenglass.service.services import services
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs import inputs
from tokenglass.ui.tabs.causes import actions, asking, steering_actions
from tokenglass.ui.tabs.causes.state import CausesForm, CausesState, PatchingForm
from tokenglass.ui.tabs.causes.steering_state import SteerForm


def _form_for(model: Model, chosen: dict[str, Any]) -> CausesForm:
    """Another tokenizer may split the example's words. Then only its first prompt is asked about."""
    form = CausesForm(**chosen["form"])
    try:
        pairs.encode_pairs(model, asking.question(model, form, Bar()))
    except Refusal:
        return CausesForm(clean=form.clean)
    return form


def example(state: CausesState, args: inputs.ExampleChoice) -> Task[None]:
    chosen = args.of("causes")
    own = services.catalogue.quota_free_id(chosen["model"])
    is_offered = own is not None
    trial = state.model_copy(update={"bar": Bar(model=own) if is_offered else state.bar}, deep=True)
    model = yield from services.catalogue.choose(trial.bar.model)
    if "steer" in chosen:
        trial.steer = SteerForm(**chosen["steer"] | ({} if is_offered else {"layer": None}))
        trial.open["steer"] = True
        yield from steering_actions.make_vector(trial)
        state.become(trial)
        return
    trial.form = _form_for(model, chosen)
    trial.patching = PatchingForm(**chosen.get("patching", {}))
    yield from actions.run(trial)
    trial.circuit = [Cell(site="head", layer=at, index=head) for at, head in chosen.get("circuit", []) if is_offered]
    trial.circuit_kind = "zero"
    state.become(trial)
    if state.circuit:
        yield from actions.apply_circuit(state)
    elif "patching" in chosen:
        yield from actions.sweep(state)
    state.say(chosen["note"] if is_offered else "", while_unchanged=True)


def first_view(model_id: str) -> CausesState:
    """The first example's first pair, on the model that costs no quota."""
    chosen = examples("causes")[0]["form"]
    form = CausesForm(**{name: chosen[name] for name in ("clean", "corrupt", "right", "wrong")})
    state = CausesState(form=form, steer=SteerForm(**examples("causes")[-1]["steer"] | {"layer": None}))
    model = services.catalogue.model(model_id)
    state.form = _form_for(model, {"form": form.model_dump()})
    state.origin = state.inputs()
    state.shown = asking.question(model, state.form, Bar())
    state.say("Example: the sentence should end with the name that was not repeated.")
    return state
