"""Records the circuits of the Causes tab's examples, by pressing its own buttons."""

from typing import Any

from tokenglass.runtime.base.tasks import finish
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.causes import actions
from tokenglass.ui.tabs.causes.graph.actions import find_circuit
from tokenglass.ui.tabs.causes.recordings import Recording, path_of
from tokenglass.ui.tabs.causes.state import CausesForm, CausesState, PatchingForm

CIRCUITS = {path_of(each["recording"]).stem: each for each in examples("causes") if "recording" in each}


def record_circuit(example: dict[str, Any]) -> None:
    state = CausesState(bar=Bar(model=example["model"]), form=CausesForm(**example["form"]))
    finish(find_circuit(state))
    if "patching" in example:
        state.patching = PatchingForm(**example["patching"])
        finish(actions.sweep(state))
    recording = Recording.model_validate({name: getattr(state, name) for name in Recording.model_fields})
    path_of(example["recording"]).write_text(recording.model_dump_json(), encoding="utf-8")
    print(example["title"], {point.edges: point.faithfulness for point in recording.found.curve}, flush=True)
