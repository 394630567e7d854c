"""The Chat tab: a conversation, and each reply token by token."""

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.chat import actions, onward, view
from tokenglass.ui.tabs.chat.state import ChatState

TAB = Tab(
    name="chat",
    title="Chat",
    state=ChatState,
    draw=view.draw,
    subject=view.subject,
    actions=by_name(
        Action(actions.run, needs=("form",), takes=("draft", "media"), is_priced=True),
        Action(actions.trim, needs=("form",), takes=("draft", "media")),
        Action(actions.restore, on_result=True),
        Action(actions.retry, needs=("form",)),
        Action(actions.branch, needs=("form",), on_result=True),
        Action(actions.go_on, needs=("form",), on_result=True),
        Action(actions.next_piece),
        Action(actions.edit, needs=("form",), cuts_in=True),
        Action(actions.take_back),
        Action(actions.attach),
        Action(onward.inspect, on_result=True),
        Action(onward.trace, on_result=True),
        Action(onward.why_this_token),
        Action(onward.see_changes),
        Action(onward.use_as_prompt),
        *EXPIRY_ACTIONS,
    ),
    example=actions.first_view,
    from_link=actions.from_link,
    fields={"text": "draft", "messages": "draft"},
    carry_over=actions.carry_over,
)
