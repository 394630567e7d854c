"""What a visitor can do in the Causes tab."""

from collections.abc import Mapping
from typing import Any

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.causes import pairs, patching
from tokenglass.runtime.causes.records import Circuit, Sweep
from tokenglass.runtime.causes.requests import (
    AttributeRequest,
    Cell,
    CircuitRequest,
    Kind,
    PatchRequest,
)
from tokenglass.runtime.requests import AnalyzeRequest
from tokenglass.service import explaining
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.tab import Goto
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.causes import asking
from tokenglass.ui.tabs.causes.state import CausesState, Part


def _shown(state: CausesState) -> Json:
    if state.shown is None:
        raise Refusal("There is no question yet. Type a prompt, and press Ask.")
    return state.shown.model_dump(exclude={"propose"})


def _attribute(state: CausesState, request: AttributeRequest) -> Task[None]:
    """A model whose answer cannot be split may still be patched, so that is no failure."""
    model = yield from services.catalogue.choose(request.model)
    with asking.in_form_words():
        encoded = pairs.encode_pairs(model, request, propose=True)
    try:
        kept = yield from explaining.attribute(request)
    except Refusal as refusal:
        if refusal.remedy or any(pair.is_open for pair in encoded):
            raise
        state.attribution = None
        state.detail_id = None
        state.unavailable = refusal.sentence
    else:
        state.attribution = compact(kept.record.numbers)
        state.detail_id = kept.id
        state.unavailable = ""
        encoded = kept.record.pairs
    state.shown = asking.with_answers(request.model_copy(update={"model": model.id}), encoded)
    state.maker = results.made_by(state, model.id, request)


def run(state: CausesState) -> Task[None]:
    model = yield from services.catalogue.choose(state.bar.model)
    before = state.shown
    form = state.form
    note = ""
    if asking.has_leftover_pairs(form):
        note = f"The example's {len(asking.more_lines(form))} other pairs were cleared, as the prompt is new."
        form = form.model_copy(update={"more": ""})
    with asking.in_form_words():
        request = asking.question(model, form, state.bar)
    yield from _attribute(state, request)
    state.form = form
    state.origin = state.inputs()
    state.swept = None
    state.checked = None
    state.tested = None
    state.part = state.spot = None
    state.circuit = [cell for cell in state.circuit if cell.site == "head" and before and before.model == model.id]
    if not all(pair.corrupt for pair in request.pairs):
        state.patching.kind = "zero" if patching.uses_corrupt(state.patching.kind) else state.patching.kind
        state.circuit_kind = "zero" if patching.uses_corrupt(state.circuit_kind) else state.circuit_kind
    state.say(note)


def restore(state: CausesState) -> Task[None]:
    """Numbers that are there stay. What a click on a head needs is made again only where that costs nothing."""
    if state.shown and not (state.attribution or state.unavailable):
        yield from _attribute(state, state.shown)
    elif state.shown and state.attribution and state.detail() is None:
        has_its_adapters = results.made_by(state, state.shown.model or "", state.shown) == state.maker
        if has_its_adapters and not services.catalogue.entry(state.shown.model).on_zerogpu:
            yield from look_closer(state)


def look_closer(state: CausesState) -> Task[None]:
    state.detail_id = (yield from explaining.attribute(parse(AttributeRequest, _shown(state)))).id


def sweep(state: CausesState) -> Task[None]:
    def show(found: Sweep) -> bool:
        state.swept = compact(found)
        state.checked = None
        return True

    with asking.in_form_words():
        request = parse(PatchRequest, _shown(state) | state.patching.model_dump())
        show((yield from with_partials(explaining.sweep(request), show)).record)


def _patch_together(state: CausesState, cells: list[Cell], kind: Kind, **fields: object) -> Task[Circuit]:
    with asking.in_form_words():
        listed = [cell.model_dump() for cell in cells]
        request = parse(CircuitRequest, _shown(state) | {"cells": listed, "kind": kind} | fields)
        return compact((yield from explaining.apply_circuit(request)).record)


def check_cell(state: CausesState) -> Task[None]:
    if state.swept and (cell := state.swept_cell()):
        found = yield from _patch_together(state, [cell], state.swept.kind, max_new_tokens=0)
        found.before.heads = found.after.heads = None
        state.checked = found


def apply_circuit(state: CausesState) -> Task[None]:
    if not state.circuit:
        raise Refusal("The circuit is empty. Click a head or a cell above, and add it.")
    state.tested = yield from _patch_together(state, state.circuit, state.circuit_kind)


def open_attention(state: CausesState, args: Part) -> Goto:
    """On the record that attribution has already made, where that is still here."""
    question = parse(AttributeRequest, _shown(state))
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
        note += " Its circuit is not patched here."
    arrival = inputs.arrival_in_attention(shown, form, note)
    place = {"layer": args.layer, "head": max(args.head, 0), "followed": encoded.right[0], "run_id": run_id}
    return Goto("attention", arrival | place, None if run_id else "restore")


def carry_over(state: CausesState, action: str, args: Json) -> Task[Json]:
    yield from run(state)
    return args


def from_link(state: CausesState, parameters: Mapping[str, Any]) -> None:
    if parameters.keys() & {"text", "mode", "model"}:
        form = state.form
        bar = state.bar
        state.become(CausesState(bar=bar, steer=state.steer, form=form if "text" not in parameters else type(form)()))
        inputs.take_linked_prompt(state.form, parameters, "clean")
        state.form.right = parameters.get("answer", state.form.right)[:200]
        state.origin = state.inputs()
        state.shown = asking.question(services.catalogue.model(bar.model), state.form, bar)
