"""Tells a visitor who has opened a file with the wrong button which one is right."""

import re
from dataclasses import dataclass
from pathlib import Path

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.ui.server.uploads import Uploads

_HEAD_BYTES = 20_000


@dataclass(frozen=True)
class _Kind:
    name: str
    actions: tuple[str, ...]  # that take it
    advice: str
    suffixes: tuple[str, ...] = ()
    words: bytes = rb"(?!)"  # near the start of the file


_KINDS = (
    _Kind(
        "a saved view", ("open_view",), "“Open a saved view”, under Models and adapters", words=rb'"tokenglass-view"'
    ),
    _Kind(
        "a steering vector",
        ("upload_vector", "upload_adapter"),
        "“Upload a vector”, at the end of Causes",
        words=rb'"v\d+\.layers\.\d+"',
    ),
    _Kind(
        "part of an adapter",
        ("upload_adapter",),
        "“Upload a LoRA”, on the Shelf",
        suffixes=(".safetensors",),
        words=rb'"peft_type"|adapter_(config\.json|model\.safetensors)',
    ),
    _Kind("a run of the Train tab", ("upload",), "“Choose files”, in Logs", words=rb'"tokenglass-run"'),
    _Kind(
        "a group of rollouts",
        ("upload",),
        "“Bring your own rollouts”, in GRPO or PPO",
        words=rb'"(tokenglass-group|rollouts|logp)"',
    ),
    _Kind(
        "a picture or a video",
        ("attach",),
        "“Attach”, in Chat",
        suffixes=(".png", ".jpg", ".jpeg", ".webp", ".gif", ".mp4", ".mov", ".webm"),
    ),
)


def advice_for(action: str, args: Json) -> str | None:
    """For an upload that `action` has refused."""
    try:
        path = parse(Uploads, {"files": args["files"]}).paths()[0]
    except Refusal:  # which the visitor is being told
        return None
    kind = _kind_of(path)
    if kind is None or action in (*kind.actions, "replace_expired"):
        return None
    return f"{path.name} is {kind.name}. Open it with {kind.advice}."


def _kind_of(path: Path) -> _Kind | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return next((kind for kind in _KINDS if path.suffix.lower() in kind.suffixes or re.search(kind.words, head)), None)
