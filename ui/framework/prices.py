"""What a press would ask of the visitor's GPU quota. The action itself is asked, and stopped at the device."""

from contextlib import closing
from typing import Any

from runtime.base.errors import Refusal
from runtime.gpu import Quote
from runtime.services import services
from ui.framework.block_types import Slot
from ui.framework.blocks import caption
from ui.framework.state import State
from ui.framework.tab import Action, Hints, Tab
from ui.server.visits import as_visitor


def slot(action: str) -> Slot:
    """The place for an action's price, beside its button."""
    return Slot(f"price of {action}")


def quotes(tab: Tab[Any], state: State, visit: str | None) -> Hints:
    if not any(entry.on_zerogpu for entry in services.catalogue.offered()):
        return {}
    priced = {name: _seconds(action, state, visit) for name, action in tab.actions.items() if action.is_priced}
    return {slot(name).name: [caption(f"about {seconds} GPU seconds")] for name, seconds in priced.items() if seconds}


def _seconds(action: Action, state: State, visit: str | None) -> int | None:
    """None where it would be refused, come from the cache, or run on the CPU."""
    try:
        if services.catalogue.entry(state.bar.model).model is None:  # drawing never waits for a download
            return None
        with closing(
            as_visitor(action.run(state.model_copy(deep=True), {}), visit=visit, only_asks_price=True)
        ) as task:
            next(task, None)
    except Quote as quote:
        return quote.seconds
    except Refusal:  # a press says why
        return None
    return None
