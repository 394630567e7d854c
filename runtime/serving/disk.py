"""Results in a folder, so that they outlive the process. No file is a pickle."""

import hashlib
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_UNFINISHED = ".unfinished"
_ABANDONED_SECONDS = 3600  # after which an unfinished file is one that a crash left behind

_log = logging.getLogger("tokenglass")


@dataclass(frozen=True)
class Codec(Generic[T]):
    suffix: str
    write: Callable[[T], bytes | None]  # None for a record that is not worth its time on disk
    read: Callable[[bytes], T]


class Disk:
    """A file is named by a digest of its id, so that a listing of the folder opens nothing through the app."""

    def __init__(self, folder: Path, most_bytes: float, codecs: Mapping[type, Codec[Any]]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self._most_bytes = most_bytes
        self._codecs = codecs
        self._lock = threading.Lock()

    def _path(self, key: str, codec: Codec[Any]) -> Path:
        return self.folder / (hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32] + codec.suffix)

    def write(self, key: str, record: object) -> None:
        """Whole or not at all. A full disk is the owner's to mend, and stops no visitor's work."""
        codec = self._codecs.get(type(record))
        content = codec.write(record) if codec else None
        if codec is None or content is None:
            return
        try:
            with self._lock:
                self._make_room(len(content))
                with tempfile.NamedTemporaryFile(dir=self.folder, suffix=_UNFINISHED, delete=False) as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                Path(file.name).replace(self._path(key, codec))
        except OSError as error:
            _log.error("A result is kept in memory only, since %s cannot be written: %s", self.folder, error)

    def has(self, key: str, kind: type) -> bool:
        return self._path(key, self._codecs[kind]).exists()

    def read(self, key: str, kind: type[T]) -> T | None:
        codec = self._codecs.get(kind)
        if codec is None or not (path := self._path(key, codec)).exists():
            return None
        try:
            os.utime(path)  # what is used goes last
            return codec.read(path.read_bytes())
        except Exception:  # noqa: BLE001 (each format has errors of its own; the visitor is told that it is gone)
            _log.exception("%s cannot be read", path)
            return None

    def delete(self, key: str) -> None:
        with self._lock:
            for codec in self._codecs.values():
                self._path(key, codec).unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Those used longest ago go first. Files that are not ours stay."""
        for path in self.folder.glob(f"tmp*{_UNFINISHED}"):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
        names = ("[0-9a-f]" * 32 + codec.suffix for codec in self._codecs.values())
        files = {path: path.stat() for name in names for path in self.folder.glob(name)}
        excess = sum(facts.st_size for facts in files.values()) + size - self._most_bytes
        for path in sorted(files, key=lambda path: files[path].st_mtime):
            if excess <= 0:
                break
            path.unlink()
            excess -= files[path].st_size
