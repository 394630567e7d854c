"""The Attention tab: maps, the logit lens and the next token."""

from ui.tab import Tab, by_name
from ui.tabs.attention import actions, view
from ui.tabs.attention.state import AttentionState

TAB = Tab(
    "attention",
    "Attention",
    AttentionState,
    view.draw,
    by_name(actions.run, actions.restore, actions.append, actions.ablate, actions.example),
    actions.first_view,
    actions.from_link,
)
