"""What the schema says of a state's field: its label, its range and its default."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from tokenglass.runtime.requests import OwnersLimit


@dataclass(frozen=True)
class Facts:
    kind: Any  # such as int, without None and constraints
    default: Any
    notes: tuple[Any, ...]  # pydantic's FieldInfos and constraints, outermost first

    def find(self, name: str) -> Any:
        """The first `title`, `description`, `ge`, `le` or such."""
        return next((found for note in self.notes if (found := getattr(note, name, None)) is not None), None)

    @property
    def title(self) -> str | None:
        return self.find("title")

    @property
    def highest(self) -> float | None:
        limit = self.find("func")
        return limit.most if isinstance(limit, OwnersLimit) else self.find("le")


@lru_cache(4096)
def facts_of(schema: type[BaseModel], path: str) -> Facts:
    """Raises KeyError where there is no such field."""
    facts = Facts(schema, None, ())
    for name in path.split("."):
        holder = facts.kind
        if get_origin(holder) in (dict, list):
            facts = _unwrapped(get_args(holder)[-1], None, [])
        elif _is_model(holder):
            field = holder.model_fields[name]
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            facts = _unwrapped(field.annotation, default, [field, *field.metadata])
        else:
            raise KeyError(path)
    return facts


def value_at(holder: Any, path: str) -> Any:
    """A field's value as plain data, or None where nothing is there."""
    for name in path.split("."):
        if isinstance(holder, list):
            holder = holder[int(name)] if int(name) < len(holder) else None
        else:
            holder = holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
    return to_jsonable_python(holder)


def title_of(schema: type[BaseModel], path: str) -> str | None:
    try:
        return facts_of(schema, path).title
    except KeyError:
        return None


def labelled_paths(schema: type[BaseModel]) -> Iterator[str]:
    """The fields that have a label, in the state itself and in its forms."""
    for name in schema.model_fields:
        facts = facts_of(schema, name)
        if facts.title:
            yield name
        elif _is_model(facts.kind) and facts.default is not None:
            yield from (f"{name}.{inner}" for inner in labelled_paths(facts.kind))


def _is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _unwrapped(kind: Any, default: Any, notes: list[Any]) -> Facts:
    if get_origin(kind) is Annotated:
        inner, *extras = get_args(kind)
        constraints = [constraint for extra in extras if isinstance(extra, FieldInfo) for constraint in extra.metadata]
        return _unwrapped(inner, default, notes + extras + constraints)
    if get_origin(kind) in (Union, UnionType):
        options = [option for option in get_args(kind) if option is not NoneType]
        if len(options) == 1:
            return _unwrapped(options[0], default, notes)
    return Facts(kind, default, tuple(notes))
