"""The tabs, in their groups."""

from typing import Annotated, Any

from tokenglass.runtime.base.schema import OneOf
from tokenglass.ui.framework.tab import Tab
from tokenglass.ui.tabs import attention, causes, changes, chat, layers, logs, rl, start, train

GROUPS: dict[str, tuple[Tab[Any], ...]] = {
    "": (start.TAB,),
    "Talk": (chat.TAB,),
    "Look": (attention.TAB, layers.TAB, causes.TAB),
    "Reward": (rl.GRPO_TAB, rl.PPO_TAB),
    "Learn": (train.TAB, logs.TAB, changes.TAB),
}
TABS = {tab.name: tab for tabs in GROUPS.values() for tab in tabs}
TabName = Annotated[str, OneOf(TABS)]
