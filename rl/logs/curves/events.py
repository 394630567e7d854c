"""The scalars in a TensorBoard event file."""

import struct
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from tokenglass.rl.budget import Budget
from tokenglass.rl.logs.curves.history import POINT_BYTES, History, check_count, of_points
from tokenglass.rl.logs.metrics import Metric, trainer_of
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Pace, Progress, Task

# A record is its length and that one's checksum, then an event and its checksum.
_HEADER = struct.Struct("<Q4x")
_FOOTER_BYTES = 4
_FLOATS = {1: "<f", 2: "<d"}  # by TensorFlow's number for the type
_CHECK_EVERY = 10_000  # records


def are_events(name: str, head: bytes) -> bool:
    return b"brain.Event:" in head[:64] or (".tfevents" in name and head[4:8] == bytes(4))


def read_events(name: str, path: Path, budget: Budget) -> Task[History]:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    data = path.read_bytes()
    points: dict[str, array[float]] = defaultdict(lambda: array("d"))  # steps and values in turn
    fault = ""
    at = 0
    records = 0
    pace = Pace()
    while at < len(data):
        start = at + _HEADER.size
        if start > len(data) or (end := start + _HEADER.unpack_from(data, at)[0]) + _FOOTER_BYTES > len(data):
            fault = "its last record is only half written, and is left out."
            break
        try:
            event = Event.FromString(data[start:end])
        except DecodeError:
            fault = f"it is damaged from byte {at:,} on, and that part is left out."
            break
        for value in event.summary.value:
            scalar = value.simple_value if value.HasField("simple_value") else _scalar(value.tensor)
            if scalar is not None:
                points[value.tag].extend((event.step, scalar))
        at = end + _FOOTER_BYTES
        records += 1
        if records % _CHECK_EVERY == 0:
            check_count(len(points))
            budget.check(size=sum(map(len, points.values())) // 2 * POINT_BYTES)
            if pace.due():
                yield Progress(f"Reading {name}")
    if not points:
        raise Refusal(fault or "it is a TensorBoard file with no scalars yet.")
    check_count(len(points))
    logged = {str(tag): Metric(np.array(pairs[::2]), np.array(pairs[1::2])) for tag, pairs in points.items()}
    history = of_points(name, logged, trainer_of(logged))
    history.is_rounded = True
    if fault:
        history.notes.append(f"{name}: {fault}")
    return history


def _scalar(tensor: Any) -> float | None:
    """TensorFlow 2, and torch with `new_style`, write a tensor without dimensions."""
    if tensor.dtype not in _FLOATS or tensor.tensor_shape.dim:
        return None
    if len(tensor.tensor_content) == struct.calcsize(_FLOATS[tensor.dtype]):
        return float(struct.unpack(_FLOATS[tensor.dtype], tensor.tensor_content)[0])
    return next(iter(tensor.float_val or tensor.double_val), None)
