"""The saved view that a link's `view` names: one of the owner's, or a file in a public repository on the Hub."""

import re
import time
from functools import partial
from pathlib import Path

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import read_bytes
from tokenglass.runtime.models import hub
from tokenglass.runtime.serving.derived import derive
from tokenglass.service.services import services

_PART = r"\w[\w.-]{0,95}"
_FILE = r"\w[\w .()+,-]{0,95}"  # as browsers name downloads: "view (1).json"
_OWNERS = re.compile(_FILE, re.ASCII)
_ON_THE_HUB = re.compile(rf"(?:(dataset|space)s/)?({_PART}/{_PART})/((?:{_FILE}/){{0,8}}{_FILE}\.json)", re.ASCII)
_FRESH_SECONDS = 300  # so that a post's readers share one download


def fetch(name: str) -> bytes:
    if _OWNERS.fullmatch(name):
        path = Path(services.config.views).expanduser() / f"{name.removesuffix('.json')}.json"
        if not path.is_file():
            raise Refusal(f"This app has no view named {name}.")
        return read_bytes(path, services.limits.view_file_mb, "saved view")
    match = _ON_THE_HUB.fullmatch(name)
    if match is None or ".." in name:
        raise Refusal("Name one of this app's views, or a file such as datasets/owner/name/view.json. No URL is read.")
    download = partial(hub.public_file, match[2], match[3], match[1] or "model", services.limits.view_file_mb)
    return derive((fetch, name, time.monotonic() // _FRESH_SECONDS), download)
