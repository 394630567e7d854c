"""Which log is shown, and where in it the visitor is looking."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from tokenglass.rl.logs.browsing import Cut, Filter
from tokenglass.rl.logs.digest import ESTIMATORS, Weights, usual_estimator
from tokenglass.rl.logs.following import FollowedFolder
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import OneOf, Schema
from tokenglass.runtime.requests import Name
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.state import LONGEST_STEM, Index, LogId, Shelved, State
from tokenglass.ui.viewer import recordings
from tokenglass.ui.viewer.origins import Among
from tokenglass.ui.viewer.smoothing import STRENGTHS, USUAL

FOLDER_ID = f"{PUBLIC_MARK}folder"
_INSIDE_CARDS = ("compared", "earlier", "reasoning", "rest", "checked", "turns", "tokens", "ends")
FOLDS = ("findings", "run", "replies", "groups", "weights", "files", *_INSIDE_CARDS)
OVERLAYS = ("overlay_id", "second_overlay_id", "third_overlay_id")
MOST_CURVES = 16
_FILTERS = ("step", "kind", "finding", "prompt_of", "among", "failing_tool", "group", "sorted_among")
UNFILTERED = {**{f"view.{name}": None for name in _FILTERS}, "view.search": "", "view.page": 0, "open.groups": True}

_MOST_SEEN = 20
_Weight = Annotated[float | None, Field(ge=-1e6, le=1e6, title="Weight")]


class Viewing(Cut, Filter):
    page: Index = 0
    group: Index | None = None
    sorted_among: Index | None = None  # so many groups when the order was chosen; the first of those stays open
    weights: dict[Annotated[str, Field(pattern=r"^\d{1,4}$")], _Weight] = Field(default_factory=dict)  # by part
    estimator: Annotated[str, OneOf(ESTIMATORS)] | None = Field(None, title="Advantages")
    overlay_id: LogId = Field(None, title="Compare with")
    second_overlay_id: LogId = Field(None, title="and with")
    third_overlay_id: LogId = Field(None, title="and also with")
    smoothing: Annotated[str, OneOf(STRENGTHS)] = Field(USUAL, title="Smoothing")
    # Below the reward's; None leaves the choice to the diagnosis.
    curves: Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=MOST_CURVES)] | None = None
    span: Annotated[list[Index], Field(min_length=2, max_length=4)] | None = None  # as `Zoom` sets it
    marked: Annotated[str, Field(max_length=40)] | None = None  # the kind of finding that stands out on the curves
    among: Among | None = None  # only these groups of a log that was scored again
    failing_tool: Annotated[str, Field(max_length=200)] | None = None  # only groups in which it gave an error
    reply: Index = 0  # of a step's example, and the token in it
    token: Index | None = None
    colour: Literal["none", "logprobs", "entropies"] = Field("logprobs", title="Colour the replies by")

    def overlays(self, beside: str | None) -> list[str]:
        named = dict.fromkeys(getattr(self, name) for name in OVERLAYS)
        return [log_id for log_id in named if log_id and log_id != beside]

    def for_another_log(self) -> Self:
        return type(self)(**self.model_dump(include={*OVERLAYS, "smoothing"}))

    def weights_for(self, log: Log) -> Weights:
        if not log.has_rollouts:
            return None
        edits = [self.weights.get(str(at)) for at in range(len(log.weights))]
        if all(edit is None for edit in edits):
            return None
        return tuple(usual if edit is None else edit for usual, edit in zip(log.weights.values(), edits, strict=True))

    def estimator_for(self, log: Log) -> str:
        return self.estimator or usual_estimator(log)


class Seen(Schema):
    id: Name
    name: str = Field(title="Name")


class LogState(State):
    log_id: LogId = Field(None, title="Run")  # in the store, or the name of one that the app has itself
    view: Viewing = Field(default_factory=Viewing)
    seen: Annotated[list[Seen], Field(max_length=_MOST_SEEN), Role.VISIT] = Field(
        default_factory=list
    )  # this visit's logs

    def log(self) -> Log:
        return self.named(self.log_id or "")

    def named(self, log_id: str) -> Log:
        """The log under the name that it has in this visit."""
        log = log_named(log_id)
        name = self._own_logs().get(log_id, "")
        is_cut = len(name) >= LONGEST_STEM - 1 and log.name.startswith(name)  # to fit the shelf
        return log.called(name) if name and not is_cut else log

    def name_field(self) -> str | None:
        """Where the shown log's name is kept. A run and its adapter have one name."""
        on_shelf = (f"shelf.{key}.label" for key, entry in self._runs_on_shelf().items() if entry.log_id == self.log_id)
        seen = (f"seen.{at}.name" for at, each in enumerate(self.seen) if each.id == self.log_id)
        return next(on_shelf, None) or next(seen, None)

    def _runs_on_shelf(self) -> dict[str, Shelved]:
        return {key: entry for key, entry in self.shelf.items() if entry.log_id and not entry.removed}

    def _own_logs(self) -> dict[str, str]:
        seen = {each.id: each.name.strip() for each in reversed(self.seen)}
        return seen | {str(entry.log_id): entry.label.strip() for entry in self._runs_on_shelf().values()}

    def show(self, log_id: str, name: str, *, replacing: str | None = None) -> None:
        others = [seen for seen in self.seen if seen.id != replacing]
        if any(seen.id == log_id for seen in self.seen):  # the visitor may have chosen another since
            return
        names = (name, *(f"{name} ({number})" for number in range(2, len(others) + 2)))
        free = next(name for name in names if name not in {seen.name for seen in others})
        self.seen = [*others, Seen(id=log_id, name=free)][-_MOST_SEEN:]
        self.log_id = log_id
        self.view = self.view.for_another_log()

    def known_logs(self) -> dict[str, str]:
        """Each one's name, by id."""
        folder = {FOLDER_ID: f"Folder: {Path(services.config.logs).resolve().name}"} if services.config.logs else {}
        recorded = {PUBLIC_MARK + name: f"Recorded: {title}" for name, title in recordings.TITLES.items()}
        return {log_id: name or "No name" for log_id, name in self._own_logs().items()} | folder | recorded


@cache
def _followed(folder: str) -> FollowedFolder:
    return FollowedFolder(Path(folder).expanduser().resolve())


def log_named(log_id: str) -> Log:
    name = log_id.removeprefix(PUBLIC_MARK)
    if log_id == FOLDER_ID and services.config.logs:
        return _followed(services.config.logs).log()
    if name in recordings.TITLES:
        return recordings.recorded(name)
    if (log := services.store.find(log_id, Log)) is None:
        raise Refusal("This log has expired: the server was restarted, or it lay unused for too long.")
    return log
