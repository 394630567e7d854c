"""Jobs and their results in a file: safetensors, with all but the arrays as JSON in its header. It is no pickle.

A value is written as itself if JSON has it, and else as `{kind: content}`. The model's id is left open, since an owner
may offer the same weights under another name.
"""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from pydantic import BaseModel

from tokenglass.runtime.base.errors import Refusal, summary

VERSION = 1


def write(path: Path, model: str, pairs: Sequence[tuple[object, object]]) -> None:
    """`pairs` has each job with its result."""
    writer = _Writer(model)
    jobs = [writer.encode(job) for job, _ in pairs]
    results = [writer.encode(result) for _, result in pairs]
    content = json.dumps({"version": VERSION, "jobs": jobs, "results": results}, separators=(",", ":"))
    path.write_bytes(safetensors.numpy.save(writer.arrays, {"recording": content}))


def read_jobs(path: Path, model: str) -> list[Any]:
    return _read(path, model, "jobs")


def read_results(path: Path, model: str) -> list[Any]:
    """New objects at each call, so the caller may use them up."""
    return _read(path, model, "results")


def _read(path: Path, model: str, part: str) -> list[Any]:
    with safetensors.safe_open(path, "numpy") as file:
        content = json.loads(file.metadata()["recording"])
        if content["version"] != VERSION:
            raise Refusal(f"The recording {path.name} is of version {content['version']}, not {VERSION}.")
        try:
            return _Reader(model, file).decode(content[part])
        except (LookupError, TypeError, ValueError) as error:
            raise Refusal(f"The recording {path.name} does not fit this code: {summary(error)}") from error


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("tokenglass.") and (dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel))


def _given_fields(record: Any) -> dict[str, Any]:
    """Without those at their default, so that a class may gain such a field and its recordings stay as they are."""
    if isinstance(record, BaseModel):
        return {name: getattr(record, name) for name in sorted(record.model_fields_set)}
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record) if field.init)
    return {
        field.name: value for field, value in values if type(value) is not type(field.default) or value != field.default
    }


class _Writer:
    def __init__(self, model: str) -> None:
        self._model = model
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": self.encode(value.numpy())}
        if isinstance(value, np.ndarray | np.generic):
            name = str(len(self.arrays))
            self.arrays[name] = np.array(value, order="C")
            return {"array" if isinstance(value, np.ndarray) else "scalar": name}
        if isinstance(value, str) and value == self._model:
            return {"model": None}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) is list:
            return list(map(self.encode, value))
        if type(value) is tuple:
            return {"tuple": self.encode(list(value))}
        if type(value) is dict:
            return {"dict": [self.encode([key, item]) for key, item in value.items()]}
        kind = type(value)
        if not _is_ours(kind):
            raise TypeError(f"A recording cannot hold a {kind.__name__}.")
        fields = {name: self.encode(item) for name, item in _given_fields(value).items()}
        return {f"{kind.__module__}:{kind.__name__}": fields}


class _Reader:
    def __init__(self, model: str, file: Any) -> None:
        self._model = model
        self._file = file

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        match kind:
            case "model":
                return self._model
            case "array":
                return self._file.get_tensor(content)
            case "scalar":
                return self._file.get_tensor(content)[()]
            case "tensor":
                return torch.from_numpy(self.decode(content))
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return dict(self.decode(content))
        return _class_named(kind)(**{name: self.decode(item) for name, item in content.items()})


def _class_named(name: str) -> type:
    """Nothing is imported, and nothing is called but the project's own records."""
    module, _, own_name = name.partition(":")
    kind = vars(sys.modules[module])[own_name]
    if not (isinstance(kind, type) and _is_ours(kind)):
        raise TypeError(f"{name} is not a record.")
    return kind
