"""The slim bar above the tabs: the visitor's model and adapters."""

from ui.tab import Tab, by_name
from ui.tabs.bar import actions, view
from ui.tabs.bar.state import BarState

TAB = Tab(
    "bar",
    "Model",
    BarState,
    view.draw,
    by_name(
        actions.run, actions.open_model, actions.unload, actions.upload_adapter, actions.add_adapter, actions.open_view
    ),
    downloads={"adapter": actions.adapter_file},
)
