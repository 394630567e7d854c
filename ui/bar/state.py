"""What the browser holds for the top bar."""

from typing import Annotated

from pydantic import Field

from tokenglass.runtime.adapters.peft_files import Alpha
from tokenglass.runtime.base.schema import OneOf
from tokenglass.ui.framework.state import Owners, State

PAGES = {
    "guide": "Guide",
    "tutorial": "Tutorial",
    "causes": "Causes",
    "rl": "RL mathematics",
    "training": "Training",
    "methods": "Methods",
    "logs": "Logs",
    "changes": "Changes",
    "sharing": "Sharing",
    "api": "API",
    "python": "Python",
}


class BarState(State):
    owners = Owners(
        drafts=("typed_model", "typed_adapter"), selection=("alpha", "page"), folds=("models", "shelf", "guide")
    )

    typed_model: str = Field("", title="A model on the Hub")
    typed_adapter: str = Field("", title="An adapter on the Hub")
    page: Annotated[str, OneOf(PAGES)] = "guide"
    alpha: Alpha | None = Field(None, title="Alpha", description="Leave it empty to use the config's")
