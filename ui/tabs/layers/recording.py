"""The example that the tab opens on, from a real run. It needs neither the model nor its lens."""

from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from tokenglass.runtime.layers.lens import Fit
from tokenglass.runtime.layers.reading import Reading
from tokenglass.runtime.layers.record import Trace
from tokenglass.ui.viewer.recordings import FOLDER

PATH = FOLDER / "layers.json"


@dataclass(frozen=True)
class Recording:
    text: str
    trace: Trace
    kinds: list[str]  # of the layers
    fit: Fit
    fitted: list[Reading]  # by position
    plain: list[Reading]


AS_JSON = TypeAdapter(Recording)


@cache
def recording() -> Recording:
    return AS_JSON.validate_json(PATH.read_bytes())
