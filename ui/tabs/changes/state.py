"""What the browser holds for the Changes tab. Its results are small, so it holds their numbers too."""

import json
from functools import cache
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tokenglass.rl.changes.answers import Answers
from tokenglass.rl.changes.hand_over import HandOver
from tokenglass.rl.conversations import Turn
from tokenglass.rl.problems.sets import Item
from tokenglass.rl.requests import Samples
from tokenglass.rl.rewards.parts import Part, Parts
from tokenglass.rl.settings import Answer, PromptText, SamplingSettings
from tokenglass.runtime.base.config import RECORDED_ADAPTER, SMALL_MODEL
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.changes.records import ChangedReply, Inside, Remainder
from tokenglass.runtime.changes.replies import Changes
from tokenglass.runtime.requests import AdapterName, AdapterUses, Message, ModelName, Name, TokenIds, at_most
from tokenglass.service.inside import inside
from tokenglass.service.services import services
from tokenglass.ui.framework.portable import compact
from tokenglass.ui.framework.state import AdapterChoice, Bar, Fingerprints, Index, Owners, ResultId, State
from tokenglass.ui.tabs.results import within
from tokenglass.ui.tabs.reward_editor import Which
from tokenglass.ui.viewer.recordings import FOLDER, offered_as

RecordingName = Literal["sums", "tuning"]
RECORDINGS: dict[RecordingName, Path] = {"sums": FOLDER / "changes.json", "tuning": FOLDER / "tuning.json"}
RESULTS = ("answers", "reply", "row", "inside", "skill", "remainder")


class Given(Schema):
    """A problem that came from another tab."""

    messages: Annotated[list[Message], Field(min_length=1), at_most("messages")]
    answer: Answer = ""
    other_answers: Annotated[list[Answer], Field(max_length=100)] = Field(default_factory=list)
    choices: Annotated[list[PromptText], Field(max_length=26)] = Field(default_factory=list)
    columns: Json = Field(default_factory=dict)
    reply_ids: TokenIds = Field(default_factory=list)  # to read, in place of the greedy reply

    @staticmethod
    def of(item: Item) -> "Given":
        fields = {"messages": [turn.as_message() for turn in item.turns], "answer": item.answer}
        rest = {"other_answers": list(item.other_answers), "choices": list(item.choices)}
        return Given.model_validate(fields | rest | {"columns": json.loads(item.row)})

    def item(self) -> Item:
        turns = tuple(Turn(message.role, message.content) for message in self.messages)
        return Item(turns, self.answer, "", tuple(self.other_answers), tuple(self.choices), json.dumps(self.columns))


Problems = Annotated[list[Given], at_most("compared_problems")]


class ChangesForm(SamplingSettings):
    source: Literal["given", "lines"] = Field("lines", title="Prompts")
    given: Problems = Field(default_factory=list, title="Prompts")
    given_as: str = Field("", max_length=100, title="Prompts")  # such as "held-out problems"
    lines: str = Field("", title="Your prompts, one on each line, with any answer after “ | ”")
    against: AdapterName = Field(None, title="Against")
    against_model: ModelName = Field(None, title="Other model")
    samples: Samples = 8


class Side(Schema):
    adapters: AdapterUses = Field(default_factory=list)
    count: Index  # a link may lose some of them
    name: str
    model: ModelName = None  # only where it is another than the comparison's


class Asked(Schema):
    """The comparison that the results are of."""

    model: Annotated[Name, Role.MODEL]
    after: Side
    before: Side
    drawing: SamplingSettings
    problems: Annotated[Problems, Field(min_length=1)]
    noun: str  # for the problems
    reward: Parts
    is_unscorable: bool = False  # there was a reward, but it could score none of the problems
    fingerprints: Fingerprints = Field(default_factory=dict)

    @property
    def has_two_models(self) -> bool:
        return self.before.model is not None

    def writer(self, article: str = "the") -> str:
        """What a sentence calls the side that came after."""
        return self.after.name if self.has_two_models else f"{article} adapter"


class Findings(Schema):
    shown: Annotated[Asked | None, Role.RECIPE] = None
    answers: Answers | None = None
    row: Index = 0  # the problem that `reply` answers; those after the last are the unrelated texts
    reply: ChangedReply | None = None
    inside: Inside | None = None
    skill: HandOver | None = None
    remainder: Remainder | None = None


class Head(Schema):
    layer: Index = 0
    head: Index = 0


class ChangesState(State, Findings):
    needed_by: ClassVar = {
        "answers": ("replies", "tokens"),
        "reply": ("tokens", "network"),
        "inside": ("network",),
        "skill": ("skill",),
    }
    owners = Owners(
        drafts=("form.lines",),
        results=("shown", *RESULTS, "is_recorded", "recording_name", "detail_id"),
        selection=("position", "checkpoint", "part", "cut"),
        folds=("all", "unrelated", "settings", "along", "set", "skill", "network", "heads"),
    )

    form: ChangesForm = Field(default_factory=ChangesForm)
    reward: Parts = Field(default_factory=list, title="Reward")
    is_recorded: bool = False  # what is not here is the recording's, which keeps a link short
    recording_name: RecordingName = "sums"
    detail_id: ResultId = None
    position: Index | None = None
    checkpoint: Index | None = Field(None, title="Training step")
    part: Head | None = None
    cut: Index | None = Field(None, title="Hand over after")
    off: str = Field("", max_length=200, title="Switch the adapter off in layers")

    @property
    def holds_its_numbers(self) -> bool:
        return True

    def parts_in(self, _: Which) -> list[Part]:
        return self.reward

    def findings(self) -> Findings:
        own = {name: getattr(self, name) for name in Findings.model_fields}
        if not self.is_recorded:
            return Findings.model_construct(**own)
        replaced = ("row", "reply", "inside", "remainder") if self.reply else ("inside", "remainder")
        newer = {name: own[name] for name in replaced if self.reply or own[name]}
        return recording(self.recording_name).model_copy(update=newer)

    def chosen(self, reply: ChangedReply) -> int:
        return reply.largest if self.position is None else within(self.position, len(reply.tokens))

    def inside_of(self, found: Findings) -> Inside | None:
        """For the chosen token: as it was kept, or from the runs if those are still here."""
        if found.reply is None or not found.reply.is_alike:
            return None
        position = self.chosen(found.reply)
        detail = services.store.find(self.detail_id or "", Changes)
        if found.inside and found.inside.position == position:
            return found.inside
        is_of_this_reply = detail is not None and detail.numbers.ids == found.reply.ids
        return compact(inside(detail, position), 3) if detail and is_of_this_reply else None

    def pack(self) -> None:
        found = self.findings()
        if (now := self.inside_of(found)) != found.inside and now:
            self.inside = now


@cache
def recording(name: RecordingName = "sums") -> Findings:
    """With its models under the names that they have here."""
    found = Findings.model_validate_json(RECORDINGS[name].read_bytes())
    asked = found.shown
    assert asked is not None
    if asked.before.model:
        asked.model = offered_as(asked.model) or asked.model
        asked.before.model = offered_as(asked.before.model) or asked.before.model
    elif bar := recorded_bar():
        asked.model = bar.model or ""
    return found


def recorded_bar() -> Bar | None:
    """The recorded adapter on its model, if that is offered: on the CPU, where there is a choice."""
    offered = [entry for entry in services.catalogue.offered() if RECORDED_ADAPTER in entry.spec.adapters]
    if not offered:
        return None
    entry = min(offered, key=lambda entry: (entry.on_zerogpu, entry.spec.id != SMALL_MODEL))
    return Bar(model=entry.spec.id, adapters=[AdapterChoice(id=RECORDED_ADAPTER, label="the recorded sums run")])


def first_view(name: RecordingName = "sums") -> ChangesState:
    found = recording(name)
    asked = found.shown
    assert asked is not None
    form = ChangesForm(**asked.drawing.model_dump(), source="given", given=asked.problems, given_as=asked.noun)
    if asked.before.model in services.catalogue.offered_ids():
        form.against_model = asked.before.model
    return ChangesState(is_recorded=True, recording_name=name, form=form, reward=asked.reward).model_copy(deep=True)
