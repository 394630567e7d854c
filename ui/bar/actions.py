"""What a visitor can do in the top bar."""

import re
from functools import partial

from tokenglass.runtime.adapters import files
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Schema, parse
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import ModelRequest, Name, PolicyRequest
from tokenglass.runtime.serving.job_queue import wait_for
from tokenglass.service.lookup import get_adapter, keep_adapter, resolve
from tokenglass.service.services import services
from tokenglass.ui.bar.state import BarState
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.framework.tab import Download, Goto
from tokenglass.ui.posts import writing
from tokenglass.ui.server.uploads import Uploads
from tokenglass.ui.sharing import saved_views


class _Named(Schema):
    adapter: Name | None = None  # one that the owner offers; else the one that is typed


class _Place(Schema):
    key: Name | None = None  # on the shelf; else the adapters in use, as one


def run(state: BarState) -> Task[None]:
    yield from services.catalogue.open(state.bar.model)


def _typed_name(text: str, field: str) -> str:
    if not text.strip():
        raise Refusal("type its name, such as owner/name.", field=field)
    return parse(ModelRequest, {"model": text.strip()}).model or ""


def open_model(state: BarState) -> Task[None]:
    model = yield from services.catalogue.open(_typed_name(state.typed_model, "typed_model"))
    state.bar = Bar(model=model.id)
    state.typed_model = ""


def unload(state: BarState) -> Task[None]:
    yield from services.catalogue.unload(state.bar.model)


def _add(state: BarState, adapter_id: str, model: str, label: str, detail: str) -> None:
    """It takes the place of those in use, which stay on the shelf and can be stacked from there."""
    state.bar = Bar(model=state.bar.model, adapters=[state.shelve(adapter_id, model, label, detail)])


def upload_adapter(state: BarState, args: Uploads) -> None:
    model = services.catalogue.model(state.bar.model)
    paths = args.paths()
    adapter_id = keep_adapter(files.read_files(paths, model, state.alpha))
    name = next((path.stem for path in paths if path.suffix.lower() != ".json"), "adapter")
    _add(state, adapter_id, model.id, name, "uploaded")


def add_adapter(state: BarState, args: _Named) -> Task[None]:
    name = args.adapter or _typed_name(state.typed_adapter, "typed_adapter")
    model = yield from services.catalogue.choose(state.bar.model)
    yield from wait_for(partial(get_adapter, model, name), f"Fetching {name}")
    _add(state, name, model.id, blocks.short_name(name), "published")
    if args.adapter is None:
        state.typed_adapter = ""


def open_view(state: BarState, args: Uploads) -> Goto:
    tab, opened, problems = saved_views.read(args.paths()[0])
    state.shelf = opened.shelf | state.shelf
    state.open = {}
    if problems:
        opened.say(" ".join([opened.current_note(), *problems]).strip())
    return Goto(tab, opened.model_dump(exclude={"shelf"}), "open")


def download(state: BarState, args: _Place) -> Download:
    name = "adapter"
    policy = state.bar.policy()
    if entry := state.shelf.get(args.key or ""):
        name = re.sub(r"\W+", "-", entry.label).strip("-") or name
        policy = {"model": entry.model, "adapter": entry.id}
    model = services.catalogue.model(policy["model"])
    adapter = resolve(model, parse(PolicyRequest, policy))
    if adapter.is_base:
        raise Refusal("There is no adapter to download, or its strength is 0.")
    return Download(f"{name}.zip", files.write(adapter, model))


def write_post(_: BarState, args: writing.Post) -> Task[Download]:
    return (yield from writing.write(args))
