"""A tab's state on its way out of this server or into it. Each field's `Role` says what becomes of it.

The state is walked as plain JSON along its schema, since a stranger's may not be valid yet.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel

from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.service.followed import offered_adapters
from tokenglass.service.services import services

PUBLIC_MARK = "@"  # begins the id of a log that comes with the app

R = TypeVar("R", bound=Schema)
Rename = Callable[[str], str | None]


@dataclass(frozen=True)
class Place:
    """A field in a state."""

    holder: Json
    name: str
    role: Role | None
    parent: "Place | None"  # the field that `holder` is in

    @property
    def value(self) -> Any:
        return self.holder.get(self.name)

    def clear(self) -> None:
        """Back to its default."""
        self.holder.pop(self.name, None)

    def void_its_recipe(self) -> None:
        if self.role is Role.RECIPE:
            self.holder[self.name] = None
        elif self.parent:
            self.parent.void_its_recipe()


def places(schema: type[BaseModel], data: Json, role: Role) -> list[Place]:
    """The fields of this role that `data` has, at any depth."""
    # The branches of a union may each lead to the same field.
    found = {(id(place.holder), place.name): place for place in _walk(schema, data, None) if place.role is role}
    return list(found.values())


def _walk(kind: Any, value: Any, parent: Place | None) -> Iterator[Place]:
    if not _has_roles(kind):
        return
    if _is_schema(kind):
        for name, field in kind.model_fields.items():
            if isinstance(value, dict) and name in value:
                place = Place(value, name, _role_of(field), parent)
                yield place
                yield from _walk(field.annotation, place.value, place)
    elif get_origin(kind) in (list, dict):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        for item in items:
            yield from _walk(get_args(kind)[-1], item, parent)
    else:  # a union, or a type with annotations
        for inner in get_args(kind):
            yield from _walk(inner, value, parent)


def _is_schema(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _role_of(field: Any) -> Role | None:
    return next((note for note in field.metadata if isinstance(note, Role)), None)


def _has_roles(kind: Any) -> bool:
    """So that long lists of numbers are not walked."""
    return _schema_has_roles(kind) if _is_schema(kind) else any(map(_has_roles, get_args(kind)))


@cache
def _schema_has_roles(schema: type[BaseModel]) -> bool:
    return any(_role_of(field) or _has_roles(field.annotation) for field in schema.model_fields.values())


def compact(result: R, digits: int = 5) -> R:
    """With a few significant digits: more than the page shows, and a fraction of the length in a link."""
    return result.model_validate(
        json.loads(result.model_dump_json(), parse_float=lambda text: float(f"{float(text):.{digits}g}"))
    )


def result_ids(state: BaseModel) -> set[str]:
    return {place.value for place in places(type(state), state.model_dump(), Role.RESULT) if place.value}


def without_results(schema: type[BaseModel], data: Json) -> Json:
    """A log is private to whoever holds its id, unless it is the app's own."""
    private_logs = [place for place in places(schema, data, Role.LOG) if not str(place.value).startswith(PUBLIC_MARK)]
    for place in (*places(schema, data, Role.RESULT), *places(schema, data, Role.VISIT), *private_logs):
        place.clear()
    return data


def rename(schema: type[BaseModel], data: Json, role: Role, new_name: Rename) -> int:
    """Rename the pictures or the adapters everywhere in a state, and count those dropped for want of a new name."""
    dropped = 0
    for place in places(schema, data, role):
        if place.value is None:
            continue
        is_list = isinstance(place.value, list)
        items = [_renamed(item, new_name) for item in (place.value if is_list else [place.value])]
        place.holder[place.name] = [item for item in items if item] if is_list else items[0]
        dropped += items.count(None)
        if role is Role.MEDIA and None in items:
            place.void_its_recipe()  # an image's tokens mean nothing without it
    return dropped


def _renamed(item: Any, new_name: Rename) -> Any:
    old = item.get("id") if isinstance(item, dict) else item
    new = new_name(old) if isinstance(old, str) else None
    return item | {"id": new} if new and isinstance(item, dict) else new


def configured_adapter(name: str) -> str | None:
    return name if any(name in offered_adapters(entry.spec) for entry in services.catalogue.offered()) else None


def drop_foreign_models(schema: type[BaseModel], data: Json) -> list[str]:
    """A stranger's state may name only the models that are offered here. Returns a sentence for each other one."""
    offered = services.catalogue.offered_ids()
    foreign = [place for place in places(schema, data, Role.MODEL) if place.value not in (None, *offered)]
    adapters = places(schema, data, Role.ADAPTERS)
    tokens = places(schema, data, Role.TOKENS)
    sentences = []
    for model in foreign:
        sentences.append(f"This app does not offer the model {str(model.value)[:80]}, so its results are left out.")
        model.clear()
        model.void_its_recipe()
        for place in adapters:
            if place.holder is model.holder:
                place.clear()
        for place in tokens:
            if model.parent and place.holder is model.parent.holder:
                place.clear()  # the text stays
    return sentences
