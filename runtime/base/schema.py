"""Strict parsing of outside data, with messages that name the field."""

import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import core_schema

from tokenglass.runtime.base.errors import Refusal

_SHOWN_PROBLEMS = 3
_READ_PROBLEMS = 30
_UNION_BRANCH = re.compile(r"[a-z-]+\[.*\]|str|int|float|bool|constrained-\w+", re.DOTALL)

Json = dict[str, Any]
S = TypeVar("S", bound=BaseModel)


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, protected_namespaces=())


class Invalid(ValueError):
    """For a validator of a whole model, to name the field that is wrong."""

    def __init__(self, reason: str, *, field: str) -> None:
        super().__init__(reason)
        self.field = field


class OneOf:
    """Annotates a text that must be a key of a table, so that the table is the only list of them."""

    def __init__(self, table: Iterable[str]) -> None:
        self._table = table

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        listed = core_schema.literal_schema(list(self._table))  # for the published schema, and for the message
        return core_schema.no_info_wrap_validator_function(self._checked, listed)

    def _checked(self, value: object, check_listed: Callable[[object], str]) -> str:
        return value if isinstance(value, str) and value in self._table else check_listed(value)


def parse(schema: type[S], data: object, *, strict: bool = True) -> S:
    """Validate `data`. Files and links pass `strict=False`, so that a number in quotes reads as a number."""
    if not isinstance(data, dict):
        raise Refusal(f"Expected one JSON object, got {type(data).__name__}.")
    try:
        return schema.model_validate(data, strict=strict)
    except ValidationError as error:
        problems = _real_faults(error.errors(include_url=False)[:_READ_PROBLEMS])[:_SHOWN_PROBLEMS]
        first, *others = map(_refusal, problems)
        further = dict.fromkeys(other.message for other in others if other.message != first.message)
        raise Refusal(" ".join([first.reason, *further]), field=first.field, on_page=first.reason) from None


def as_saved(schema: type[BaseModel], row: Any) -> Any:
    """A row of a file, with its names in lower case and without those that the schema does not have."""
    if not isinstance(row, dict):
        return row
    return {key: value for name, value in row.items() if (key := name.strip().lower()) in schema.model_fields}


def printable(text: str) -> str:
    """Text that can be sent as UTF-8, even if it quotes half a surrogate pair."""
    return text.encode(errors="backslashreplace").decode()


def _place(problem: Mapping[str, Any]) -> list[str | int]:
    # pydantic also lists the branch of a union that it tried, such as "function-wrap[...]", which is no field.
    return [part for part in problem["loc"] if isinstance(part, int) or not _UNION_BRANCH.fullmatch(part)]


def _is_another_branch(problem: Mapping[str, Any]) -> bool:
    """Whether it only says that the value is not of one of a union's types."""
    last = problem["loc"][-1] if problem["loc"] else 0
    return problem["type"].endswith("_type") and isinstance(last, str) and bool(_UNION_BRANCH.fullmatch(last))


def _real_faults(problems: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """That a list of messages is no string is beside the point where one of the messages is wrong."""
    inner = [_place(problem) for problem in problems if not _is_another_branch(problem)]

    def is_beside_the_point(problem: Mapping[str, Any]) -> bool:
        place = _place(problem)
        return _is_another_branch(problem) and any(other[: len(place)] == place for other in inner)

    return [problem for problem in problems if not is_beside_the_point(problem)]


def _refusal(problem: Mapping[str, Any]) -> Refusal:
    parts = _place(problem)
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in parts).lstrip(".")
    match problem["type"]:
        case "extra_forbidden":
            reason = "unknown field"
        case "missing":
            reason = "this field is missing"
        case "value_error":
            error = problem["ctx"]["error"]
            reason = str(error)
            if isinstance(error, Invalid):
                field = f"{field}.{error.field}".lstrip(".")
        case "model_type":
            reason = f"expected a JSON object, got {reprlib.repr(problem['input'])}"
        case "too_short":
            reason = f"got {problem['ctx']['actual_length']}; it needs at least {problem['ctx']['min_length']}"
        case "too_long":
            reason = f"got {problem['ctx']['actual_length']:,}; the limit is {problem['ctx']['max_length']:,}"
        case _:
            reason = f"{problem['msg']}, got {reprlib.repr(problem['input'])}"
    return Refusal(printable(f"{reason}."), field=printable(field) or None)
