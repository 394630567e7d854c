"""What a visitor can do in the Causes tab."""

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.causes import pairs, patching
from tokenglass.runtime.causes.records import Circuit, Sweep
from tokenglass.runtime.causes.requests import (
    HEAD_SITES,
    AttributeRequest,
    Cell,
    CircuitRequest,
    Kind,
    PatchRequest,
)
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import AnalyzeRequest
from tokenglass.service import explaining
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.state import Index
from tokenglass.ui.framework.tab import Goto
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.causes import asking
from tokenglass.ui.tabs.causes.state import CausesState, Part


class _Looking(Part):
    query: Index | None = None


def shown_question(state: CausesState) -> Json:
    if state.shown is None:
        raise Refusal("There is no question yet. Type a prompt, and press Quick look.")
    return state.shown.model_dump(exclude={"propose"})


def is_asked(state: CausesState, model: Model) -> bool:
    """Whether the results are of the question in the boxes, whose tokens they may name more exactly."""
    is_on_the_model = state.shown is not None and state.shown.model == model.id and state.origin is not None
    return is_on_the_model and not results.changed_since(state, state.origin, state.shown)


def ask(state: CausesState, model: Model) -> None:
    """Takes up the question in the boxes, and clears the results of the one before."""
    before = state.shown
    if not is_asked(state, model):
        state.forget_circuit()
    state.say("")
    if asking.has_leftover_pairs(state.form):
        count = len(asking.more_lines(state.form))
        state.say(f"The example's {count} other pairs were cleared, as the prompt is new.")
        state.form.more = ""
    with asking.in_form_words():
        state.shown = asking.question(model, state.form, state.bar)
    state.origin = state.inputs()
    state.maker = results.made_by(state, model.id, state.shown)
    state.forget_parts()
    is_same_model = before is not None and before.model == model.id
    state.circuit = [cell for cell in state.circuit if cell.site in HEAD_SITES and is_same_model]
    if not all(pair.corrupt for pair in state.shown.pairs):
        state.patching.kind = "zero" if patching.uses_corrupt(state.patching.kind) else state.patching.kind
        state.circuit_kind = "zero" if patching.uses_corrupt(state.circuit_kind) else state.circuit_kind


def attribute(state: CausesState) -> Task[None]:
    """A model whose answer cannot be split may still be patched, so that is no failure."""
    request = parse(AttributeRequest, shown_question(state) | {"propose": True})
    model = yield from services.catalogue.choose(request.model)
    with asking.in_form_words():
        encoded = pairs.encode_pairs(model, request, propose=True)
    try:
        kept = yield from explaining.attribute(request)
    except Refusal as refusal:
        if refusal.remedy or any(pair.is_open for pair in encoded):
            raise
        state.unavailable = refusal.sentence
    else:
        state.attribution = compact(kept.record.numbers)
        state.detail_id = kept.id
        encoded = kept.record.pairs
    state.shown = asking.with_answers(request.model_copy(update={"model": model.id}), encoded)
    state.maker = results.made_by(state, model.id, request)


def run(state: CausesState) -> Task[None]:
    model = yield from services.catalogue.choose(state.bar.model)
    asked = state.model_copy(deep=True)
    ask(asked, model)
    yield from attribute(asked)
    state.become(asked)


def restore(state: CausesState) -> Task[None]:
    """Numbers that are there stay. What a click on a head needs is made again only where that costs nothing."""
    if state.shown is None or state.drawn_circuit():
        return
    if not (state.attribution or state.unavailable):
        yield from attribute(state)
    elif state.attribution and state.detail() is None:
        has_its_adapters = results.made_by(state, state.shown.model or "", state.shown) == state.maker
        if has_its_adapters and not services.catalogue.entry(state.shown.model).on_zerogpu:
            yield from look_closer(state)


def look_closer(state: CausesState) -> Task[None]:
    state.detail_id = (yield from explaining.attribute(parse(AttributeRequest, shown_question(state)))).id


def sweep(state: CausesState) -> Task[None]:
    def show(found: Sweep) -> bool:
        state.swept = compact(found)
        state.checked = None
        return True

    with asking.in_form_words():
        request = parse(PatchRequest, shown_question(state) | state.patching.as_request())
        show((yield from with_partials(explaining.sweep(request), show)).record)


def _patch_together(state: CausesState, cells: list[Cell], kind: Kind, **fields: object) -> Task[Circuit]:
    with asking.in_form_words():
        listed = [cell.model_dump() for cell in cells]
        request = parse(CircuitRequest, shown_question(state) | {"cells": listed, "kind": kind} | fields)
        return compact((yield from explaining.apply_circuit(request)).record)


def check_cell(state: CausesState) -> Task[None]:
    if state.swept and (cell := state.swept_cell()):
        found = yield from _patch_together(state, [cell], state.swept.kind, max_new_tokens=0)
        found.before.heads = found.after.heads = None
        state.checked = found


def apply_circuit(state: CausesState) -> Task[None]:
    if not state.circuit:
        raise Refusal("No part is chosen yet. Click a head or a cell above, and add it.")
    state.tested = yield from _patch_together(state, state.circuit, state.circuit_kind)


def open_attention(state: CausesState, args: _Looking) -> Goto:
    """On the record that attribution has already made, where that is still here."""
    question = parse(AttributeRequest, shown_question(state))
    model = services.catalogue.model(question.model)
    detail = state.detail()
    encoded = pairs.encode_pairs(model, question)[0]
    ids = list(encoded.clean)
    shown = AnalyzeRequest(model=model.id, adapters=question.adapters, token_ids=ids, ablate=question.ablate)
    # An ablated run is shown beside the unablated one, which attribution has not made.
    run_id = services.store.put(detail.run, detail.run.key) if detail and not question.ablate else None
    first = question.pairs[0]
    form = question.model_dump(include={"mode", "thinking", "bos"})
    form["text"] = first.clean or model.vocabulary.decode(tuple(ids))
    note = "From Causes."
    if len(question.pairs) > 1:
        note += f" This is the first prompt of the first of its {len(question.pairs)} pairs."
    elif first.corrupt:
        note += " This is the first of its two prompts."
    if state.circuit:
        note += " The parts that you patched there are not patched here."
    arrival = inputs.arrival_in_attention(shown, form, note)
    place = {"layer": args.layer, "head": max(args.head, 0), "followed": encoded.right[0], "run_id": run_id}
    return Goto("attention", arrival | place | {"query": args.query}, None if run_id else "restore")


def carry_over(state: CausesState, action: str, args: Json) -> Task[Json]:
    if action in ("patch_edges", "keep_edges"):
        raise Refusal(f"These edges belong to {state.maker}. Press Find the circuit to find those of this model.")
    yield from run(state)
    return args
