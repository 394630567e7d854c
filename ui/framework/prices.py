"""What a press would ask of the visitor's GPU quota.

An action of several calls states its price. Any other is run, and stopped at the device.
"""

from contextlib import closing
from typing import Any

from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.gpu import Price, Quote
from tokenglass.service.services import services
from tokenglass.ui.framework.block_types import Slot
from tokenglass.ui.framework.blocks import caption
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Action, Hints, Tab
from tokenglass.ui.server.visits import as_visitor


def slot(action: str) -> Slot:
    """The place for an action's price, beside its button."""
    return Slot(f"price of {action}")


def quotes(tab: Tab[Any], state: State, visit: str | None) -> Hints:
    if not any(entry.on_zerogpu for entry in services.catalogue.offered()):
        return {}
    priced = {name: action for name, action in tab.actions.items() if action.is_priced or action.price}
    prices = {name: _total(action, state, visit) for name, action in priced.items()}
    return {slot(name).name: [caption(str(price))] for name, price in prices.items() if price}


def _total(action: Action, state: State, visit: str | None) -> Price | None:
    steps = [Action(function) for function in action.priced_as] or [action]
    parts = [price for step in steps if (price := _price(step, state, visit))]
    return Price(sum(part.calls for part in parts), sum(part.seconds for part in parts)) if parts else None


def _price(action: Action, state: State, visit: str | None) -> Price | None:
    """None where it would be refused, come from the cache, or run on the CPU."""
    try:
        if services.catalogue.entry(state.bar.model).model is None:  # drawing never waits for a download
            return None
        if action.price:
            return action.price(state.model_copy(deep=True))
        with closing(
            as_visitor(action.run(state.model_copy(deep=True), {}), visit=visit, only_asks_price=True)
        ) as task:
            next(task, None)
    except Quote as quote:
        return quote.price
    except Refusal:  # a press says why
        return None
    return None
