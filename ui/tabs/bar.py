"""The slim bar above the tabs: the visitor's model and adapters."""

import os
from collections.abc import Iterator

from runtime import peft_files
from runtime.adapters import Adapter, get_adapter, resolve
from runtime.catalogue import Entry, catalogue
from runtime.config import limits, on_space, settings
from runtime.errors import Refusal
from runtime.requests import ModelRequest, Name, PolicyRequest
from runtime.schema import Schema, parse
from runtime.store import store
from runtime.tasks import Task
from runtime.views import blocks
from runtime.views.blocks import Child, button
from ui import saved_views
from ui.tab import AdapterChoice, Bar, Download, Form, Goto, State, Tab, guarded
from ui.tabs import common
from ui.uploads import Uploads


class BarState(State):
    typed_model: str = ""
    typed_adapter: str = ""
    alpha: float | None = None


class _Alpha(Schema):
    alpha: peft_files.Alpha | None


class _Named(Schema):
    adapter: Name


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


def run(state: BarState, _: Form) -> Task[None]:
    yield from catalogue().choose(state.bar.model)
    yield from catalogue().open(state.bar.model)


def open_model(state: BarState, _: Form) -> Task[None]:
    model = yield from catalogue().open(parse(ModelRequest, {"model": state.typed_model.strip()}).model)
    state.bar, state.typed_model = Bar(model=model.id), ""


def unload(state: BarState, _: Form) -> Task[None]:
    yield from catalogue().unload(state.bar.model)


def _add(state: BarState, adapter_id: str, label: str) -> None:
    if len(state.bar.adapters) >= limits().adapters:
        raise Refusal(f"{limits().adapters} adapters are stacked already, which is the limit.")
    state.bar.adapters.append(AdapterChoice(id=adapter_id, label=label[:40]))


def upload_adapter(state: BarState, args: Form) -> None:
    model, paths = catalogue().model(state.bar.model), [upload.file() for upload in parse(Uploads, args).files]
    lora = peft_files.read_files(paths, model, parse(_Alpha, {"alpha": state.alpha}).alpha)
    _add(state, store().put(Adapter(model.id, lora)), next(path.stem for path in paths if path.suffix != ".json"))


def add_adapter(state: BarState, args: Form) -> None:
    name = parse(_Named, args or {"adapter": state.typed_adapter.strip()}).adapter
    get_adapter(catalogue().model(state.bar.model), name)
    _add(state, name, blocks.short_name(name))
    state.typed_adapter = ""


def open_view(state: BarState, args: Form) -> Goto:
    tab, opened, problems = saved_views.read(parse(Uploads, args).files[0].file())
    state.bar, state.open = opened.bar, {}
    opened.note = " ".join([opened.note, *problems]).strip()
    return Goto(tab, opened.model_dump(exclude={"bar"}), "open")


def _adapter_file(state: BarState) -> Download:
    model = catalogue().model(state.bar.model)
    lora = resolve(model, parse(PolicyRequest, state.bar.policy())).lora
    if not lora:
        raise Refusal("There is no adapter to download, or its strength is 0.")
    return Download("adapter.zip", peft_files.write(lora, model))


TAB = Tab(
    "bar",
    "Model",
    BarState,
    draw,
    {action.__name__: action for action in (run, open_model, unload, upload_adapter, add_adapter, open_view)},
    downloads={"adapter": _adapter_file},
)
