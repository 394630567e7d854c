"""What each head does to the prediction at the selected token, and the way on to Causes."""

import hashlib
from collections.abc import Iterator

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.causes.pairs import labels
from tokenglass.runtime.causes.requests import PatchRequest
from tokenglass.service import lens
from tokenglass.service.explaining import sweep
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, prices
from tokenglass.ui.framework.block_types import About, Button
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.tab import Goto
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.attention.map_figures import Focus
from tokenglass.ui.tabs.attention.state import AttentionState, HeadEffects, focus_of, followed_token
from tokenglass.ui.tabs.causes.asking import about_a_token
from tokenglass.ui.tabs.model_grid import model_grid, ranked


def _policy(state: AttentionState, focus: Focus) -> Json:
    uses = state.shown.adapters if state.shown else []
    return {"model": focus.run.model, "adapters": [use.model_dump() for use in uses]}


def _pair(state: AttentionState, focus: Focus) -> Json:
    """The followed token against the best of the others."""
    if focus.run.encoded.pictures:
        raise Refusal("Causes are found for text alone, and this prompt has a picture.")
    top = [candidate.token.id for candidate in lens.candidates(focus.run, focus.query, count=2)]
    right = followed_token(state, focus)
    wrong = top[1] if right == top[0] else top[0]
    return {"token_ids": list(focus.run.encoded.ids[: focus.query + 1]), "right_id": right, "wrong_id": wrong}


def _basis(state: AttentionState, focus: Focus) -> str:
    scales = [float(use["scale"]) for use in _policy(state, focus)["adapters"]]
    names = state.adapter_names(state.shown.adapters if state.shown else [])
    question = (focus.run.model, names, scales, _pair(state, focus), *focus.run.ablated)
    return hashlib.sha256(repr(question).encode()).hexdigest()[:8]


def measure_effects(state: AttentionState) -> Task[None]:
    focus = focus_of(state)
    fields = _policy(state, focus) | {"pairs": [_pair(state, focus)], "kind": "zero", "method": "auto"}
    fields["ablate"] = [list(head) for head in focus.run.ablated]
    found = (yield from sweep(parse(PatchRequest, fields))).record
    basis = _basis(state, focus)
    state.effects = compact(HeadEffects(grid=found.effect, method=found.method, basis=basis, error=found.error))


def why_this_token(state: AttentionState) -> Goto:
    focus = focus_of(state)
    pair = _pair(state, focus)
    model = services.catalogue.model(focus.run.model)
    adapters = state.choices(state.shown.adapters if state.shown else [])
    arrival = about_a_token(
        model, pair["token_ids"], pair["right_id"], adapters, wrong_id=pair["wrong_id"], ablated=focus.run.ablated
    )
    return Goto("causes", arrival, "restore")


def effect_grid(state: AttentionState, focus: Focus) -> Iterator[Child]:
    pair = _pair(state, focus)
    effects = state.effects
    right, wrong = labels(services.catalogue.model(focus.run.model), [pair["right_id"], pair["wrong_id"]])
    after = blocks.quoted(focus.run.tokens[focus.query])
    method = (
        f"Each head in turn is set to zero, to see how that changes the lead of “{right}” over “{wrong}” after "
        f"{after}, in logits."
    )
    if focus.run.ablated:
        method += " What you have ablated stays zero throughout."
    if effects is None or effects.basis != _basis(state, focus) or not any(effects.grid):
        yield blocks.row(caption(method), Button("Measure it", "measure_effects"), prices.slot("measure_effects"))
        return
    said = method + finding(effects)
    scale = "Without an orange head the lead shrinks, and without a blue one it grows. Only the largest are printed."
    about = About("effects", f"Which heads favour “{right}” over “{wrong}”", said, scale)
    yield model_grid("All heads", effects.grid, None, (focus.layer.index, focus.head), focus.run.ablated, about=about)
    yield caption(f"{said} {scale}")


def finding(effects: HeadEffects) -> str:
    ranking = [(value, f"head {layer}.{head}") for value, layer, head in reversed(ranked(effects.grid))]
    least = certainty.least(effects.error)
    lowest, name = ranking[0]
    if lowest <= -least:
        sentence = f" The lowest is {name}, with {lowest:+.2f}.{certainty.tie(ranking, effects.error)}"
    elif ranking[-1][0] >= least:
        sentence = f" No head lowers it by as much as {least:.2g}."
    else:
        sentence = f" No head changes it by as much as {least:.2g}, so the effect is too small to locate."
    if effects.method == "gradient":
        sentence += " These are estimates by gradient."
    return sentence + certainty.rounding(effects.error)
