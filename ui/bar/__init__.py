"""The slim bar above the tabs: the visitor's model, the shelf of adapters, Undo and Share."""

from tokenglass.ui.bar import actions, view
from tokenglass.ui.bar.state import BarState
from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name

TAB = Tab(
    name="bar",
    title="Model",
    state=BarState,
    draw=view.draw,
    actions=by_name(
        Action(actions.run, gives_way=True),
        Action(actions.open_model, gives_way=True),
        Action(actions.unload),
        Action(actions.upload_adapter, needs=("alpha",)),
        Action(actions.add_adapter, gives_way=True),
        Action(actions.open_view),
        Action(actions.download),
        Action(actions.write_post),
        *EXPIRY_ACTIONS,
    ),
    fields={"adapter": "typed_adapter"},
)
