"""The GRPO and PPO tabs, which are one tab with two states."""

from functools import partial

from ui.tab import Tab, by_name
from ui.tabs.rl import actions, view
from ui.tabs.rl.downloads import DOWNLOADS
from ui.tabs.rl.state import Experiment, GrpoState, PpoState

_ACTIONS = by_name(
    actions.run,
    actions.restore,
    actions.score,
    actions.copy_texts,
    actions.upload,
    actions.hand_over,
    actions.apply,
    actions.train,
    actions.example,
)


def _tab(kind: type[Experiment]) -> Tab[Experiment]:
    name, opening = kind.algorithm, partial(actions.first_view, kind)
    return Tab(name, name.upper(), kind, view.draw, _ACTIONS, opening, actions.from_link, DOWNLOADS, ("train", "score"))


GRPO_TAB, PPO_TAB = _tab(GrpoState), _tab(PpoState)
