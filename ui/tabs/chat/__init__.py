"""The Chat tab: a conversation, and each reply token by token."""

from ui.tab import Tab, by_name
from ui.tabs.chat import actions, view
from ui.tabs.chat.state import ChatState

_ACTIONS = by_name(
    actions.run,
    actions.restore,
    actions.retry,
    actions.branch,
    actions.edit,
    actions.undo,
    actions.trim,
    actions.attach,
    actions.inspect,
)

TAB = Tab(
    "chat", "Chat", ChatState, view.draw, _ACTIONS, actions.first_view, actions.from_link, repeatable=("retry", "edit")
)
