"""The adapters that the owner offers: those of the config, and the LoRA checkpoints in the followed folder."""

import re
import threading
from pathlib import Path
from typing import NamedTuple

from cachetools import TTLCache, cached

from tokenglass.runtime.adapters import peft_files
from tokenglass.runtime.base.config import ModelSpec
from tokenglass.runtime.base.files import json_value
from tokenglass.service.services import services

_DEPTHS = ("", "*/", "*/*/", "*/*/*/")  # verl's are at global_step_N/actor/lora_adapter


class Checkpoint(NamedTuple):
    name: str
    folder: Path
    base: str  # as the trainer named it: a Hub id, or a path on its machine


def offered_adapters(spec: ModelSpec) -> dict[str, str]:
    """Each one's Hub id or folder, by its name."""
    return {found.name: str(found.folder) for found in checkpoints() if is_base(spec, found.base)} | spec.adapters


def checkpoints() -> list[Checkpoint]:
    return _in_folder(services.config.logs) if services.config.logs else []


def is_base(spec: ModelSpec, base: str) -> bool:
    """A cluster often loads a model from a copy, in a folder of the model's name or in the Hub's cache."""
    for name in filter(None, (spec.id, spec.source)):
        is_a_copy = base.startswith(("/", ".", "~")) and Path(base).name == Path(name).name
        if base == name or is_a_copy or f"/models--{name.replace('/', '--')}/" in base:
            return True
    return False


@cached(TTLCache(4, ttl=2), lock=threading.Lock())
def _in_folder(logs: str) -> list[Checkpoint]:
    root = Path(logs).expanduser().resolve()
    found = []
    for config in (path for depth in _DEPTHS for path in root.glob(depth + peft_files.CONFIG)):
        folder = config.parent
        if (folder / peft_files.WEIGHTS).is_file() and folder.resolve().is_relative_to(root):
            name = " ".join(folder.relative_to(root).parts) or root.name  # a slash would make it a Hub id
            found.append(Checkpoint(name, folder, _base_of(config)))
    return sorted(found, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(12), each.name))


def _base_of(config: Path) -> str:
    try:
        return str(json_value(config.read_text())["base_model_name_or_path"])
    except (OSError, ValueError, KeyError, TypeError):  # the trainer is writing it, or has just removed it
        return ""
