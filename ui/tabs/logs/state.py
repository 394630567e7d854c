"""What the browser holds for the Logs tab."""

from typing import Annotated

from pydantic import Field

from tokenglass.rl.rewards.parts import Part, Parts
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Schema
from tokenglass.ui.framework.state import Owners, PrivateId
from tokenglass.ui.tabs.reward_editor import Which
from tokenglass.ui.viewer.state import FOLDS, LogState

_Column = Annotated[str, Field(max_length=1000)] | None  # None leaves the choice to the reader, and "" takes none


class Columns(Schema):
    prompt: _Column = Field(None, title="Prompt")
    reply: _Column = Field(None, title="Reply")
    reward: _Column = Field(None, title="Reward")
    answer: _Column = Field(None, title="Expected answer, if any")
    step: _Column = Field(None, title="Step, if any")
    group: _Column = Field(None, title="Group, if any")
    advantage: _Column = Field(None, title="Advantage, if any")


class LogsState(LogState):
    owners = Owners(
        drafts=("pasted",),
        results=("log_id", "table_id"),
        selection=("view", "report"),
        folds=(*FOLDS, "paste", "columns", "rescore"),
    )

    table_id: PrivateId = None  # of an upload that waits for its columns to be chosen
    columns: Columns = Field(default_factory=Columns)  # until the files have been read with them
    pasted: Annotated[str, Role.VISIT] = Field("", title="Console output")
    report: Annotated[str, Role.VISIT] = ""  # on its way to the clipboard
    reward: Annotated[Parts, Field(min_length=1)] = Field(
        default_factory=lambda: [Part(rule="number")], title="New reward"
    )

    def parts_in(self, which: Which) -> list[Part]:
        return self.reward
