"""The Start tab: what this is, a recorded run to play, and the ways in. It runs no model."""

from tokenglass.runtime.base.tasks import Task
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.start import view


def restore(_: State) -> Task[None]:
    yield from ()


TAB = Tab(name="start", title="Start", state=State, draw=view.draw, actions=by_name(Action(restore)))
