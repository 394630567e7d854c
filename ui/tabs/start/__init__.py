"""The Start tab: what this is, a recorded run to play, a short course, and the ways in. It runs no model."""

from tokenglass.runtime.base.tasks import Task
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.start import view
from tokenglass.ui.tabs.start.state import StartState, from_link


def restore(_: StartState) -> Task[None]:
    yield from ()


TAB = Tab(
    name="start",
    title="Start",
    state=StartState,
    draw=view.draw,
    actions=by_name(Action(restore)),
    from_link=from_link,
)
