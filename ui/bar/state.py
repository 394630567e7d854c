"""What the browser holds for the top bar."""

from pydantic import Field

from runtime.adapters.peft_files import Alpha
from ui.framework.state import Owners, State


class BarState(State):
    owners = Owners(drafts=("typed_model", "typed_adapter"), selection=("alpha",), folds=("models", "shelf"))

    typed_model: str = Field("", title="A model on the Hub")
    typed_adapter: str = Field("", title="An adapter on the Hub")
    alpha: Alpha | None = Field(None, title="Alpha", description="Leave it empty to use the config's")
