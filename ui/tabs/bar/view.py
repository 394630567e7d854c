"""Draws the top bar."""

import os
from collections.abc import Iterator

from runtime.catalogue import Entry, catalogue
from runtime.config import limits, on_space, settings
from runtime.views import blocks
from runtime.views.blocks import Child, button
from ui.tab import guarded
from ui.tabs import common
from ui.tabs.bar.state import BarState


def _describe(entry: Entry) -> str:
    free = "no quota" if not entry.on_zerogpu and any(own.on_zerogpu for own in catalogue().offered()) else ""
    remark = "unavailable" if entry.state == "unavailable" else free
    return blocks.short_name(entry.spec.id) + (f" ({remark})" if remark else "")


def draw(state: BarState) -> Iterator[Child]:
    bar, space = state.bar, os.getenv("SPACE_ID")
    models = {entry.spec.id: _describe(entry) for entry in catalogue().offered()}
    if bar.model:
        models.setdefault(bar.model, bar.model)
    is_open = bool(state.open.get("models"))
    yield blocks.box(
        "bar",
        blocks.text("Tokenglass", "brand"),
        blocks.select(
            "bar.model",
            "Model",
            models,
            bare=True,
            fallback=catalogue().default().spec.id,
            on_change="run",
            assign={"bar.adapters": []},
        ),
        *(blocks.text(own.label + (f" × {own.scale:g}" if own.scale != 1 else ""), "badge") for own in bar.adapters),
        button("Reset", assign={"bar.adapters": []}, style="quiet", hint="Back to the base model")
        if bar.adapters
        else None,
        button("Models and adapters", assign={"open.models": not is_open}, style="quiet", pressed=is_open),
        blocks.box(
            "examples",
            blocks.command("Share", "share", embed=False),
            blocks.command("Embed", "share", embed=True),
            blocks.link("Duplicate", f"https://huggingface.co/spaces/{space}?duplicate=true") if space else None,
        ),
    )
    if is_open:
        yield blocks.columns(
            blocks.card("Models", *guarded(lambda: _models(state))), blocks.card("Adapters", *_adapters(state))
        )


def _hub_id(field: str, label: str, verb: str, action: str) -> Child:
    name = blocks.control("text", field, label, bare=True, placeholder="owner/name on the Hub", submit=action)
    return blocks.box("compose", name, button(verb, action))


def _models(state: BarState) -> Iterator[Child]:
    rows = [(entry.spec.id, entry.state, entry.reason or "") for entry in catalogue().offered()]
    yield blocks.table("Models", ["Model", "State", ""], rows)
    if settings().open_models:
        yield _hub_id("typed_model", "A model on the Hub", "Load", "open_model")
    yield blocks.row(
        button("Unload this model", "unload")
        if not on_space() and catalogue().entry(state.bar.model).network
        else None,
        blocks.upload("Open a saved view", "open_view", ".json", limits().view_file_mb),
    )


def _adapters(state: BarState) -> Iterator[Child]:
    chosen = state.bar.adapters
    for index, own in enumerate(chosen):
        rest = [other.model_dump() for other in chosen if other is not own]
        yield blocks.row(
            blocks.slider(f"bar.adapters.{index}.scale", own.label, -2, 2, 0.05),
            button("Remove", assign={"bar.adapters": rest}, style="quiet"),
        )
    model = common.known_model(state.bar)
    yield blocks.row(
        blocks.upload("Upload a LoRA", "upload_adapter", ".safetensors,.json,.zip", limits().adapter_mb),
        blocks.number("alpha", "Alpha", step="any", hint="Leave it empty to use the config's"),
        *(
            button(name, "add_adapter", args={"adapter": name}, style="chip")
            for name in (model.spec.adapters if model else ())
        ),
        blocks.command("Download as PEFT", "download", file="adapter") if chosen else None,
    )
    yield blocks.caption("Choose the safetensors file together with its adapter_config.json, or type its alpha first.")
    if settings().open_models:
        yield _hub_id("typed_adapter", "An adapter on the Hub", "Add", "add_adapter")
