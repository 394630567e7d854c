"""What the browser holds for the Logs tab."""

from pydantic import Field

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.requests import Name
from tokenglass.ui.framework.state import Owners, PrivateId
from tokenglass.ui.viewer.state import FOLDS, LogState


class Columns(Schema):
    prompt: Name | None = Field(None, title="Prompt")
    reply: Name | None = Field(None, title="Reply")
    reward: Name | None = Field(None, title="Reward")
    answer: Name | None = Field(None, title="Expected answer, if any")
    step: Name | None = Field(None, title="Step, if any")


class LogsState(LogState):
    owners = Owners(results=("log_id", "table_id"), selection=("view",), folds=FOLDS)

    table_id: PrivateId = None  # of an upload that waits for its columns to be chosen
    columns: Columns = Field(default_factory=Columns)
