"""What a tab is: a state that the browser holds, functions that draw it, and actions that change it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, get_type_hints

from tokenglass.rl.problems.lines import with_line_breaks
from tokenglass.runtime.base.schema import Json, Schema, parse
from tokenglass.runtime.base.tasks import Task, as_task
from tokenglass.service.gpu import Price
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.framework.state import State

S = TypeVar("S", bound=State)
Hints = Mapping[str, Iterable[Child]]


@dataclass(frozen=True)
class Goto:
    """An action's request to go on in another tab."""

    tab: str
    assign: Mapping[str, Any]
    action: str | None = None
    add: Mapping[str, str] = field(default_factory=dict)  # text that goes in front of what a draft holds
    args: Mapping[str, Any] = field(default_factory=dict)  # for the action


@dataclass(frozen=True)
class Download:
    name: str
    content: bytes


@dataclass(frozen=True)
class Again:
    """A job's request to go on with another action of its tab, on the state as the job has left it.

    The browser starts it as a new Gradio event, which alone brings a new ZeroGPU token. For Stop, progress and Undo it
    is the same job.
    """

    action: str
    args: Mapping[str, Any] = field(default_factory=dict)


Outcome = Goto | Download | Again | None


@dataclass(frozen=True)
class Action:
    """A function of the state and, if it has a parameter `args`, of the button's arguments in that schema.

    A generator is a job: it may use the model, waits for the tab's other jobs, and can be stopped. Any other function
    is answered at once, also while a job runs.
    """

    function: Callable[..., Task[Outcome] | Outcome]
    needs: tuple[str, ...] = ()  # fields, or forms, that must be valid
    takes: tuple[str, ...] = ()  # emptied in the browser at the press, and given back unless the job empties them too
    on_result: bool = False  # it works on what is shown, not on the inputs
    gives_way: bool = False  # the next job stops it, rather than wait
    cuts_in: bool = False  # it stops the job that runs, rather than wait
    is_public: bool = False  # an example: its result is the same for everybody, may be shared, and takes no quota
    is_priced: bool = False  # on ZeroGPU its button says what it would ask for; see `prices`
    priced_as: tuple[Callable[[Any], Task[Any]], ...] = ()  # its steps, if each makes at most one GPU call
    price: Callable[[Any], Price | None] | None = None  # of the state, for an action that makes several GPU calls

    @property
    def is_job(self) -> bool:
        return inspect.isgeneratorfunction(self.function)

    @property
    def args_schema(self) -> type[Schema] | None:
        return get_type_hints(self.function).get("args")

    def run(self, state: State, args: Json) -> Task[Outcome]:
        schema = self.args_schema
        return (yield from as_task(self.function(state, parse(schema, args)) if schema else self.function(state)))


@dataclass(frozen=True)
class Subject:
    """What a result is of, for where the inputs are not shown: an embed, a download, a post."""

    prompt: str
    maker: str  # the model, with every adapter and intervention


@dataclass(frozen=True)
class Tab(Generic[S]):
    """Every tab has the jobs `run`, its main one, and `restore`, which computes again what its state shows."""

    name: str
    title: str
    state: type[S]
    draw: Callable[[S], Iterable[Child]]
    actions: Mapping[str, Action]
    hints: Callable[[S], Hints] = lambda _: {}  # the content of each slot; it must be quick, as it follows typing
    question: str = ""  # that the tab answers
    subject: Callable[[S], Subject | None] = lambda _: None
    card_subjects: Mapping[str, Callable[[S], Subject | None]] = field(default_factory=dict)  # where a card's differs
    drivers: Callable[[S, str], Iterable[Child]] = lambda *_: ()  # the controls outside a card that it depends on
    card: Callable[[S, str], Child] = lambda *_: None  # draws one card, where that is much quicker than all of them
    example: Callable[[str], S] | None = None  # the first view, on the model named
    recorded: Callable[[], S] | None = None  # a first view that needs no model
    from_link: Callable[[S, Mapping[str, Any]], None] | None = None  # applies a link's plain parameters
    fields: Mapping[str, str] = field(default_factory=dict)  # a request's field, and its path here if the name differs
    # Moves what is shown to the bar's model, by its text. Takes an action's name and args, and returns args that fit.
    carry_over: Callable[[S, str, Json], Task[Json]] | None = None


def by_name(*actions: Action) -> dict[str, Action]:
    return {action.function.__name__: action for action in actions}


def typed_lines(text: str) -> list[str]:
    r"""Texts that are typed one on each line, with \n for a line break inside one."""
    return [with_line_breaks(line) for line in text.split("\n") if line]
