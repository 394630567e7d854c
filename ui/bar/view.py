"""Draws the top bar."""

import os
from collections.abc import Iterator

from tokenglass.runtime.base.config import on_space
from tokenglass.runtime.models.catalogue import Entry
from tokenglass.service import gpu
from tokenglass.service.services import services
from tokenglass.ui.bar import guide, shelf
from tokenglass.ui.bar.state import BarState
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button, Link, Slot, Text, Upload
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.tabs.results import guarded


def _describe(entry: Entry) -> str:
    remark = ""
    if entry.state == "unavailable":
        remark = "unavailable"
    elif entry.on_zerogpu and entry.model and not entry.spec.packed:
        remark = f"loading it adds {gpu.quota_seconds(gpu.loading_seconds(entry.model))} GPU seconds to each call"
    elif not entry.on_zerogpu and any(other.on_zerogpu for other in services.catalogue.offered()):
        remark = "no quota"
    return blocks.short_name(entry.spec.id) + (f" ({remark})" if remark else "")


def _toggle(state: BarState, label: str, name: str, other: str) -> Button:
    is_open = bool(state.open.get(name))
    return Button(label, assign={f"open.{name}": not is_open, f"open.{other}": False}, style="quiet", pressed=is_open)


def draw(state: BarState) -> Iterator[Child]:
    bar = state.bar
    space = os.getenv("SPACE_ID")
    models = {entry.spec.id: _describe(entry) for entry in services.catalogue.offered()}
    if bar.model:
        models.setdefault(bar.model, bar.model)
    default = services.catalogue.default().spec.id
    yield blocks.box(
        "bar",
        controls.select(
            state, "bar.model", models, bare=True, fallback=default, on_change="run", assign={"bar.adapters": []}
        ),
        _toggle(state, "Models and adapters", "models", "shelf"),
        _toggle(state, f"Shelf ({len(shelf.on_shelf(state))})", "shelf", "models"),
        *_in_use(state),
        blocks.box(
            "examples",
            Button("Token edges", command="edges", style="tool", hint="Show where each token begins and ends"),
            Button("Undo", command="undo", style="tool", hint="The last change in this tab (Ctrl+Z)"),
            Button("Redo", command="redo", style="tool", hint="Ctrl+Shift+Z"),
            Button("Share", command="share", args={"way": "link"}),
            Button("Embed", command="share", args={"way": "embed"}),
            Link("Duplicate", f"https://huggingface.co/spaces/{space}?duplicate=true") if space else None,
        ),
    )
    yield from shelf.expired_in_use(state)
    if state.open.get("models"):
        yield blocks.columns(
            blocks.card("Models", *guarded(lambda: _models(state)), Slot("keeping")),
            blocks.card("Shelf", *shelf.draw(state)),
        )
    elif state.open.get("shelf"):
        yield blocks.card("Shelf", *shelf.draw(state))
    if state.open.get("guide"):
        yield blocks.box("card", *guide.draw(state))


def _in_use(state: BarState) -> Iterator[Block]:
    for choice, name in zip(state.bar.adapters, state.adapter_names(state.bar.adapters), strict=True):
        entry = state.shelved(choice.id)
        yield Text(f"{name}, step {entry.steps}" if entry and entry.steps else name, "badge")
    if state.bar.adapters:
        yield Button("Reset", assign={"bar.adapters": []}, style="quiet", hint="Back to the base model")


def _models(state: BarState) -> Iterator[Child]:
    rows = [(entry.spec.id, entry.state, entry.reason or "") for entry in services.catalogue.offered()]
    yield blocks.table("Models", ["Model", "State", ""], rows)
    if services.config.open_models:
        yield shelf.hub_name(state, "typed_model", "Load", "open_model")
    is_loaded = services.catalogue.entry(state.bar.model).network is not None
    yield blocks.row(
        Upload("Open a saved view", "open_view", ".json", services.limits.view_file_mb),
        None if on_space() else Button("Unload this model", "unload", disabled=not is_loaded),
    )
