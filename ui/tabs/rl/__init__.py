"""The GRPO and PPO tabs, which are one tab with two states."""

from functools import partial

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.reward_editor import EDITOR_ACTIONS
from tokenglass.ui.tabs.rl import downloads, groups, learning, view
from tokenglass.ui.tabs.rl.state import Experiment, GrpoState, PpoState

_PREVIEW = ("settings", "form.answer", "rewards", "values")
_TRAINING = ("form", "settings", "optimiser")

_ACTIONS = by_name(
    Action(groups.run, needs=("form",), is_priced=True),
    Action(groups.restore, on_result=True),
    Action(groups.score, needs=("form",), is_priced=True),
    Action(groups.score_texts, needs=("form",)),
    Action(groups.use_rule, needs=("form.answer",)),
    Action(groups.copy_texts),
    Action(groups.upload),
    Action(groups.hand_over, needs=("form", "rewards")),
    Action(groups.example, is_public=True),
    Action(
        learning.apply, needs=(*_PREVIEW, "optimiser.learning_rate", "optimiser.epochs"), on_result=True, is_priced=True
    ),
    Action(learning.train, needs=_TRAINING, is_priced=True),
    Action(learning.chat_with_result),
    Action(learning.see_changes),
    Action(learning.open_run),
    Action(downloads.group_file, needs=_PREVIEW),
    Action(downloads.table_file, needs=_PREVIEW),
    Action(downloads.config_file, needs=_TRAINING),
    Action(learning.train_on_many, needs=_TRAINING),
    *EDITOR_ACTIONS,
    *EXPIRY_ACTIONS,
)


def _tab(kind: type[Experiment], question: str) -> Tab[Experiment]:
    return Tab(
        name=kind.algorithm,
        title=kind.algorithm.upper(),
        state=kind,
        draw=view.draw,
        hints=view.hints,
        question=question,
        subject=view.subject,
        drivers=view.drivers,
        actions=_ACTIONS,
        example=partial(groups.first_view, kind),
        from_link=groups.from_link,
        fields={"text": "form.prefix", "rollouts": "completions"},
        carry_over=groups.carry_over,
    )


GRPO_TAB = _tab(GrpoState, "How does GRPO turn rewards into a push on each token?")
PPO_TAB = _tab(PpoState, "How does PPO tell which tokens earned the reward?")
