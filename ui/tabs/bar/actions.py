"""What a visitor can do in the top bar."""

from runtime import peft_files
from runtime.adapters import Adapter, get_adapter, resolve
from runtime.catalogue import catalogue
from runtime.config import limits
from runtime.errors import Refusal
from runtime.requests import ModelRequest, Name, PolicyRequest
from runtime.schema import Schema, parse
from runtime.store import store
from runtime.tasks import Task
from runtime.views import blocks
from ui import saved_views
from ui.tab import AdapterChoice, Bar, Download, Form, Goto
from ui.tabs.bar.state import BarState
from ui.uploads import Uploads


class _Alpha(Schema):
    alpha: peft_files.Alpha | None


class _Named(Schema):
    adapter: Name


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
    model, paths = catalogue().model(state.bar.model), parse(Uploads, args).paths()
    lora = peft_files.read_files(paths, model, parse(_Alpha, {"alpha": state.alpha}).alpha)
    _add(state, store().put(Adapter(model.id, lora)), next(path.stem for path in paths if path.suffix != ".json"))


def add_adapter(state: BarState, args: Form) -> None:
    name = parse(_Named, args or {"adapter": state.typed_adapter.strip()}).adapter
    get_adapter(catalogue().model(state.bar.model), name)
    _add(state, name, blocks.short_name(name))
    state.typed_adapter = ""


def open_view(state: BarState, args: Form) -> Goto:
    tab, opened, problems = saved_views.read(parse(Uploads, args).paths()[0])
    state.bar, state.open = opened.bar, {}
    opened.note = " ".join([opened.note, *problems]).strip()
    return Goto(tab, opened.model_dump(exclude={"bar"}), "open")


def adapter_file(state: BarState) -> Download:
    model = catalogue().model(state.bar.model)
    lora = resolve(model, parse(PolicyRequest, state.bar.policy())).lora
    if not lora:
        raise Refusal("There is no adapter to download, or its strength is 0.")
    return Download("adapter.zip", peft_files.write(lora, model))
