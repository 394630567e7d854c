"""The Layers tab: traces, the architecture and embeddings."""

from ui.tab import Tab, by_name
from ui.tabs.layers import actions, view
from ui.tabs.layers.state import LayersState

TAB = Tab(
    "layers",
    "Layers",
    LayersState,
    view.draw,
    by_name(actions.run, actions.restore, actions.embed),
    actions.first_view,
    actions.from_link,
    repeatable=("embed",),
)
