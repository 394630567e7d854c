"""The Train tab: many problems, a held-out split, and whether what is learnt carries over."""

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.reward_editor import EDITOR_ACTIONS
from tokenglass.ui.tabs.train import actions, view
from tokenglass.ui.tabs.train.state import TrainState
from tokenglass.ui.viewer.actions import VIEWER_ACTIONS
from tokenglass.ui.viewer.groups import open_what_is_chosen
from tokenglass.ui.viewer.view import drivers, subject

_INPUTS = ("form", "reward", "check", "grpo", "ppo", "sft", "dpo", "teacher")

TAB = Tab(
    name="train",
    title="Train",
    state=TrainState,
    draw=view.draw,
    hints=view.hints,
    question="Does training on some problems help with others?",
    subject=subject,
    drivers=drivers,
    from_link=open_what_is_chosen,
    actions=by_name(
        Action(actions.choose_task),
        Action(actions.choose_method),
        Action(actions.choose_own),
        Action(actions.upload_problems),
        Action(actions.fetch_problems),
        Action(actions.try_task, needs=_INPUTS, is_priced=True),
        Action(actions.run, needs=_INPUTS, is_priced=True),
        Action(actions.train_on, needs=_INPUTS, is_priced=True),
        Action(actions.chat_with_result),
        Action(actions.see_changes, needs=_INPUTS),
        Action(actions.adapter_file),
        Action(actions.project_file, needs=_INPUTS),
        *EDITOR_ACTIONS,
        *VIEWER_ACTIONS,
        *EXPIRY_ACTIONS,
    ),
    recorded=actions.first_view,
    fields={"prompt_fields": "source.prompt_field", "reward": "reward", "check": "check"},
)
