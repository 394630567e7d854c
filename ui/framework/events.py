"""What the browser may ask of a tab: a drawing, its hints alone, a quick action, or a job that streams frames."""

import base64
import json
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import Field

from tokenglass.runtime.base.errors import Refusal, explain
from tokenglass.runtime.base.schema import Json, parse
from tokenglass.runtime.base.tasks import Pace, Task, finish
from tokenglass.runtime.requests import Name
from tokenglass.service.services import services
from tokenglass.ui.framework import messages, prices
from tokenglass.ui.framework.block_types import Block, Mend
from tokenglass.ui.framework.blocks import present
from tokenglass.ui.framework.excerpts import Excerpt, excerpt_of
from tokenglass.ui.framework.expiry import drop_expired
from tokenglass.ui.framework.fields import title_of
from tokenglass.ui.framework.salvage import Problem, salvage
from tokenglass.ui.framework.savings import without_known_parts
from tokenglass.ui.framework.sketching import sketched
from tokenglass.ui.framework.state import Bar, State
from tokenglass.ui.framework.tab import Action, Again, Download, Goto, Outcome, Tab
from tokenglass.ui.server.visits import as_visitor

_FRAME_SECONDS = 0.1
_stops: dict[str, threading.Event] = {}


class _Event(Excerpt):
    """Its excerpt is what is drawn, in an embed."""

    state: Json = Field(default_factory=dict)
    action: Name = "none"
    args: Json = Field(default_factory=dict)
    mend: Mend | None = None
    opening: bool = False  # a first view or a link, which never spends GPU quota
    returning: bool = False  # the page was reloaded, so what it opens with is the visitor's own
    visit: Name | None = None
    known: list[Name] | None = None  # the digests of the large parts that the browser has
    sketches: bool = False  # the browser has no Plotly
    ticket: Name = "none"  # the browser's name for a job, by which it can stop it


def as_text(reply: Json) -> str:
    """A reply travels as one ASCII string.

    Gradio streams a structure as its difference from the last, and gets that wrong for nested lists that shrink. Its
    encoder also fails on huge integers and on half a surrogate pair, and warns of anything like a script tag.
    """
    text = json.dumps(reply, separators=(",", ":"), default=plain)
    return text.replace("<", "\\u003c")


def plain(value: Any) -> Json:
    return value.as_json() if isinstance(value, Block) else vars(value)


def draw(tab: Tab[Any], payload: Any) -> Json:
    event = parse(_Event, payload)
    state, problems = salvage(tab.state, event.state)
    view = excerpt_of(tab, state, event)
    if event.sketches:
        view = sketched(view)
    sent = view if event.known is None else without_known_parts(view, set(event.known), as_text)
    return {"view": sent} | _hints(tab, state, problems, event.visit)


def hints(tab: Tab[Any], payload: Any) -> Json:
    event = parse(_Event, payload)
    return _hints(tab, *salvage(tab.state, event.state), event.visit)


def _hints(tab: Tab[Any], state: State, problems: list[Problem], visit: str | None) -> Json:
    slots = {**tab.hints(state), **prices.quotes(tab, state, visit)}
    return {
        "slots": {name: present(content) for name, content in slots.items()},
        "problems": {
            problem.path: [messages.about_problem(tab.state, problem)] for problem in in_controls(tab, problems)
        },
    }


def in_controls(tab: Tab[Any], problems: list[Problem]) -> list[Problem]:
    """The wrong values that a visitor can have typed."""
    typed = (
        problem for problem in problems if problem.kind == "wrong" and isinstance(problem.value, str | int | float)
    )
    return [problem for problem in typed if title_of(tab.state, problem.path)]


def stop(payload: Any) -> Json:
    if flag := _stops.get(parse(_Event, payload).ticket):
        flag.set()
    return {}


def running(payload: Any) -> Json:
    return {"running": parse(_Event, payload).ticket in _stops}


def file_reply(file: Download) -> Json:
    return {"file": {"name": file.name, "base64": base64.b64encode(file.content).decode()}}


@dataclass
class _Attempt:
    """One action on one state."""

    tab: Tab[Any]
    event: _Event

    def __post_init__(self) -> None:
        if self.event.action not in self.tab.actions:
            raise Refusal("The page asked for something unknown. Reload it.")
        self.action: Action = self.tab.actions[self.event.action]
        self.state, self._problems = salvage(self.tab.state, self.event.state)
        self._before = self.state.model_dump()
        self._changed: set[str] = set()

    def task(self) -> Task[Outcome]:
        event = self.event
        is_public = self.action.is_public or (event.opening and not event.returning)
        may_spend = not (event.opening or self.action.is_public)
        return as_visitor(self._work(), visit=event.visit, may_spend=may_spend, is_public=is_public)

    def _work(self) -> Task[Outcome]:
        args = yield from self._mend()
        return (yield from self.action.run(self.state, args))

    def _mend(self) -> Task[Json]:
        event = self.event
        action = self.action
        if event.mend == "drop_expired":
            drop_expired(self.state, from_results=action.on_result)
            if action.on_result and action.is_job and event.action != "restore":
                yield from self.tab.actions["restore"].run(self.state, {})
        # An example moves the top bar too, so that the bar names the model that answers.
        is_example_on_gpu = action.is_public and services.catalogue.takes_quota(self.state.bar.model)
        if (event.mend == "quota_free" or is_example_on_gpu) and (free := services.catalogue.quota_free()):
            self.state.bar = Bar(model=free.spec.id)
            if action.on_result and self.tab.carry_over:
                return (yield from self.tab.carry_over(self.state, event.action, event.args))
        return event.args

    def objection(self) -> messages.Notice | None:
        """An action never runs on a default in place of a wrong value that the visitor can see."""
        for problem in in_controls(self.tab, self._problems):
            if f"{problem.path}.".startswith(tuple(f"{path}." for path in self.action.needs)):
                return messages.Notice([messages.about_problem(self.tab.state, problem)], problem.path)
        return None

    def failure(self, error: Exception) -> messages.Notice:
        return messages.about_refusal(self.tab, explain(error), self.event.action, self.event.args)

    def changes(self) -> Json:
        """Every field that the action has changed so far, since Gradio may drop a frame."""
        now = self.state.model_dump()
        self._changed |= {name for name, value in now.items() if value != self._before[name]}
        self._changed |= {name for name, result in self.state.owners.edits.items() if result in self._changed}
        return {name: now[name] for name in sorted(self._changed)}


def quick(tab: Tab[Any], payload: Any) -> Json:
    attempt = _Attempt(tab, parse(_Event, payload))
    if attempt.action.is_job:
        raise Refusal("The page asked for something unknown. Reload it.")
    if objection := attempt.objection():
        return {"notice": objection}
    try:
        outcome = finish(attempt.task())
    except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
        return {"notice": attempt.failure(error)}
    reply = {"changes": attempt.changes()}
    if isinstance(outcome, Download):
        return reply | file_reply(outcome)
    return reply | ({"goto": asdict(outcome)} if isinstance(outcome, Goto) else {})


def frames(tab: Tab[Any], payload: Any) -> Iterator[Json]:
    """Runs a job. A frame tells its progress and its changes to the state; the browser then asks for a drawing."""
    ticket = {"ticket": payload.get("ticket") if isinstance(payload, dict) else None}
    try:
        yield from (ticket | frame for frame in _frames(_Attempt(tab, parse(_Event, payload))))
    except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
        yield ticket | {"done": True, "notice": messages.notice(explain(error).message)}


def _frames(attempt: _Attempt) -> Iterator[Json]:
    if objection := attempt.objection():
        yield {"done": True, "notice": objection}
        return
    stopped = _stops[attempt.event.ticket] = threading.Event()
    ending: Json = {"done": True}
    pace = Pace(_FRAME_SECONDS)
    partials = 0
    try:
        with closing(attempt.task()) as task:
            while not stopped.is_set():
                progress = next(task)
                partials += progress.partial is not None  # a stored result can grow while its id stays the same
                if pace.due():
                    status = {"message": progress.message, "fraction": progress.fraction}
                    yield {"progress": status, "partials": partials, "changes": attempt.changes()}
    except StopIteration as end:
        if isinstance(end.value, Download):
            ending |= file_reply(end.value)
        if isinstance(end.value, Goto):
            ending["goto"] = asdict(end.value)
        if isinstance(end.value, Again):
            ending["again"] = asdict(end.value)
    except Exception as error:  # noqa: BLE001 (explain logs what is unexpected)
        ending["notice"] = attempt.failure(error)
    finally:
        _stops.pop(attempt.event.ticket, None)
    yield ending | {"changes": attempt.changes()}


def rules(tab: Tab[Any]) -> Json:
    """What the browser must know to merge a tab's changes with its visitor's."""
    actions = {
        name: {"job": action.is_job, "takes": action.takes, "givesWay": action.gives_way, "cutsIn": action.cuts_in}
        for name, action in tab.actions.items()
    }
    return asdict(tab.state.owners) | {"actions": actions}
