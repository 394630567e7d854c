"""What the browser holds for the Layers tab."""

from typing import Annotated

from pydantic import Field

from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.requests import EmbedRequest, TraceRequest
from tokenglass.ui.framework.state import AsGiven, Index, Origin, Owners, ResultId, State
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs.inputs import TextForm


class LayersForm(TextForm):
    text: str = Field("", title="Text to trace")
    backward: bool = Field(True, title="Backward too")


class LayersState(State):
    owners = Owners(
        drafts=("form.text", "texts"),
        results=("shown", "trace_id", "origin", "embedded", "embeddings_id"),
        selection=("layer", "position"),
        folds=("table", "embeddings"),
    )

    form: LayersForm = Field(default_factory=LayersForm)
    shown: Annotated[Annotated[TraceRequest, AsGiven] | None, Role.RECIPE] = None
    trace_id: ResultId = None
    origin: Origin[LayersForm] | None = None
    layer: Index | None = None
    position: Index | None = None
    texts: str = Field(default_factory=lambda: examples("layers")[0]["texts"], title="Texts, one on each line")
    embedded: Annotated[Annotated[EmbedRequest, AsGiven] | None, Role.RECIPE] = None
    embeddings_id: ResultId = None

    def inputs(self) -> Origin[LayersForm]:
        return Origin[LayersForm](form=self.form.model_copy(), bar=self.bar.model_copy())

    def lines(self) -> list[str]:
        return [line for line in self.texts.splitlines() if line.strip()]
