"""Puts a tab on the page: one component that draws blocks, and what the browser may ask of it.

`draw` and `download` are plain calls that never reach a model. `act` goes through Gradio's queue and streams frames.
"""

import base64
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from functools import wraps
from typing import Any

import gradio as gr
from pydantic import Field

from runtime.errors import Refusal, explain
from runtime.requests import Name
from runtime.schema import Json, Schema, parse, printable
from runtime.tasks import Pace, Task, as_task
from runtime.views import blocks
from runtime.views.blocks import Block
from ui.assets import read_asset
from ui.remedies import remedies
from ui.tab import Form, Outcome, State, Tab
from ui.visits import as_visitor

_stops: dict[str, threading.Event] = {}


class _Event(Schema):
    state: Form
    action: Name = "draw"
    args: Form = Field(default_factory=dict)
    ticket: Name = "none"  # the browser's name for this action, by which it can stop it


def answering(function: Callable[[Any], Json]) -> Callable[[Any], Json]:
    """For a function that the browser calls directly. Gradio would swallow its exception."""

    @wraps(function)
    def answer(payload: Any) -> Json:
        try:
            return function(payload)
        except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
            return {"notice": notice(explain(error).message)}

    return answer


def notice(message: str, *buttons: Block) -> list[Block]:
    return [blocks.box("notice", blocks.text(printable(message), "alert"), *buttons)]


def view(tab: Tab[Any], state: State) -> list[Block]:
    return [block for block in tab.draw(state) if block]


def mount(tab: Tab[Any], *extra_functions: Callable[[Any], Json]) -> gr.HTML:
    def draw(payload: Any) -> Json:
        return {"view": view(tab, parse(tab.state, parse(_Event, payload).state))}

    def download(payload: Any) -> Json:
        event = parse(_Event, payload)
        file = _named(tab.downloads, event.action)(parse(tab.state, event.state))
        return {"name": file.name, "base64": base64.b64encode(file.content).decode()}

    def stop(payload: Any) -> Json:
        if flag := _stops.get(parse(_Event, payload).ticket):
            flag.set()
        return {}

    def running(payload: Any) -> Json:
        return {"running": parse(_Event, payload).ticket in _stops}

    def act(event: gr.EventData) -> Iterator[str]:
        # As one string: Gradio streams differences, and gets those of nested lists wrong when they shrink.
        yield from map(json.dumps, frames(tab, event._data))

    panel = gr.HTML(
        "{}",
        html_template=f'<div class="tg" data-tab="{tab.name}"></div>',
        js_on_load=read_asset("mount.js"),
        apply_default_css=False,
        server_functions=[answering(function) for function in (draw, download, stop, running, *extra_functions)],
    )
    panel.act(
        act,
        None,
        panel,
        show_progress="hidden",
        trigger_mode="multiple",
        concurrency_limit=None,
        api_visibility="private",
    )
    return panel


def frames(tab: Tab[Any], payload: Any) -> Iterator[Json]:
    """Run an action. Each frame has its progress and, where the state has changed, that and the new view."""
    ticket = payload.get("ticket") if isinstance(payload, dict) else None
    try:
        yield from (frame | {"ticket": ticket} for frame in _frames(tab, parse(_Event, payload)))
    except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
        yield {"ticket": ticket, "done": True, "notice": notice(explain(error).message)}


def _frames(tab: Tab[Any], event: _Event) -> Iterator[Json]:
    state = parse(tab.state, event.state)
    opening = event.action == "open"  # a first view or a link: `restore`, but free of charge
    action = _named(tab.actions, "restore" if opening else event.action)
    sent, patch, pace = state.model_dump(), {}, Pace(0.1)
    frame: Json = {}

    def refresh(always: bool) -> None:
        # Gradio may drop frames, so each holds all changes so far; it sends only their differences anyway.
        nonlocal sent
        now = state.model_dump()
        if always or now != sent:
            patch.update({name: value for name, value in now.items() if value != sent[name]})
            frame.update(patch=dict(patch), view=view(tab, state))
            sent = now

    def work() -> Task[Outcome]:
        return (yield from as_task(action(state, event.args)))

    stopped = _stops[event.ticket] = threading.Event()
    ending: Json = {"done": True}
    try:
        with closing(as_visitor(work(), may_spend=not opening)) as task:
            while not stopped.is_set():
                progress = next(task)
                if pace.due():
                    refresh(always=progress.partial is not None)
                    yield frame | {"progress": {"message": progress.message, "fraction": progress.fraction}}
    except StopIteration as end:
        ending["goto"] = asdict(end.value) if end.value else None
    except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
        refusal = explain(error)
        ending["notice"] = notice(refusal.message, *remedies(tab, refusal.remedy, event.action, event.args))
    finally:
        _stops.pop(event.ticket, None)
    refresh(always=True)
    yield frame | ending


def _named(options: Any, name: str) -> Any:
    if name not in options:
        raise Refusal("action: the page asked for something unknown. Reload it.")
    return options[name]
