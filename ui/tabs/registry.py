"""The tabs, in order."""

from typing import Annotated, Any

from runtime.base.schema import OneOf
from ui.framework.tab import Tab
from ui.tabs import attention, causes, changes, chat, layers, logs, rl, train

TABS: dict[str, Tab[Any]] = {
    tab.name: tab
    for tab in (
        chat.TAB,
        attention.TAB,
        layers.TAB,
        causes.TAB,
        rl.GRPO_TAB,
        rl.PPO_TAB,
        train.TAB,
        logs.TAB,
        changes.TAB,
    )
}

TabName = Annotated[str, OneOf(TABS)]
