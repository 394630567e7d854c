"""What stands around any result: who made it, whether its inputs have changed since, and why it is missing."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.requests import AdapterUse, PolicyRequest
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Block, Button, Slot, Text
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.framework.messages import in_place_of_a_result, label_of
from tokenglass.ui.framework.state import Bar, Origin, State, speaker


def guarded(content: Callable[[], Iterable[Child]]) -> list[Child]:
    """A part of the page, or in its place the reason why it cannot be drawn."""
    try:
        return list(content())
    except Refusal as refusal:
        return [in_place_of_a_result(refusal)]


def pending() -> Block:
    """For a view that is known, from a link or an example, but whose computing was stopped."""
    return blocks.box("row pending", blocks.caption("This view is not computed yet."), Button("Compute it", "restore"))


def made_by(state: State, model: str, recipe: PolicyRequest | Bar | None) -> str:
    return speaker(model, state.adapter_names(recipe.adapters if recipe else []))


def provenance(maker: str, *remarks: str, slot: str = "outdated") -> Block:
    return blocks.box("provenance", Text(maker, "badge"), blocks.caption(" ".join(filter(None, remarks))), Slot(slot))


def changed_fields(state: State, name: str, then: Schema, ignored: Collection[str] = ()) -> list[str]:
    """The labels of the fields in which one of the state's forms differs from what it was."""
    now = getattr(state, name)
    fields = [field for field in type(now).model_fields if field not in ignored]
    changed = [field for field in fields if getattr(now, field) != getattr(then, field, None)]
    return [label_of(type(state), f"{name}.{field}") for field in changed]


def off_default(state: State, name: str, ignored: Collection[str] = ()) -> list[str]:
    """Each setting of one of the state's forms that is not as it opens, for the title of the fold that hides it."""
    form = getattr(state, name)
    phrases = []
    for field, facts in type(form).model_fields.items():
        value = getattr(form, field)
        if field not in ignored and value != facts.get_default(call_default_factory=True):
            phrases.append(f"{label_of(type(state), f'{name}.{field}')} {_as_shown(value)}")
    return phrases


def _as_shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, str):
        return blocks.excerpt(value, 24)
    if isinstance(value, list):
        return f"({len(value)})"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def changed_policy(now: Bar, then: Bar, model_used: str | None) -> list[str]:
    default = services.catalogue.default().spec.id
    if (now.model or default) not in (then.model or default, model_used):
        return ["Model"]
    return [] if _uses(now.adapters) == _uses(then.adapters) else ["Adapters"]


def _uses(adapters: Sequence[AdapterUse]) -> list[tuple[str, float]]:
    return [(use.id, use.scale) for use in adapters]


def changed_since(
    state: State, origin: Origin[Any] | None, recipe: PolicyRequest | None, ignored: Collection[str] = ()
) -> list[str]:
    if origin is None or recipe is None:
        return []
    return changed_fields(state, "form", origin.form, ignored) + changed_policy(state.bar, origin.bar, recipe.model)


def outdated(labels: Sequence[str], button: str, about: str = "") -> Iterator[Block]:
    since = "Made with the adapters of that time" if list(labels) == ["Adapters"] else "As of your earlier input"
    if labels:
        yield Text(f"{since}. Changed since: {', '.join(labels)}. {about}Press {button} to update it.", "outdated")


def within(index: int | None, count: int) -> int:
    """A selection that may stem from a longer text or a larger model. None means the last."""
    return count - 1 if index is None else min(index, count - 1)
