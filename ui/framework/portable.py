"""A tab's state on its way out of this server or into it, by link or by file."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from runtime.base.errors import Refusal
from runtime.base.schema import Json, Schema
from runtime.services import services

# These name results in this server's memory. What they show is computed again from the rest of the state.
_RESULT_IDS = (
    "run_id",
    "trace_id",
    "embeddings_id",
    "group_id",
    "reply_id",
    "update_id",
    "trained_id",
    "detail_id",
    "vector_id",
)
_OF_THIS_VISIT = (
    "against",
    "fingerprints",
    "shelf",
    "streaming",
    "trained_from",
    "seen",
    "table_id",
    "tried_id",
    "tried_from",
    "made_from",
)
# A log is private to whoever holds its id, unless it is the app's own.
_LOG_IDS, PUBLIC_MARK = ("log_id", "overlay_id"), "@"
_RECIPES = ("shown", "embedded")
_MOST_DEPTH = 12

R = TypeVar("R", bound=Schema)


def objects(tree: Any, depth: int = 0) -> Iterator[Json]:
    """Every JSON object in a tree, parents first, so that a caller may change each as it comes."""
    if depth > _MOST_DEPTH:
        raise Refusal("It is nested too deeply.")
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        if isinstance(child, dict | list):
            yield from objects(child, depth + 1)


def compact(result: R, digits: int = 5) -> R:
    """With a few significant digits: more than the page shows, and a fraction of the length in a link."""
    return result.model_validate(
        json.loads(result.model_dump_json(), parse_float=lambda text: float(f"{float(text):.{digits}g}"))
    )


def result_ids(data: Json) -> set[str]:
    return {holder[name] for holder in objects(data) for name in _RESULT_IDS if holder.get(name)}


def without_results(data: Json) -> Json:
    for holder in objects(data):
        private = [name for name in _LOG_IDS if not str(holder.get(name)).startswith(PUBLIC_MARK)]
        for name in (*_RESULT_IDS, *_OF_THIS_VISIT, *private):
            holder.pop(name, None)
    return data


def rename(data: Json, kind: str, new_name: Callable[[str], str | None]) -> int:
    """Rename the `media` or the `adapters` everywhere in a state, and count those dropped for want of a new name."""

    def renamed(item: Any) -> Any:
        old = item.get("id") if isinstance(item, dict) else item
        new = new_name(old) if isinstance(old, str) else None
        return new and (item | {"id": new} if isinstance(item, dict) else new)

    def rename_in(tree: Any) -> int:
        lost = 0
        for holder in objects(tree):
            if isinstance(holder.get(kind), list):
                items = [renamed(item) for item in holder[kind]]
                holder[kind], lost = [item for item in items if item], lost + sum(not item for item in items)
        return lost

    recipes = {name: data.pop(name) for name in _RECIPES if name in data}
    dropped = rename_in(data)
    for name, recipe in recipes.items():
        lost = rename_in(recipe)
        data[name] = None if lost and kind == "media" else recipe  # an image's tokens mean nothing without it
        dropped += lost
    return dropped


def configured_adapter(name: str) -> str | None:
    return name if any(name in entry.spec.adapters for entry in services.catalogue.offered()) else None


def drop_foreign_models(data: Json) -> list[str]:
    """A stranger's state may name only the models that are offered here. Returns a sentence for each other one."""
    problems = []
    offered = services.catalogue.offered_ids()
    for holder in list(objects(data)):
        holder.pop("adapter", None)  # the page only ever writes `adapters`
        holder.pop("steer", None)
        if holder.get("model") not in (None, *offered):
            problems.append(
                f"This app does not offer the model {str(holder['model'])[:80]}, so its results are left out."
            )
            data.update({name: None for name in _RECIPES if holder is data.get(name)})
            holder.update({"model": None} | ({"adapters": []} if "adapters" in holder else {}))
            for turn in (other for other in objects(data) if other.get("asked") is holder):
                turn["ids"] = []  # another model's tokens; the text stays
    return problems
