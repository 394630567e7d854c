"""What the browser holds for the Layers tab."""

from typing import Annotated

from pydantic import Field, field_validator

from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.layers.record import Trace
from tokenglass.runtime.requests import EmbedRequest, TraceRequest
from tokenglass.service import stored
from tokenglass.ui.framework.state import AsGiven, Index, Origin, Owners, ResultId, State
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.inputs import TextForm
from tokenglass.ui.tabs.layers.recording import recording


class LayersForm(TextForm):
    text: str = Field("", title="Text to trace")
    backward: bool = Field(True, title="Backward too")


class LayersState(State):
    owners = Owners(
        drafts=("form.text", "texts"),
        results=("shown", "trace_id", "origin", "embedded", "embeddings_id"),
        selection=("layer", "position", "plain_lens"),
        folds=("options", "traces", "table", "architecture", "embeddings"),
    )

    open: dict[str, bool] = Field(default_factory=dict, validate_default=True)
    form: LayersForm = Field(default_factory=LayersForm)
    shown: Annotated[Annotated[TraceRequest, AsGiven] | None, Role.RECIPE] = None
    trace_id: ResultId = None
    origin: Origin[LayersForm] | None = None
    layer: Index | None = None
    position: Index | None = None
    plain_lens: bool = False
    texts: str = Field(default_factory=lambda: examples("layers")[0]["texts"], title="Texts, one on each line")
    embedded: Annotated[Annotated[EmbedRequest, AsGiven] | None, Role.RECIPE] = None
    embeddings_id: ResultId = None

    @field_validator("open")
    @classmethod
    def _traces_unless_folded(cls, opened: dict[str, bool]) -> dict[str, bool]:
        """A link from before they had a fold is about the traces."""
        return {"traces": True} | opened

    @property
    def shows_the_recording(self) -> bool:
        return self.shown is None and self.trace_id is None

    def trace(self) -> Trace:
        return recording().trace if self.shows_the_recording else stored.get_trace(self.trace_id or "")

    def inputs(self) -> Origin[LayersForm]:
        return Origin[LayersForm](form=self.form.model_copy(), bar=self.bar.model_copy())

    def lines(self) -> list[str]:
        return [line for line in self.texts.splitlines() if line.strip()]
