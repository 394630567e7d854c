"""Steering's part of the Causes tab's state."""

from typing import Annotated, ClassVar

from pydantic import Field

from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.requests import Name, Strength
from tokenglass.runtime.steering.records import Search, Steering
from tokenglass.runtime.steering.requests import Pooling
from tokenglass.ui.framework.state import Index, Owners, ResultId, State


class SteerForm(Schema):
    positive: str = Field("", title="Texts to steer toward, one on each line")
    negative: str = Field("", title="Texts to steer away from, one on each line")
    layer: Index | None = Field(None, title="Layer")  # None tries several, each at several strengths
    scale: Strength = Field(1.5, title="Strength")
    pooling: Pooling = Field("mean", title="Read each text")
    trial: str = Field("", title="A text to continue")


class SteeringState(State):
    needed_by: ClassVar = dict.fromkeys(("steering", "search", "steered_with"), ("steer",))
    owners = Owners(
        drafts=("steer.positive", "steer.negative", "steer.trial"),
        results=("steering", "vector_id", "steered_model", "search", "searched_ids", "steered_with"),
        folds=("steer",),
    )

    steer: SteerForm = Field(default_factory=SteerForm)
    steering: Steering | None = None  # after a search, the setting that is selected
    vector_id: ResultId = None
    steered_model: str = ""
    search: Search | None = None
    searched_ids: Annotated[list[Name], Role.VISIT] = Field(default_factory=list)  # of the search's vectors
    steered_with: SteerForm | None = None  # None for a vector that was uploaded
