"""Steering's part of the Causes tab's state."""

from typing import ClassVar

from pydantic import Field

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.records import Steering
from tokenglass.runtime.requests import Strength
from tokenglass.ui.framework.state import Index, Owners, ResultId, State


class SteerForm(Schema):
    positive: str = Field("", title="Texts to steer toward, one on each line")
    negative: str = Field("", title="Texts to steer away from, one on each line")
    layer: Index | None = Field(None, title="Layer")
    scale: Strength = Field(1.5, title="Strength")
    trial: str = Field("", title="A text to continue")


class SteeringState(State):
    needed_by: ClassVar = {"steering": ("steer",)}
    owners = Owners(
        drafts=("steer.positive", "steer.negative", "steer.trial"),
        results=("steering", "vector_id", "steered_model"),
        folds=("steer",),
    )

    steer: SteerForm = Field(default_factory=SteerForm)
    steering: Steering | None = None
    vector_id: ResultId = None
    steered_model: str = ""
