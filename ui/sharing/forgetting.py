"""Deletes a visitor's adapters, runs and uploads from this server, when they ask for their work to be forgotten."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import places
from tokenglass.ui.framework.state import State
from tokenglass.ui.tabs.registry import TABS

_NAMING = (Role.ADAPTERS, Role.MEDIA, Role.LOG, Role.VISIT)


class _Work(Schema):
    states: dict[str, Json] = Field(default_factory=dict)  # by tab
    shelf: Json = Field(default_factory=dict)


def _ids(value: Any) -> Iterator[str]:
    """A field holds an id, an object with an `id`, or a list of either."""
    for item in value if isinstance(value, list) else [value]:
        name = item.get("id") if isinstance(item, dict) else item
        if isinstance(name, str) and "/" not in name:  # those with a slash are the Hub's, or the server's own
            yield name


def forget(payload: Any) -> Json:
    work = parse(_Work, payload)
    states = [(TABS[name].state, data) for name, data in work.states.items() if name in TABS]
    states.append((State, {"shelf": work.shelf}))
    values = [place.value for kind, data in states for role in _NAMING for place in places(kind, data, role)]
    for name in {name for value in [*values, list(work.shelf.values())] for name in _ids(value)}:
        adapter = services.store.find(name, Adapter)
        if adapter and adapter.training and adapter.training.log_id:
            services.store.forget(adapter.training.log_id)
        services.store.forget(name)
    return {}
