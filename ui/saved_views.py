"""A view as a file, with what a link cannot carry: images, adapters, any length."""

import base64
import json
from pathlib import Path
from typing import Annotated, Literal

from PIL import Image
from pydantic import Base64Bytes, Field

from runtime import peft_files
from runtime.adapters import Adapter, get_adapter, stored_adapter
from runtime.catalogue import catalogue
from runtime.config import limits
from runtime.files import check_size, check_version, decode_text, parse_json, read_bytes
from runtime.media import Media, decode_image, get_media
from runtime.requests import Name, at_most
from runtime.schema import Schema, parse
from runtime.store import store
from runtime.views.blocks import data_url
from ui import portable
from ui.numbers import restore_numbers
from ui.registry import TABS, TabName
from ui.tab import Form, State

VERSION = 1


class _SavedAdapter(Schema):
    model: Name
    zip: Base64Bytes


class _SavedView(Schema):
    format: Literal["tokenglass-view"]
    version: Annotated[int, Field(ge=1, le=VERSION)]
    tab: TabName
    state: Form
    media: Annotated[
        dict[str, Annotated[list[Base64Bytes], Field(min_length=1), at_most("video_frames")]], Field(max_length=64)
    ] = Field(default_factory=dict)
    adapters: Annotated[dict[str, _SavedAdapter], Field(max_length=16)] = Field(default_factory=dict)


def write(tab: str, state: State) -> bytes:
    data = portable.without_results(state.model_dump())
    media: Form = {}
    adapters: Form = {}

    def pack_media(name: str) -> str:
        if name not in media:
            media[name] = [data_url(Image.fromarray(frame)).partition(",")[2] for frame in get_media(name).frames]
        return name

    def pack_adapter(name: str) -> str | None:
        if name not in adapters and not portable.configured_adapter(name):
            adapter = get_adapter(catalogue().model(state.bar.model), name) if "/" in name else stored_adapter(name)
            archive = peft_files.write(adapter.lora, catalogue().model(adapter.model))
            adapters[name] = {"model": adapter.model, "zip": base64.b64encode(archive).decode()}
        return name

    portable.rename(data, "media", pack_media)
    portable.rename(data, "adapters", pack_adapter)
    view = {
        "format": "tokenglass-view",
        "version": VERSION,
        "tab": tab,
        "state": data,
        "media": media,
        "adapters": adapters,
    }
    content = json.dumps(view).encode()
    check_size(len(content), limits().view_file_mb, "saved view")
    return content


def read(path: Path) -> tuple[str, State, list[str]]:
    """The tab, its state, and what had to be left out."""
    data = parse_json(decode_text(read_bytes(path, limits().view_file_mb, "saved view")), "The saved view")
    view = parse(_SavedView, check_version(data, VERSION, "The view"), strict=False)
    restore_numbers(view.state)
    offered = catalogue().offered_ids()
    media = {
        name: store().put(Media(tuple(decode_image(frame) for frame in frames))) for name, frames in view.media.items()
    }
    adapters = {
        name: store().put(
            Adapter(own.model, peft_files.read_named([("adapter.zip", own.zip)], catalogue().model(own.model)))
        )
        for name, own in view.adapters.items()
        if own.model in offered
    }
    lost = portable.rename(view.state, "media", media.get)
    lost += portable.rename(
        view.state, "adapters", lambda name: adapters.get(name) or portable.configured_adapter(name)
    )
    state, problems = portable.adopt(TABS[view.tab], view.state)
    return view.tab, state, problems + ["An image or an adapter could not be opened here."] * bool(lost)
