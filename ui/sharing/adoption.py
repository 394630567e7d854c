"""Takes in a state from a link or a file."""

from typing import Any

from tokenglass.runtime.base.schema import Json
from tokenglass.service.services import services
from tokenglass.ui.framework import portable
from tokenglass.ui.framework.messages import sentence_for
from tokenglass.ui.framework.salvage import salvage
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Tab

_MOST_SENTENCES = 4


def adopt(tab: Tab[Any], data: Json) -> tuple[State, list[str]]:
    """As much of a stranger's state as is valid here, and a sentence for each thing that is not."""
    sentences = portable.drop_foreign_models(tab.state, portable.without_results(tab.state, data))
    state, problems = salvage(tab.state, data)
    for problem in problems:
        if problem.kind == "unknown":
            sentences.append("Fields that this app does not know are left out.")
        else:
            sentences.append(f"Left out: {sentence_for(tab.state, problem)}")
    for choice in state.bar.adapters:
        if portable.configured_adapter(choice.id):
            state.shelve(choice.id, state.bar.model or services.catalogue.default().spec.id, choice.label)
    return state, list(dict.fromkeys(sentences))[:_MOST_SENTENCES]
