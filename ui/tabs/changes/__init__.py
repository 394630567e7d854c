"""The Changes tab: what an adapter changed, or how two models differ, in the replies and inside the model."""

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.changes import actions, view
from tokenglass.ui.tabs.changes.state import ChangesState, first_view
from tokenglass.ui.tabs.reward_editor import EDITOR_ACTIONS

TAB = Tab(
    name="changes",
    title="Changes",
    state=ChangesState,
    draw=view.draw,
    hints=view.hints,
    question="What did training change inside the model?",
    subject=view.subject,
    drivers=view.drivers,
    actions=by_name(
        Action(actions.run, needs=("form", "reward"), is_priced=True),
        Action(actions.arrive),
        Action(actions.restore, on_result=True),
        Action(actions.read, on_result=True, gives_way=True, is_priced=True),
        Action(actions.look_inside, on_result=True),
        Action(actions.test_skill, on_result=True, is_priced=True),
        Action(actions.switch_off, needs=("off",), on_result=True, is_priced=True),
        Action(actions.open_attention),
        Action(actions.open_causes),
        Action(actions.open_circuit),
        Action(actions.show_recording),
        *EDITOR_ACTIONS,
        *EXPIRY_ACTIONS,
    ),
    recorded=first_view,
    fields={"against_model": "form.against_model", "lines": "form.lines", "layers": "off"},
)
