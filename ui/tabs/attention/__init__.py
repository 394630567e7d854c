"""The Attention tab: maps, the logit lens and the next token."""

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.attention import actions, effects, view
from tokenglass.ui.tabs.attention.state import AttentionState

TAB = Tab(
    name="attention",
    title="Attention",
    state=AttentionState,
    draw=view.draw,
    hints=view.hints,
    question="What does each token look at, and what comes next?",
    subject=view.subject,
    drivers=view.drivers,
    card=view.card,
    actions=by_name(
        Action(actions.run, needs=("form",), is_priced=True),
        Action(actions.restore, on_result=True),
        Action(actions.append, on_result=True),
        Action(actions.append_typed, takes=("typed",), on_result=True),
        Action(actions.ablate, on_result=True),
        Action(actions.fit_lens, on_result=True, is_priced=True),
        Action(actions.example, is_public=True),
        Action(effects.measure_effects, on_result=True, is_priced=True),
        Action(effects.why_this_token),
        Action(actions.pick_pair),
        Action(actions.pick_layer),
        *EXPIRY_ACTIONS,
    ),
    example=actions.first_view,
    from_link=actions.from_link,
    fields={"text": "form.text"},
    carry_over=actions.carry_over,
)
