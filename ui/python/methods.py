"""Each endpoint as a method, whose keywords and help come from its request's fields."""

import inspect
import keyword
import os
from collections.abc import Callable
from typing import Any, TypeVar

from tokenglass.runtime.base.schema import Json
from tokenglass.ui.api import ENDPOINTS
from tokenglass.ui.api.endpoint import Endpoint
from tokenglass.ui.python.results import Result

T = TypeVar("T", bound=type)

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def with_endpoints(kind: T) -> T:
    for name, endpoint in ENDPOINTS.items():
        method = _method(endpoint)
        setattr(kind, name, method)
        setattr(kind, method.__name__, method)
    return kind


def _method(endpoint: Endpoint) -> Callable[..., Result]:
    def method(self: Any, **fields: Any) -> Result:
        return self._call(endpoint.name, fields)

    fields = endpoint.json_schema()
    keywords = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if name in fields["required"] else field.get("default"),
            annotation=_TYPES.get(field.get("type"), inspect.Parameter.empty),
        )
        for name, field in fields["properties"].items()
    ]
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    method.__signature__ = inspect.Signature([own, *keywords], return_annotation=Result)  # type: ignore[attr-defined]
    method.__name__ = endpoint.name + "_" * keyword.iskeyword(endpoint.name)
    method.__qualname__ = f"Glass.{method.__name__}"
    described = [f"    {name}: {_described(name, field)}" for name, field in fields["properties"].items()]
    method.__doc__ = "\n".join(
        [inspect.cleandoc(endpoint.description), *(["", "Args:"] if described else []), *described]
    )
    return method


def _described(name: str, field: Json) -> str:
    return {"file": "A path.", "files": "A list of paths."}.get(name) or field["description"]


def as_request(fields: Json) -> Json:
    """As it would be in JSON: a tuple, an array or a tensor is a list, and a file is named by its path."""
    request = {name: _plain(value) for name, value in fields.items()}
    if isinstance(request.get("file"), str):
        request["file"] = {"path": request["file"]}
    if files := request.get("files"):
        listed = files if isinstance(files, list) else [files]
        request["files"] = [{"path": each} if isinstance(each, str) else each for each in listed]
    return request


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
