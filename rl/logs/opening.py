"""The log at a path on this machine, for its owner."""

from dataclasses import replace
from pathlib import Path

from tokenglass.rl.logs.files import Found, in_folder
from tokenglass.rl.logs.reading import read_files
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.rollouts import Fields
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task


def read_path(path: Path, fields: Fields) -> Task[Log]:
    path = path.expanduser()
    if not path.exists():
        raise Refusal(f"There is no file or folder {path}.")
    files = in_folder(path) if path.is_dir() else [Found(path.name, path)]
    if not files:
        raise Refusal(f"The folder {path} holds no log.")
    log = yield from read_files(files, fields)
    return replace(log, name=path.resolve().name) if path.is_dir() else log
