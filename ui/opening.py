"""What the page asks when it opens: every tab's first state."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import Field

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.base.tasks import finish
from tokenglass.service import replaying
from tokenglass.service.gpu import Quote
from tokenglass.service.services import services
from tokenglass.ui import bar
from tokenglass.ui.framework import events, framing
from tokenglass.ui.framework.excerpts import Excerpt
from tokenglass.ui.framework.messages import notice
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.framework.state import Bar, State
from tokenglass.ui.framework.tab import Tab
from tokenglass.ui.server.assets import teaching
from tokenglass.ui.server.visits import as_visitor
from tokenglass.ui.sharing import links
from tokenglass.ui.tabs.registry import GROUPS, TABS

_SHARED = {"bar", "shelf"}
_RECORDED = "These results were recorded earlier, from a real run."
_HEAD_START_SECONDS = 3
_log = logging.getLogger("tokenglass")


class _Opening(Schema):
    query: str
    kept: Json | None = None  # what the page held before a reload, or in an earlier visit: `tab` and `states`
    shelf: Json = Field(default_factory=dict)


def _first_view(tab: Tab[Any]) -> State:
    if tab.recorded:
        return tab.recorded()
    entry = services.catalogue.quota_free()
    if entry is None or tab.example is None or not services.config.examples:
        return tab.state()
    try:
        model = services.catalogue.model(entry.spec.id)
        state = tab.example(model.id)
    except Refusal as refusal:
        return tab.state(note=refusal.message)
    if replaying.has_recording(model, tab.name):
        state.note = f"{state.note} {_RECORDED}"
    return state


def prepare() -> None:
    """Before the server listens: opens and draws each recorded example once. No model runs, and none is loaded."""
    for tab in TABS.values():
        if tab.name == "logs" and services.config.logs:
            continue  # it opens on the owner's folder, which may take long to read
        state = _first_view(tab)
        restoring = tab.actions["restore"].run(state, {})
        with _logging_a_refusal(), suppress(Quote):  # what is not recorded is computed when it is first opened
            finish(as_visitor(restoring, visit="local", may_spend=False, is_public=True, only_asks_price=True))
            framing.view_of(tab, state)


def warm_up() -> None:
    """Loads the weights that a first press will need, once whoever waited for the start has had the page."""
    time.sleep(_HEAD_START_SECONDS)
    with _logging_a_refusal():
        finish(as_visitor(services.catalogue.open(None), visit="local"))
    if services.config.examples and (free := services.catalogue.quota_free()):
        with _logging_a_refusal():
            finish(as_visitor(services.catalogue.open(free.spec.id), visit="local"))
    for entry in services.catalogue.offered():  # so that one that cannot be loaded is listed as such before it is tried
        with _logging_a_refusal():
            services.catalogue.model(entry.spec.id)


@contextmanager
def _logging_a_refusal() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        _log.warning("%s", refusal)


def _from_link(link: links.Link) -> dict[str, Json]:
    states = {name: _first_view(tab) for name, tab in TABS.items()}
    if services.config.logs and link.tab == "start" and not link.parameters:
        link.tab = "logs"
    tab = TABS[link.tab]
    state = states[link.tab] = link.state or states[link.tab]
    if (card := link.parameters.get("card", "")) in tab.state.owners.folds:
        state.open[card] = True  # so that the page can scroll to it
    if "model" in link.parameters:
        state.bar = Bar(model=link.parameters["model"])
    if tab.from_link:
        try:
            tab.from_link(state, link.parameters)
        except Refusal as refusal:
            link.problems.append(f"The link's prompt is not run. {refusal}")
    return {name: state.model_dump() for name, state in states.items()}


def _as_it_was(tab: Tab[Any], kept: Any) -> Json:
    """A wrong value that the visitor had typed stays in its box, where the page says what is wrong with it."""
    given = kept if isinstance(kept, dict) else {}
    state, problems = salvage(tab.state, {name: given[name] for name in given.keys() - set(tab.state.owners.passing)})
    data = state.model_dump()
    for problem in events.in_controls(tab, problems):
        *names, last = problem.path.split(".")
        holder: Any = data
        for name in names:
            holder = holder.get(name) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and _fits_its_box(problem.value, holder.get(last)):
            holder[last] = problem.value
    return data


def _from_kept(kept: Json) -> dict[str, Json]:
    """A tab that the browser had no room for opens on its example, with the model that the others have."""
    states = {name: _as_it_was(tab, kept[name]) for name, tab in TABS.items() if name in kept}
    chosen = next((state["bar"] for state in states.values()), Bar().model_dump())
    return {name: states.get(name) or _first_view(tab).model_dump() | {"bar": chosen} for name, tab in TABS.items()}


def _fits_its_box(value: str | float, default: Any) -> bool:
    if isinstance(value, str) or isinstance(default, str):
        return isinstance(value, str) and isinstance(default, str)
    return isinstance(value, int) or math.isfinite(value)


def boot(payload: Any) -> Json:
    """A tab opens on what it was before, or else on what the link says, or else on its example."""
    opening = parse(_Opening, payload)
    link = links.read(opening.query)
    kept = opening.kept or {}
    shown = next((name for name in TABS if name == kept.get("tab")), None)
    if shown and isinstance(kept.get("states"), dict):
        states = _from_kept(kept["states"])
        link.tab = shown
        link.problems = []
    else:
        states = _from_link(link)
    states["bar"] = bar.TAB.state().model_dump()
    shelf = _as_it_was(bar.TAB, {"shelf": opening.shelf})["shelf"]
    return {
        "tab": link.tab,
        "returning": bool(shown),
        "embed": link.parameters.get("embed", False),
        "excerpt": {name: link.parameters[name] for name in Excerpt.model_fields if name in link.parameters},
        "groups": [[name, [[tab.name, tab.title] for tab in tabs]] for name, tabs in GROUPS.items()],
        **teaching(),
        "shared": {"bar": states[link.tab]["bar"], "shelf": states[link.tab]["shelf"] | shelf},
        "states": {name: {key: state[key] for key in state if key not in _SHARED} for name, state in states.items()},
        "rules": {tab.name: events.rules(tab) for tab in (*TABS.values(), bar.TAB)},
        "largestRequest": services.limits.request_mb * MEGABYTE,
        "renewalSeconds": services.limits.store_seconds / 4,
        "notice": notice(" ".join(link.problems)) if link.problems else None,
    }
