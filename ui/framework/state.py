"""What every tab's state has in common, and who may write each part of it. The browser holds the state."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import pydantic_core
from pydantic import BaseModel, Field, PlainSerializer, field_validator

from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.requests import AdapterUse, ModelName, Name, at_most
from tokenglass.ui.framework.blocks import short_name

F = TypeVar("F", bound=Schema)

ShelfKey = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Index = Annotated[int, Field(ge=0, lt=2**31)]
ResultId = Annotated[str | None, Role.RESULT]
LogId = Annotated[Name | None, Role.LOG]
PrivateId = Annotated[str | None, Role.VISIT]  # of an upload, or of something else that no link may name
Fingerprints = Annotated[dict[str, str], Role.VISIT]  # a digest of each input by its label, to tell which have changed
LONGEST_NAME = 40
LONGEST_STEM = LONGEST_NAME - 4  # leaves room for a number

# For a request that is kept to compute a result again. It is stored without the defaults that it never named.
AsGiven = PlainSerializer(lambda request: request.model_dump(exclude_unset=True))


@dataclass(frozen=True)
class Owners:
    """Sorts a state's fields by who writes them. Any field that is not named here is a setting of the visitor's."""

    drafts: tuple[str, ...] = ()  # text being typed: `draw` never sees it, only `hints` does
    results: tuple[str, ...] = ()  # made by actions; replacing one by hand ends the job that was making it
    selection: tuple[str, ...] = ()  # where the visitor is looking, which is not worth a step of Undo
    passing: tuple[str, ...] = ()  # shown only while a job runs
    edits: Mapping[str, str] = field(default_factory=dict)  # a field of the visitor's, and the result that it edits
    folds: tuple[str, ...] = ()  # the names in `open`, where one may be followed by a number

    def __or__(self, other: "Owners") -> "Owners":
        """For a state that is made of two parts."""
        lists = {name: value + getattr(other, name) for name, value in vars(self).items() if name != "edits"}
        return Owners(edits={**self.edits, **other.edits}, **lists)


class AdapterChoice(AdapterUse):
    label: Name = "adapter"


class Bar(Schema):
    """The visitor's model and adapters, which every tab shares."""

    model: ModelName = Field(None, title="Model")
    adapters: Annotated[list[AdapterChoice], at_most("adapters"), Role.ADAPTERS] = Field(
        default_factory=list, title="Adapters"
    )

    def policy(self) -> Json:
        return {"model": self.model, "adapters": [{"id": choice.id, "scale": choice.scale} for choice in self.adapters]}


class Shelved(Schema):
    """An adapter of this visit."""

    id: Name
    model: Name
    label: str = Field("adapter", max_length=LONGEST_NAME, title="Name")
    detail: str = ""
    steps: Index = 0  # of training
    log_id: LogId = None  # of its run, which any tab can then show
    removed: bool = False  # it stays, hidden, so that Undo can bring it back


class Origin(Schema, Generic[F]):
    """The visitor's inputs as they stood when a result was made."""

    form: F
    bar: Bar


class State(Schema):
    owners: ClassVar[Owners] = Owners()
    needed_by: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # large results, and the cards that show each

    bar: Bar = Field(default_factory=Bar)
    shelf: Annotated[dict[ShelfKey, Shelved], Role.VISIT] = Field(default_factory=dict)
    open: dict[str, bool] = Field(default_factory=dict)  # the folds
    note: str = ""  # a line on what is shown
    note_basis: str = ""  # a digest of what the note is true of; empty if it always is

    @field_validator("open")
    @classmethod
    def _known_folds(cls, opened: dict[str, bool]) -> dict[str, bool]:
        return {name: flag for name, flag in opened.items() if name.rstrip("0123456789") in cls.owners.folds}

    def described_by_note(self) -> Any:
        """The fields on which the truth of an example's note depends, as pydantic's `include` takes them."""
        return set()

    @property
    def holds_its_numbers(self) -> bool:
        """If so, a link shows them without the model, and without the adapter that made them."""
        return False

    def pack(self) -> None:
        """Before the state leaves this server: takes in the numbers on screen that only the store holds."""

    def abridged(self) -> Iterator[tuple[Json, str]]:
        """For a link that would be too long: ever smaller values for some fields, each with what is then lost."""
        return iter(())

    def say(self, note: str, *, while_unchanged: bool = False) -> None:
        self.note = note
        self.note_basis = self._digest() if while_unchanged else ""

    def current_note(self) -> str:
        return self.note if self.note_basis in ("", self._digest()) else ""

    def _digest(self) -> str:
        described = self.model_dump_json(include=self.described_by_note())
        same_in_any_language = json.dumps(json.loads(described, parse_int=float), sort_keys=True)
        return hashlib.sha256(same_in_any_language.encode()).hexdigest()[:8]

    def shelve(
        self, adapter_id: str, model: str, label: str, detail: str = "", steps: int = 0, log_id: str | None = None
    ) -> AdapterChoice:
        """Puts an adapter on the shelf under a name that no other has. One that is there keeps its name."""
        key = shelf_key(adapter_id, model)
        if key not in self.shelf:
            taken = {entry.label for entry in self.shelf.values()}
            stem = label[:LONGEST_STEM]
            names = (stem, *(f"{stem} {number}" for number in range(2, len(taken) + 2)))
            self.shelf[key] = Shelved(
                id=adapter_id, model=model, label=next(name for name in names if name not in taken)
            )
        entry = self.shelf[key]
        entry.detail = detail or entry.detail
        entry.log_id = log_id or entry.log_id
        entry.steps = steps
        entry.removed = False
        return AdapterChoice(id=adapter_id, label=entry.label or label)

    def shelved(self, adapter_id: str) -> Shelved | None:
        return next((entry for entry in self.shelf.values() if entry.id == adapter_id), None)

    def adapter_name(self, adapter_id: str) -> str:
        entry = self.shelved(adapter_id)
        chosen = (choice.label for choice in self.bar.adapters if choice.id == adapter_id)
        return (entry.label.strip() if entry else "") or next(chosen, "an adapter")

    def adapter_names(self, uses: Sequence[AdapterUse]) -> list[str]:
        return [self.adapter_name(use.id) + ("" if use.scale == 1 else f" × {use.scale:g}") for use in uses]

    def choices(self, uses: Sequence[AdapterUse]) -> list[AdapterChoice]:
        """For the top bar."""
        return [AdapterChoice(id=use.id, scale=use.scale, label=self.adapter_name(use.id)) for use in uses]

    def without_drafts(self) -> Self:
        blank = self
        for path in self.owners.drafts:
            blank = _emptied(blank, path.split("."))
        return blank

    def become(self, other: Self) -> None:
        for name in type(self).model_fields:
            setattr(self, name, getattr(other, name))


def digest(value: object) -> str:
    """Short, and enough to tell later whether an input has changed."""
    same_in_any_language = json.loads(pydantic_core.to_json(value), parse_int=float)
    return hashlib.sha256(repr(same_in_any_language).encode()).hexdigest()[:8]


def shelf_key(adapter_id: str, model: str) -> str:
    """An id may hold dots, which a field's path may not."""
    return hashlib.sha256(f"{model} {adapter_id}".encode()).hexdigest()[:12]


def labelled_dump(state: State) -> Json:
    """The state for a link or a file. Those have no shelf, so each adapter in use takes its present name along."""
    state.pack()
    data = state.model_dump()
    for choice in data["bar"]["adapters"]:
        choice["label"] = state.adapter_name(choice["id"])
    return data


def speaker(model: str, adapter_names: Sequence[str]) -> str:
    return short_name(model) + (f" with {' + '.join(adapter_names)}" if adapter_names else "")


def _emptied(holder: Any, names: list[str]) -> Any:
    assert isinstance(holder, BaseModel)
    first, *rest = names
    return holder.model_copy(update={first: _emptied(getattr(holder, first), rest) if rest else ""})
