"""What a visitor can do with a steering vector."""

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.causes.requests import (
    SteeringRequest,
)
from tokenglass.service import explaining
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.state import AdapterChoice
from tokenglass.ui.framework.tab import Action, Goto, typed_lines
from tokenglass.ui.tabs import results
from tokenglass.ui.tabs.causes.steering_state import SteeringState


def make_vector(state: SteeringState) -> Task[None]:
    """On the model alone: the vectors that are in use would else be part of the next one."""
    model = yield from services.catalogue.choose(state.bar.model)
    form = state.steer
    texts = {
        name: [line for line in typed_lines(getattr(form, name)) if line.strip()] for name in ("positive", "negative")
    }
    for name, lines in texts.items():
        if not lines:
            raise Refusal("it is empty. Type a few short texts.", field=name)
    layer = (
        len(model.anatomy.layers) // 2 if form.layer is None else results.within(form.layer, len(model.anatomy.layers))
    )
    fields = {"model": model.id, "layer": layer, "text": form.trial, "scale": form.scale}
    state.vector_id, numbers = yield from explaining.make_vector(parse(SteeringRequest, texts | fields))
    state.steering = compact(numbers)
    state.steered_model = model.id
    state.shelve(state.vector_id, model.id, f"steering at {layer}", f"a steering vector for layer {layer}")


def chat_with_vector(state: SteeringState) -> Goto:
    if not (state.vector_id and state.steered_model):
        raise Refusal("There is no vector yet. Make one first.")
    fields = {"id": state.vector_id, "scale": state.steer.scale, "label": state.adapter_name(state.vector_id)}
    choice = parse(AdapterChoice, fields)
    return Goto("chat", {"bar": {"model": state.steered_model, "adapters": [choice.model_dump()]}, "beside_base": True})


ACTIONS = (Action(make_vector, needs=("steer",), is_priced=True), Action(chat_with_vector))
