"""The work folder: what a visitor could not make again is written there as it grows, and read back by its id."""

import json
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import safetensors.numpy

from tokenglass.rl.logs.packing import PackedLog, numbers_in, pack, unpack
from tokenglass.rl.logs.record import Log
from tokenglass.rl.tables import Table, as_json
from tokenglass.runtime.adapters import snapshots
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.limits import GIGABYTE
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.generation.media import Media
from tokenglass.runtime.serving.disk import Codec, Disk
from tokenglass.service.services import services

_MOST_UPLOADED_ROLLOUTS = 20_000  # a larger log opens sooner from its own files


class _SavedTable(Schema):
    version: Literal[1] = 1
    name: str
    rows: list[int]
    columns: dict[str, list[str | int | float | bool | None]]
    separator: str = ""


def _write_log(log: Log) -> bytes | None:
    if log.run is None and numbers_in(log) > _MOST_UPLOADED_ROLLOUTS:
        return None
    return pack(log, with_texts=True).model_dump_json().encode()


def _read_log(content: bytes) -> Log:
    return unpack(PackedLog.model_validate_json(content))


def _write_table(table: Table) -> bytes:
    frame = table.frame
    columns = {name: json.loads(as_json(frame[name].tolist())) for name in frame.columns}
    saved = _SavedTable(name=table.name, rows=frame.index.tolist(), columns=columns, separator=table.separator)
    return saved.model_dump_json().encode()


def _read_table(content: bytes) -> Table:
    saved = _SavedTable.model_validate_json(content)
    return Table(saved.name, pd.DataFrame(saved.columns, index=saved.rows, dtype=object), separator=saved.separator)


def _write_media(media: Media) -> bytes:
    return safetensors.numpy.save({f"v1.{at}": frame.copy() for at, frame in enumerate(media.frames)})


def _read_media(content: bytes) -> Media:
    frames = safetensors.numpy.load(content)
    return Media(tuple(frames[f"v1.{at}"] for at in range(len(frames))))


CODECS: dict[type, Codec[Any]] = {
    Adapter: Codec(".adapter.safetensors", snapshots.write, snapshots.read),
    Log: Codec(".log.json", _write_log, _read_log),
    Table: Codec(".table.json", _write_table, _read_table),
    Media: Codec(".media.safetensors", _write_media, _read_media),
}


def keep_on_disk() -> None:
    folder = services.config.work
    if not folder:
        return
    try:
        services.store.disk = Disk(Path(folder).expanduser(), services.config.work_gb * GIGABYTE, CODECS)
    except OSError as error:
        raise Refusal(
            f'The work folder {folder} cannot be made: {error.strerror}. Name another, or "" for none.'
        ) from None
