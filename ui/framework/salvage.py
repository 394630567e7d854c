"""Reads as much of a state as is valid. A wrong field falls back to its default, and never takes the rest with it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from tokenglass.ui.framework.tab import S

_MOST_ROUNDS = 8  # leaving a field out can show a fault in what holds it

_Path = list[str | int]


@dataclass(frozen=True)
class Problem:
    path: str
    reason: str
    value: Any
    kind: Literal["wrong", "unknown"] = "wrong"


def salvage(kind: type[S], data: Mapping[str, Any]) -> tuple[S, list[Problem]]:
    """Numbers may be in quotes, as other programs save them, and null is an empty box, which means the default."""
    remaining = _well_formed(data)
    problems: list[Problem] = []
    for _ in range(_MOST_ROUNDS):
        try:
            return kind.model_validate(remaining, strict=False), problems
        except ValidationError as failure:
            faults = [(_located(remaining, error["loc"]), error) for error in failure.errors(include_url=False)]
        for path, error in faults:
            if problem := _leave_out(remaining, path, error, kind.owners.results):
                problems.append(problem)
    return kind(), [*problems, Problem("", "it cannot be read", None)]


def _well_formed(data: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which half a surrogate pair, which no tokenizer takes, is a replacement character."""
    text = json.dumps(data, ensure_ascii=False)
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _holds(holder: Any, part: str | int) -> bool:
    if isinstance(holder, list):
        return isinstance(part, int) and part < len(holder)
    return isinstance(holder, dict) and part in holder


def _located(data: Any, location: tuple[str | int, ...]) -> _Path:
    """pydantic's location, less the parts that name a union's branch or something missing."""
    path = []
    for part in location:
        if _holds(data, part):
            data = data[part]
            path.append(part)
    return path


def _leave_out(data: Any, path: _Path, error: Mapping[str, Any], results: tuple[str, ...]) -> Problem | None:
    is_unknown = error["type"] == "extra_forbidden" or error["loc"][-1:] == ("[key]",)
    is_empty = error["input"] is None and bool(path) and isinstance(path[-1], str)
    if not (is_unknown or is_empty) and path and path[0] in results:
        path = path[:1]  # half of a result would show something that never was
    while path and isinstance(path[-1], int):
        path = path[:-1]
    for part in path[:-1]:
        data = data[part] if _holds(data, part) else None
    if not (path and _holds(data, path[-1])):
        return None  # it went with an earlier fault
    value = data.pop(path[-1])
    name = ".".join(map(str, path))
    if is_unknown:
        return Problem(name, "it is unknown", value, "unknown")
    return None if is_empty else Problem(name, _reason(error), value)


def _reason(error: Mapping[str, Any]) -> str:
    bound = next(iter(error.get("ctx", {}).values()), None)
    words = {
        "greater_than": "above",
        "greater_than_equal": "at least",
        "less_than": "below",
        "less_than_equal": "at most",
    }
    match error["type"]:
        case kind if kind in words:
            return f"it must be {words[kind]} {bound:,.12g}"
        case "int_parsing_size":
            return "it is too large"
        case "int_type" | "int_parsing" | "int_from_float":
            return "it must be a whole number"
        case "float_type" | "float_parsing" | "finite_number":
            return "it must be a number"
        case "string_too_long":
            return f"it may have at most {bound:,} characters"
        case "value_error":
            return str(bound)
        case _:
            return "this is not a value that it can have"
