"""What the page asks when it opens, and when a visitor shares it."""

import base64
import html
import logging
from typing import Annotated, Any

from pydantic import Field

from runtime.catalogue import catalogue
from runtime.config import settings
from runtime.errors import Refusal
from runtime.schema import Json, Schema, parse
from runtime.tasks import Task, as_task, finish
from runtime.views import blocks
from ui import links, portable, saved_views
from ui.panel import notice
from ui.registry import TABS, TabName
from ui.tab import Bar, Form, State, Tab
from ui.tabs.bar.state import BarState

_log = logging.getLogger("tokenglass")


class _Kept(Schema):
    tab: TabName
    states: dict[str, Form]


class _Opening(Schema):
    query: str
    kept: _Kept | None = None  # what the page held before it was reloaded


class _Sharing(Schema):
    tab: TabName
    state: Form
    address: Annotated[str, Field(pattern=r"^https?://[^?#\s]+$", max_length=500)]
    embed: bool = False


def _first_view(tab: Tab[Any]) -> State:
    entry = catalogue().quota_free()
    if entry is None or tab.example is None or not settings().examples:
        return tab.state()
    try:
        return tab.example(entry.spec.id)
    except Refusal as refusal:
        return tab.state(note=refusal.message)


def warm_up() -> None:
    """Load the default model and compute every tab's opening example, so that visitors find them in the cache."""
    steps: list[Task[Any]] = [catalogue().open(None)]
    steps += (as_task(tab.actions["restore"](_first_view(tab), {})) for tab in TABS.values())
    for step in steps:
        try:
            finish(step)
        except Refusal as refusal:
            _log.warning("%s", refusal)
    for entry in catalogue().offered():  # so that one that cannot be loaded is listed as such before it is tried
        try:
            catalogue().model(entry.spec.id)
        except Refusal as refusal:
            _log.warning("%s", refusal)


def boot(payload: Any) -> Json:
    """Every tab's first state: its example, what the link says, or what it was before a reload."""
    opening = parse(_Opening, payload)
    link = links.read(opening.query)
    states = {name: _first_view(tab) for name, tab in TABS.items()}
    tab = TABS[link.tab]
    state = states[link.tab] = link.state or states[link.tab]
    if "model" in link.parameters:
        state.bar = Bar(model=link.parameters["model"])
    if tab.from_link:
        tab.from_link(state, link.parameters)
    if kept := opening.kept:
        states = {name: portable.valid_part(own, kept.states.get(name, {}))[0] for name, own in TABS.items()}
        link.tab, state = kept.tab, states[kept.tab]
    states["bar"] = BarState()
    return {
        "tab": link.tab,
        "embed": link.parameters.get("embed", False),
        "bar": state.bar.model_dump(),
        "states": {name: own.model_dump(exclude={"bar"}) for name, own in states.items()},
        "notice": notice(" ".join(link.problems)) if link.problems else [],
    }


def share(payload: Any) -> Json:
    request = parse(_Sharing, payload)
    state = parse(TABS[request.tab].state, request.state)
    state.bar.model = state.bar.model or catalogue().default().spec.id
    query, missing = links.write(request.tab, state)
    url = f"{request.address}?{query}"
    snippet = (
        f'<iframe src="{html.escape(url)}&amp;embed=1" title="Tokenglass" width="100%" height="640" '
        'style="border:0" loading="lazy" allow="clipboard-write"></iframe>'
    )
    shared = snippet if request.embed else url
    warning = (
        f"A link cannot carry {' or '.join(missing)}. Save the view as a file, and open it under Models and adapters."
    )
    card = blocks.card(
        "Embed this view" if request.embed else "Share this view",
        blocks.text(shared, "code shared"),
        blocks.text(warning, "warning") if missing else None,
        blocks.row(
            blocks.command("Copy", "copy", text=shared),
            blocks.command("Save as a file", "save"),
            blocks.command("Offline HTML page", "offline"),
            blocks.command("Close", "dismiss"),
        ),
    )
    return {"notice": [card]}


def save(payload: Any) -> Json:
    request = parse(_Sharing, payload)
    content = saved_views.write(request.tab, parse(TABS[request.tab].state, request.state))
    return {"name": f"tokenglass-{request.tab}.json", "base64": base64.b64encode(content).decode()}
