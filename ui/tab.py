"""What a tab is: a state that the browser holds, a function that draws it, and actions that change it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from runtime.errors import Refusal
from runtime.requests import AdapterUse, Name, at_most
from runtime.schema import Schema
from runtime.tasks import Task
from runtime.views import blocks
from runtime.views.blocks import Block, Child

# What a visitor is typing. It may be wrong for now, and is validated by the request that it becomes.
Form = dict[str, Any]


class AdapterChoice(AdapterUse):
    label: Name = "adapter"


class Bar(Schema):
    """The visitor's model and adapters, which every tab shares."""

    model: Name | None = None
    adapters: Annotated[list[AdapterChoice], at_most("adapters")] = Field(default_factory=list)

    def policy(self) -> Form:
        return {"model": self.model, "adapters": [{"id": own.id, "scale": own.scale} for own in self.adapters]}


class State(Schema):
    bar: Bar = Field(default_factory=Bar)
    open: dict[str, bool] = Field(default_factory=dict)  # the folds
    note: str = ""  # a line on what is shown


@dataclass(frozen=True)
class Goto:
    """An action's request to go on in another tab."""

    tab: str
    assign: Mapping[str, Any]
    action: str | None = None


@dataclass(frozen=True)
class Download:
    name: str
    content: bytes


S = TypeVar("S", bound=State)
Outcome = Goto | None
Action = Callable[[S, Form], Task[Outcome] | Outcome]


@dataclass(frozen=True)
class Tab(Generic[S]):
    """Every tab has the actions `run`, its main job, and `restore`, which computes again what its state shows."""

    name: str
    title: str
    state: type[S]
    draw: Callable[[S], Iterable[Child]]
    actions: Mapping[str, Action[S]]
    example: Callable[[str], S] | None = None  # the first view, on the model named
    from_link: Callable[[S, Mapping[str, Any]], None] | None = None  # applies a link's plain parameters
    downloads: Mapping[str, Callable[[S], Download]] = field(default_factory=dict)
    repeatable: tuple[str, ...] = ()  # actions that, like `run`, can be tried again on another model or mode


def by_name(*actions: Action[S]) -> dict[str, Action[S]]:
    return {action.__name__: action for action in actions}


def filled(form: Form) -> Form:
    """An empty box means the default."""
    return {name: value for name, value in form.items() if value is not None}


def only(form: Form, schema: type[Schema]) -> Form:
    """The fields that a request of this kind takes."""
    return {name: value for name, value in form.items() if name in schema.model_fields}


def typed_lines(text: str) -> list[str]:
    r"""Texts that are typed one on each line, with \n for a line break inside one."""
    return [line.replace("\\n", "\n") for line in text.split("\n") if line]


def guarded(content: Callable[[], Iterable[Child]]) -> list[Child]:
    """A part of the page, or in its place the reason why it cannot be drawn."""
    try:
        return list(content())
    except Refusal as refusal:
        return [_expired() if refusal.remedy == "rerun" else blocks.text(refusal.message, "warning")]


def _expired() -> Block:
    again = blocks.button("Run it again", "restore")
    return blocks.box("notice", blocks.text("This result has expired. Your input and settings are kept."), again)
