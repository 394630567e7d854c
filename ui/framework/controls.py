"""Inputs for a state's fields. Their labels and ranges are the schema's, so the page offers what the server takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenglass.ui.framework.block_types import Control, ControlKind
from tokenglass.ui.framework.fields import facts_of
from tokenglass.ui.framework.state import State


def _control(kind: ControlKind, state: State, path: str, **options: Any) -> Control:
    facts = facts_of(type(state), path)
    return Control(kind, path, **{"label": facts.title, "hint": facts.find("description")} | options)


def text(state: State, path: str, **options: Any) -> Control:
    return _control("text", state, path, maxlength=facts_of(type(state), path).find("max_length"), **options)


def textarea(state: State, path: str, **options: Any) -> Control:
    if options.get("bare"):
        options.setdefault("placeholder", facts_of(type(state), path).title)
    return _control("textarea", state, path, **options)


def check(state: State, path: str, **options: Any) -> Control:
    return _control("check", state, path, **options)


def select(state: State, path: str, names: Mapping[Any, str], **options: Any) -> Control:
    return _control("select", state, path, options=list(names.items()), **options)


def number(state: State, path: str, **options: Any) -> Control:
    """An empty box means the default, which it then shows faintly."""
    facts = facts_of(type(state), path)
    options.setdefault("placeholder", None if facts.default is None else f"{facts.default:g}")
    low = facts.find("gt") if facts.find("ge") is None else facts.find("ge")
    return _control(
        "number", state, path, min=low, max=facts.highest, step=1 if facts.kind is int else "any", **options
    )


def slider(state: State, path: str, step: float, **options: Any) -> Control:
    facts = facts_of(type(state), path)
    low = facts.find("gt") + step if facts.find("ge") is None else facts.find("ge")
    options.setdefault("fallback", facts.default)
    return _control("slider", state, path, min=low, max=facts.highest, step=step, **options)


def stops(state: State, path: str, names: Sequence[str], **options: Any) -> Control:
    """A slider over a few named places. The field holds a place's number."""
    return _control("slider", state, path, min=0, max=len(names) - 1, step=1, options=list(enumerate(names)), **options)
