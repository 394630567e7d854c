"""What each head does to the prediction at the selected token, and the way on to Causes."""

import hashlib
from collections.abc import Iterator

from runtime.attention import lens
from runtime.base.errors import Refusal
from runtime.base.schema import Json, parse
from runtime.base.tasks import Task
from runtime.causes.pairs import labels
from runtime.causes.requests import PatchRequest
from runtime.causes.sweeps import sweep
from runtime.services import services
from ui.framework import blocks, prices
from ui.framework.block_types import Button
from ui.framework.blocks import Child, caption
from ui.framework.portable import compact
from ui.framework.tab import Goto
from ui.tabs.attention.map_figures import Focus
from ui.tabs.attention.state import AttentionState, HeadEffects, focus_of
from ui.tabs.causes.asking import about_a_token
from ui.tabs.model_grid import model_grid, ranked


def _policy(state: AttentionState, focus: Focus) -> Json:
    uses = state.shown.adapters if state.shown else []
    return {"model": focus.run.model, "adapters": [use.model_dump() for use in uses]}


def _pair(state: AttentionState, focus: Focus) -> Json:
    """The followed token, or else the likeliest, against the best of the others."""
    if focus.run.encoded.pictures:
        raise Refusal("Causes are found for text alone, and this prompt has a picture.")
    top = [candidate.token.id for candidate in lens.candidates(focus.run, focus.query, count=2)]
    is_followed = state.followed is not None and state.followed < len(focus.run.last_logits)
    right = state.followed if is_followed else top[0]
    wrong = top[1] if right == top[0] else top[0]
    return {"token_ids": list(focus.run.encoded.ids[: focus.query + 1]), "right_id": right, "wrong_id": wrong}


def _basis(state: AttentionState, focus: Focus) -> str:
    scales = [float(use["scale"]) for use in _policy(state, focus)["adapters"]]
    names = state.adapter_names(state.shown.adapters if state.shown else [])
    return hashlib.sha256(repr((focus.run.model, names, scales, _pair(state, focus))).encode()).hexdigest()[:8]


def measure_effects(state: AttentionState) -> Task[None]:
    focus = focus_of(state)
    fields = _policy(state, focus) | {"pairs": [_pair(state, focus)], "kind": "zero", "method": "auto"}
    found = (yield from sweep(parse(PatchRequest, fields))).record
    state.effects = compact(HeadEffects(grid=found.effect, method=found.method, basis=_basis(state, focus)))


def why_this_token(state: AttentionState) -> Goto:
    focus = focus_of(state)
    pair, model = _pair(state, focus), services.catalogue.model(focus.run.model)
    adapters = state.choices(state.shown.adapters if state.shown else [])
    return Goto("causes", about_a_token(model, pair["token_ids"], pair["right_id"], adapters), "restore")


def effect_grid(state: AttentionState, focus: Focus) -> Iterator[Child]:
    pair, effects = _pair(state, focus), state.effects
    right, wrong = labels(services.catalogue.model(focus.run.model), [pair["right_id"], pair["wrong_id"]])
    about = f"How zeroing each head alone changes the lead of “{right}” over “{wrong}”, in logits."
    if effects is None or effects.basis != _basis(state, focus) or not any(effects.grid):
        yield blocks.row(caption(about), Button("Measure it", "measure_effects"), prices.slot("measure_effects"))
        return
    yield model_grid("All heads", effects.grid, None, (focus.layer.index, focus.head), focus.run.ablated)
    value, layer, head = ranked(effects.grid)[-1]
    about += f" The lowest is head {layer}.{head}, with {value:+z.2f}."
    about += " It is an estimate by gradient." if effects.method == "gradient" else ""
    yield caption(about + (" Your own ablations are not part of it." if focus.run.ablated else ""))
