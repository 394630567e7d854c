"""Going on when the server no longer has a picture or an adapter that a state names."""

from pathlib import Path
from typing import Literal

from tokenglass.runtime.adapters import files
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.generation import media
from tokenglass.runtime.requests import Name
from tokenglass.service import stored
from tokenglass.service.lookup import keep_adapter
from tokenglass.service.services import services
from tokenglass.ui.framework import portable
from tokenglass.ui.framework.block_types import Upload
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Action
from tokenglass.ui.server.uploads import Uploads

Kind = Literal["media", "adapters"]

MEDIA_FILES = "image/*,video/*"
ADAPTER_FILES = ".safetensors,.json,.zip"
_VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".webm", ".mkv", ".avi", ".ogv")


class _Replacement(Uploads):
    kind: Kind
    id: Name


def keep_attachment(path: Path) -> str:
    is_video = path.suffix.lower() in _VIDEO_SUFFIXES
    return stored.keep_media(
        media.read_video(path, services.limits.video_frames) if is_video else media.read_image(path)
    )


def adapter_is_there(name: str) -> bool:
    """Asking also renews its time in the store. One on the Hub or in the config can always be fetched again."""
    return "/" in name or bool(portable.configured_adapter(name)) or services.store.find(name, Adapter) is not None


def how_long_it_is_kept() -> str:
    if services.store.disk:
        return "Adapters and runs are kept on the server's disk, and are here again when you come back."
    minutes = services.limits.store_seconds / 60
    time = f"{minutes / 60:.3g} h" if minutes >= 60 else f"{minutes:.3g} min"
    return (
        f"An adapter expires {time} after you close this page, or sooner if the server restarts or fills up. "
        "Download it to keep it."
    )


def drop_expired(state: State, *, from_results: bool = False) -> None:
    """A result that is still shown keeps naming what made it, unless it is about to be computed again."""
    data = state.model_dump()
    part: Json = data if from_results else {name: data[name] for name in ("bar", "media", "turns") if name in data}
    portable.rename(
        type(state), part, Role.MEDIA, lambda name: name if services.store.find(name, media.Media) else None
    )
    portable.rename(type(state), part, Role.ADAPTERS, lambda name: name if adapter_is_there(name) else None)
    _take(state, data | part)


def replace_expired(state: State, args: _Replacement) -> None:
    paths = args.paths()
    if args.kind == "media":
        new = keep_attachment(paths[0])
    else:
        old = state.shelved(args.id)
        model = services.catalogue.model(old.model if old else state.bar.model)
        new = keep_adapter(files.read_files(paths, model))
        state.shelve(new, model.id, paths[0].stem, "uploaded")
        if old:
            old.removed = True
    data = state.model_dump()
    role = Role.MEDIA if args.kind == "media" else Role.ADAPTERS
    portable.rename(type(state), data, role, lambda name: new if name == args.id else name)
    _take(state, data)


def _take(state: State, data: Json) -> None:
    state.become(salvage(type(state), data)[0])


def replace_button(kind: Kind, missing_id: str) -> Upload:
    if kind == "media":
        accept = MEDIA_FILES
        limit = max(services.limits.image_mb, services.limits.video_mb)
    else:
        accept = ADAPTER_FILES
        limit = services.limits.adapter_mb
    return Upload("Upload it again", "replace_expired", accept, limit, {"kind": kind, "id": missing_id})


EXPIRY_ACTIONS = Action(drop_expired), Action(replace_expired)
