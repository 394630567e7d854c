"""A visitor's own runs and logs, on their way into a link or a file and out again."""

import hashlib
import json
from collections.abc import Mapping

from tokenglass.rl.logs.outline import outline
from tokenglass.rl.logs.packing import PackedLog, pack, unpack
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.state import State
from tokenglass.ui.viewer.state import OVERLAYS, LogState

_SHOWN = "shown"
_OVERLAYS = {field.removesuffix("_id"): field for field in OVERLAYS}


def own_logs(state: State) -> dict[str, Log]:
    """By the place in which the state shows each."""
    if not isinstance(state, LogState):
        return {}
    ids = {_SHOWN: state.log_id} | {place: getattr(state.view, field) for place, field in _OVERLAYS.items()}
    private = {place: name for place, name in ids.items() if name and not name.startswith(PUBLIC_MARK)}
    logs = {place: state.named(name) for place, name in private.items() if services.store.find(name, Log)}
    return {place: log for place, log in logs.items() if _is_drawn(log)}


def _is_drawn(log: Log) -> bool:
    return log.has_rollouts or any(len(metric.steps) for metric in log.metrics.values())


def outlines(state: State, points: int, *, all_curves: bool) -> Json:
    def small(place: str, log: Log) -> Log:
        weights = state.view.weights_for(log) if isinstance(state, LogState) and place == _SHOWN else None
        return outline(log, weights, points, all_curves=all_curves)

    return {place: pack(small(place, log), with_texts=True).model_dump() for place, log in own_logs(state).items()}


def packed(logs: Mapping[str, Log], *, with_texts: bool) -> Json:
    """An overlay shows only its curves."""
    return {place: pack(log, with_texts=with_texts and place == _SHOWN).model_dump() for place, log in logs.items()}


def show(state: State, carried: Json) -> None:
    """Under an id that its content gives, so that all readers share one copy, and a reload finds it after a restart."""
    if not isinstance(state, LogState):
        return
    view = state.view
    for place in [place for place in (*_OVERLAYS, _SHOWN) if place in carried]:
        key = hashlib.sha256(json.dumps(carried[place]).encode()).hexdigest()[:32]
        log = services.store.find(key, Log) or unpack(parse(PackedLog, carried[place], strict=False))
        shown = state.log_id
        state.show(services.store.put(log, key), log.name)
        if place != _SHOWN:
            state.log_id = shown
            setattr(view, _OVERLAYS[place], key)
    state.view = view
