"""A view as a file, with what a link cannot carry: images, adapters, any length."""

import base64
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from PIL import Image
from pydantic import Base64Bytes, Field

from tokenglass.runtime.adapters import files
from tokenglass.runtime.base.files import check_size, check_version, decode_text, parse_json, read_bytes
from tokenglass.runtime.base.limits import MEGABYTE
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.generation.media import Media, decode_image
from tokenglass.runtime.requests import Name, at_most
from tokenglass.runtime.serving.store import SHARED
from tokenglass.service.lookup import get_adapter, keep_adapter, stored_adapter
from tokenglass.service.services import services
from tokenglass.service.stored import get_media, keep_media
from tokenglass.ui.framework import portable
from tokenglass.ui.framework.blocks import data_url
from tokenglass.ui.framework.state import State, labelled_dump
from tokenglass.ui.sharing import logs
from tokenglass.ui.sharing.adoption import adopt
from tokenglass.ui.tabs.registry import TABS, TabName

VERSION = 2

_MOST_MEGAPIXELS = 2  # a view's frames were scaled down when they were attached


class _SavedAdapter(Schema):
    model: Name
    zip: Base64Bytes
    label: Name | None = None


class _SavedView(Schema):
    format: Literal["tokenglass-view"]
    version: Annotated[int, Field(ge=1, le=VERSION)]
    tab: TabName
    state: Json
    media: Annotated[
        dict[str, Annotated[list[Base64Bytes], Field(min_length=1), at_most("video_frames")]], Field(max_length=64)
    ] = Field(default_factory=dict)
    adapters: Annotated[dict[str, _SavedAdapter], Field(max_length=16)] = Field(default_factory=dict)
    logs: Json = Field(default_factory=dict)  # since version 2


def write(tab: str, state: State) -> bytes:
    data = portable.without_results(type(state), labelled_dump(state))
    media: Json = {}
    adapters: Json = {}

    def pack_media(name: str) -> str:
        if name not in media:
            media[name] = [data_url(Image.fromarray(frame)).partition(",")[2] for frame in get_media(name).frames]
        return name

    def pack_adapter(name: str) -> str | None:
        if name not in adapters and not portable.configured_adapter(name):
            adapter = (
                get_adapter(services.catalogue.model(state.bar.model), name) if "/" in name else stored_adapter(name)
            )
            archive = files.write(adapter, services.catalogue.model(adapter.model))
            packed = base64.b64encode(archive).decode()
            adapters[name] = {"model": adapter.model, "zip": packed, "label": state.adapter_name(name)}
        return name

    portable.rename(type(state), data, Role.MEDIA, pack_media)
    portable.rename(type(state), data, Role.ADAPTERS, pack_adapter)
    view = {
        "format": "tokenglass-view",
        "version": VERSION,
        "tab": tab,
        "state": data,
        "media": media,
        "adapters": adapters,
    }
    for with_texts in (True, False):
        content = json.dumps(view | {"logs": logs.packed(logs.own_logs(state), with_texts=with_texts)}).encode()
        if len(content) <= services.limits.view_file_mb * MEGABYTE:
            break
    check_size(len(content), services.limits.view_file_mb, "saved view")
    return content


def read(path: Path) -> tuple[str, State, list[str]]:
    return read_content(read_bytes(path, services.limits.view_file_mb, "saved view"))


def read_content(content: bytes) -> tuple[str, State, list[str]]:
    """The tab, its state, and what had to be left out."""
    data = parse_json(decode_text(content), "The saved view")
    view = parse(_SavedView, check_version(data, VERSION, "The view"), strict=False)
    # The page sends its state back with every request.
    check_size(len(json.dumps(view.state, ensure_ascii=False).encode(errors="replace")), most_state_mb(), "view's text")
    adapters: dict[str, str] = {}

    # Only what the state names is decoded.
    @cache
    def open_media(name: str) -> str | None:
        frames = tuple(decode_image(frame, _MOST_MEGAPIXELS) for frame in view.media.get(name, ()))
        return keep_media(Media(frames)) if frames else None

    def open_adapter(name: str) -> str | None:
        saved = view.adapters.get(name)
        if name not in adapters and saved and saved.model in services.catalogue.offered_ids():
            adapter = files.read_named([("adapter.zip", saved.zip)], services.catalogue.model(saved.model))
            digest = hashlib.sha256(saved.model.encode() + saved.zip).hexdigest()[:32]
            adapters[name] = keep_adapter(adapter, SHARED + digest)
        return adapters.get(name) or portable.configured_adapter(name)

    kind = TABS[view.tab].state
    lost = portable.rename(kind, view.state, Role.MEDIA, open_media)
    lost += portable.rename(kind, view.state, Role.ADAPTERS, open_adapter)
    state, problems = adopt(TABS[view.tab], view.state)
    for name, adapter_id in adapters.items():
        saved = view.adapters[name]
        state.shelve(adapter_id, saved.model, saved.label or state.adapter_name(adapter_id), "from a saved view")
    logs.show(state, view.logs)
    if lost:
        problems.append("An image or an adapter could not be opened here.")
    return view.tab, state, problems


def most_state_mb() -> float:
    """What fits a request, with room to work on."""
    return 0.9 * services.limits.request_mb
