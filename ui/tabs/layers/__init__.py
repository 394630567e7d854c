"""The Layers tab: traces, the architecture and embeddings."""

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.layers import actions, view
from tokenglass.ui.tabs.layers.state import LayersState

TAB = Tab(
    name="layers",
    title="Layers",
    state=LayersState,
    draw=view.draw,
    hints=view.hints,
    question="What happens to a text on its way through the layers?",
    subject=view.subject,
    drivers=view.drivers,
    actions=by_name(
        Action(actions.run, needs=("form",), is_priced=True),
        Action(actions.restore, on_result=True),
        Action(actions.embed, is_priced=True),
        Action(actions.pick_token),
        *EXPIRY_ACTIONS,
    ),
    example=actions.first_view,
    from_link=actions.from_link,
    fields={"text": "form.text"},
    carry_over=actions.carry_over,
)
