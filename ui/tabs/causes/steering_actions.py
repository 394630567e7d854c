"""What a visitor can do with a steering vector."""

import numpy as np

from tokenglass.runtime.adapters import files
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.steering.records import Steering
from tokenglass.runtime.steering.requests import OPENING, SearchRequest, SteeringRequest
from tokenglass.service import steering
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.state import AdapterChoice, Bar
from tokenglass.ui.framework.tab import Action, Download, Goto, typed_lines
from tokenglass.ui.server.uploads import Uploads
from tokenglass.ui.tabs import inputs, results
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
    fields = texts | {"model": model.id, "pooling": form.pooling, "text": form.trial if form.trial.strip() else OPENING}
    if form.layer is None:
        state.searched_ids, found = yield from steering.search(parse(SearchRequest, fields))
        state.search = compact(found, 3)
        row, column = found.chosen
        vector_id = state.searched_ids[row]
        numbers = state.search.at(row, column)
    else:
        setting = {"layer": results.within(form.layer, len(model.anatomy.layers)), "scale": form.scale}
        vector_id, numbers = yield from steering.make_vector(parse(SteeringRequest, fields | setting))
        state.search = None
    state.steered_model = model.id
    state.steered_with = form.model_copy()
    state.vector_id = vector_id
    state.steering = compact(numbers)
    _shelve(state)


def _shelve(state: SteeringState) -> AdapterChoice:
    """The vector that is shown, at its strength."""
    made = state.steering
    if not (made and state.vector_id and state.steered_model):
        raise Refusal("There is no vector yet. Make one first.")
    detail = f"a steering vector for layer {made.layer}, tried at strength {made.scale:g}"
    choice = state.shelve(state.vector_id, state.steered_model, f"steering at {made.layer}", detail)
    return parse(AdapterChoice, choice.model_dump() | {"scale": made.scale})


def pick_setting(state: SteeringState, args: inputs.Point) -> None:
    if state.search:
        row = results.within(max(0, round(args.y)), len(state.search.vectors))
        column = results.within(max(0, round(args.x)), len(state.search.scales))
        state.vector_id = state.searched_ids[row] if row < len(state.searched_ids) else None
        state.steering = state.search.at(row, column)


def chat_with_vector(state: SteeringState) -> Goto:
    bar = Bar(model=state.steered_model or None, adapters=[_shelve(state)])
    return Goto("chat", {"bar": bar.model_dump(), "beside_base": True})


def download_vector(state: SteeringState) -> Download:
    choice = _shelve(state)
    vector = stored_adapter(choice.id)
    return Download(f"{choice.label.replace(' ', '-')}.zip", files.write_steering(vector, choice.scale))


def upload_vector(state: SteeringState, args: Uploads) -> None:
    model = services.catalogue.model(state.bar.model)
    vector, strength = files.read_steering(args.paths()[0], model)
    (steer,) = vector.steering
    norm = float(np.linalg.norm(steer.vector))
    untried = {"usual_norm": 0.0, "toward": [], "away": [], "prompt": "", "steered": "", "plain": ""}
    state.steering = parse(Steering, untried | {"layer": steer.layer, "norm": norm, "scale": strength})
    state.vector_id = steering.keep(vector)
    state.steered_model = model.id
    state.search = None
    state.steered_with = None
    state.bar = Bar(model=state.bar.model, adapters=[_shelve(state)])


ACTIONS = (
    Action(make_vector, needs=("steer",), is_priced=True),
    Action(pick_setting),
    Action(chat_with_vector),
    Action(download_vector),
    Action(upload_vector),
)
