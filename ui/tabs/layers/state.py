"""What the browser holds for the Layers tab."""

from pydantic import Field, NonNegativeInt

from ui.assets import examples
from ui.tab import Form, State


class LayersState(State):
    form: Form = Field(
        default_factory=lambda: {"mode": "raw", "text": "", "thinking": False, "backward": True, "max_new_tokens": 0}
    )
    shown: Form | None = None
    trace_id: str | None = None
    layer: NonNegativeInt | None = None
    position: NonNegativeInt | None = None
    texts: str = Field(default_factory=lambda: examples("layers")[0]["texts"])
    embedded: Form | None = None
    embeddings_id: str | None = None
