"""The circuits that come with the app. `make examples` finds them again."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.records import Attribution, Sweep
from tokenglass.runtime.causes.requests import AttributeRequest
from tokenglass.ui.framework.state import AsGiven
from tokenglass.ui.tabs.causes.graph.records import DrawnCircuit
from tokenglass.ui.viewer.recordings import FOLDER

RecordingName = Literal["names", "years", "pronouns"]


class Recording(Schema):
    shown: Annotated[AttributeRequest, AsGiven]
    found: DrawnCircuit
    attribution: Attribution
    swept: Sweep | None


def path_of(name: RecordingName) -> Path:
    return FOLDER / f"circuit-{name}.json"


@cache
def recorded(name: RecordingName) -> Recording:
    return Recording.model_validate_json(path_of(name).read_bytes())
