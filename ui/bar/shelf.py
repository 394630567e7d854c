"""Draws the shelf: every adapter of this visit."""

from collections.abc import Iterator

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.config import ModelSpec
from tokenglass.service import followed
from tokenglass.service.services import services
from tokenglass.ui.bar.state import BarState
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Box, Button, Text, Upload
from tokenglass.ui.framework.blocks import Child, caption, counted
from tokenglass.ui.framework.expiry import ADAPTER_FILES, adapter_is_there, how_long_it_is_kept, replace_button
from tokenglass.ui.framework.state import Shelved
from tokenglass.ui.tabs.inputs import known_model

_LISTED_STAGES = 8


def on_shelf(state: BarState) -> dict[str, Shelved]:
    return {key: entry for key, entry in state.shelf.items() if not entry.removed}


def hub_name(state: BarState, field: str, verb: str, action: str) -> Block:
    name = controls.text(state, field, bare=True, placeholder="owner/name on the Hub", submit=action)
    return blocks.box("compose", name, Button(verb, action))


def expired_in_use(state: BarState) -> Iterator[Block]:
    """Looks at the whole shelf, which keeps all of it in the store for as long as the page is open."""
    ids = {shelved.id for shelved in on_shelf(state).values()} | {choice.id for choice in state.bar.adapters}
    gone = {adapter_id for adapter_id in ids if not adapter_is_there(adapter_id)}
    for choice in state.bar.adapters:
        if choice.id in gone:
            yield blocks.box(
                "notice",
                Text(f"The adapter “{state.adapter_name(choice.id)}” has expired: the server no longer has it."),
                Button("Go on without it", "drop_expired"),
                replace_button("adapters", choice.id),
            )


def draw(state: BarState) -> Iterator[Child]:
    yield from (_entry(state, key, entry) for key, entry in on_shelf(state).items())
    yield caption(how_long_it_is_kept())
    model = known_model(state.bar)
    offered = model.spec.adapters if model else ()
    yield from _checkpoints(model.spec if model else None)
    yield blocks.row(
        Upload("Upload a LoRA", "upload_adapter", ADAPTER_FILES, services.limits.adapter_mb),
        controls.number(state, "alpha"),
        *(Button(name, "add_adapter", {"adapter": name}, style="chip") for name in offered),
        Button("Download as PEFT", "download", hint="Those in use as one adapter, strengths included")
        if state.bar.adapters
        else None,
    )
    yield caption("Choose the safetensors file together with its adapter_config.json, or type its alpha first.")
    if services.config.open_models:
        yield hub_name(state, "typed_adapter", "Add", "add_adapter")


def _checkpoints(spec: ModelSpec | None) -> Iterator[Child]:
    found = followed.checkpoints()
    usable = [each.name for each in found if spec and followed.is_base(spec, each.base)]
    if usable:
        yield caption("Checkpoints in the followed folder:")
        yield blocks.row(*(Button(name, "add_adapter", {"adapter": name}, style="chip") for name in usable))
    for base in dict.fromkeys(each.base for each in found if each.base and each.name not in usable):
        is_offered = any(followed.is_base(entry.spec, base) for entry in services.catalogue.offered())
        way = "Choose that model to use them." if is_offered else "Start the app with that --model to use them."
        yield caption(f"The followed folder has checkpoints of {blocks.short_name(base)}. {way}")


def _stages(entry: Shelved) -> Child:
    adapter = services.store.find(entry.id, Adapter)
    stages = [stage for stage in adapter.lineage.stages if stage.steps] if adapter else []
    phrases = [f"{counted(stage.steps, 'step')} of {stage.method} on {stage.problems}" for stage in stages]
    return (
        caption(
            f"Trained by {', then '.join(phrases[:_LISTED_STAGES])}{', and more' * (len(phrases) > _LISTED_STAGES)}."
        )
        if phrases
        else None
    )


def _entry(state: BarState, key: str, entry: Shelved) -> Block:
    in_use = state.bar.adapters if entry.model == (state.bar.model or services.catalogue.default().spec.id) else []
    place = next((at for at, choice in enumerate(in_use) if choice.id == entry.id), None)
    others = [choice.model_dump() for choice in in_use if choice.id != entry.id]
    choice = {"id": entry.id, "scale": 1, "label": state.adapter_name(entry.id)}
    is_there = adapter_is_there(entry.id)
    can_stack = is_there and place is None and 0 < len(others) < services.limits.adapters
    alone = {"bar": {"model": entry.model, "adapters": [choice]}}
    without = {} if place is None else {"bar.adapters": others}
    facts = [
        blocks.short_name(entry.model),
        entry.detail,
        f"step {entry.steps}" if entry.steps else "",
        "" if is_there else "expired",
    ]
    children = [
        controls.text(state, f"shelf.{key}.label", bare=True, hint="Type to rename it"),
        Button("Use", assign=without or alone, style="chip", pressed=place is not None, disabled=not is_there),
        Button("Stack", assign={"bar.adapters": [*others, choice]}, style="quiet", disabled=not can_stack),
        Button("Download", "download", {"key": key}, style="quiet", disabled=not is_there),
        Button("Remove", assign={f"shelf.{key}.removed": True} | without, style="quiet"),
        caption(" · ".join(filter(None, facts))),
        _stages(entry),
        None if place is None else controls.slider(state, f"bar.adapters.{place}.scale", 0.05),
        None if is_there else replace_button("adapters", entry.id),
    ]
    return Box("row shelved", blocks.present(children), name=key)
