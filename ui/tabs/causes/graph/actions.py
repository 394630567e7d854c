"""Finding a circuit, and patching the edges that are chosen in it."""

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.causes import pairs
from tokenglass.runtime.causes.requests import FindCircuitRequest, PatchEdgesRequest
from tokenglass.service import explaining
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.tabs import results
from tokenglass.ui.tabs.causes import actions, asking
from tokenglass.ui.tabs.causes.graph import names
from tokenglass.ui.tabs.causes.graph.records import MOST_EDGES, DrawnCircuit, EdgeTest
from tokenglass.ui.tabs.causes.state import CausesState

_DIGITS = 4


def find_circuit(state: CausesState) -> Task[None]:
    """The question also gets its attribution, unless that would be a second call on the visitor's quota."""
    model = yield from services.catalogue.choose(state.bar.model)
    if not state.form.corrupt.strip():
        advice = "Copy the prompt here, and change a word so that the answer changes."
        raise Refusal(f"a circuit needs one. {advice}", field="corrupt")
    asked = state.model_copy(deep=True)
    if not actions.is_asked(asked, model):
        actions.ask(asked, model)
    maker = results.made_by(asked, model.id, asked.shown)
    if maker != asked.maker:  # as after a link that could not carry its adapter
        asked.forget_parts()
        asked.maker = maker
    if not (asked.attribution or asked.unavailable or model.on_zerogpu):
        yield from actions.attribute(asked)
    with asking.in_form_words():
        request = parse(FindCircuitRequest, actions.shown_question(asked) | {"edges": MOST_EDGES})
        if any(pair.is_open for pair in pairs.encode_pairs(model, request, propose=True)):
            raise Refusal("type the right and the wrong token, or press Quick look to have them chosen.", field="right")
        found = (yield from explaining.find_circuit(request)).record
    asked.forget_circuit()
    asked.found = compact(DrawnCircuit.model_validate(found.model_dump()), _DIGITS)
    state.become(asked)


def _test(state: CausesState, *, keep: bool) -> Task[None]:
    edges = state.chosen_edges()
    if not edges:
        raise Refusal("No edge is chosen. Click one in the picture.")
    fields = {"edges": [edge.model_dump() for edge in edges], "keep": keep}
    with asking.in_form_words():
        kept = yield from explaining.patch_edges(parse(PatchEdgesRequest, actions.shown_question(state) | fields))
    state.edge_test = EdgeTest(**compact(kept.record).model_dump(), ids=list(map(names.edge_id, edges)))


def patch_edges(state: CausesState) -> Task[None]:
    yield from _test(state, keep=False)


def keep_edges(state: CausesState) -> Task[None]:
    yield from _test(state, keep=True)
