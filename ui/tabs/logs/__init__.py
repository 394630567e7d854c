"""The Logs tab: another trainer's run, and why it is not learning."""

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.logs import actions, view
from tokenglass.ui.tabs.logs.state import LogsState
from tokenglass.ui.tabs.reward_editor import EDITOR_ACTIONS
from tokenglass.ui.viewer.actions import VIEWER_ACTIONS
from tokenglass.ui.viewer.view import drivers, subject

TAB = Tab(
    name="logs",
    title="Logs",
    state=LogsState,
    draw=view.draw,
    question="Why is my run not learning?",
    subject=subject,
    drivers=drivers,
    actions=by_name(
        Action(actions.upload),
        Action(actions.run),
        Action(actions.paste),
        Action(actions.rescore, needs=("reward",)),
        Action(actions.report_file, needs=("view",)),
        *EDITOR_ACTIONS,
        *VIEWER_ACTIONS,
        *EXPIRY_ACTIONS,
    ),
    recorded=actions.first_view,
)
