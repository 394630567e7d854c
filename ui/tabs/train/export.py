"""The buttons that export a run as a project, with what a visitor should know before the download."""

from collections.abc import Iterator

from tokenglass.rl.export import projects, reward_files
from tokenglass.rl.problems.tasks import problems_of
from tokenglass.runtime.base.errors import Refusal
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.block_types import Button
from tokenglass.ui.framework.blocks import Child, caption
from tokenglass.ui.tabs.inputs import known_model
from tokenglass.ui.tabs.train.state import TrainState


def draw(state: TrainState) -> Iterator[Child]:
    yield caption("A zip with these problems, this reward and these settings. Its log opens in Logs.")
    yield from map(blocks.warning, _gaps(state))
    is_chat = _is_chat(state)
    buttons = []
    reasons = []
    for library, target in projects.TARGETS.items():
        refusal = projects.obstacle(library, state.form.algorithm, is_chat=is_chat, has_tools=bool(state.form.tools))
        buttons.append(
            Button(f"Project for {target.title}", "project_file", {"library": library}, disabled=refusal is not None)
        )
        reasons += [refusal.sentence] if refusal else []
    yield blocks.row(*buttons)
    yield from map(caption, dict.fromkeys(reasons))


def _gaps(state: TrainState) -> list[str]:
    try:
        return reward_files.gaps([*state.reward, *state.check])
    except Refusal as refusal:  # a link can name a function that this app does not have
        return [refusal.sentence]


def _is_chat(state: TrainState) -> bool:
    model = known_model(state.bar)
    if model and not model.template:
        return False
    own_mode = problems_of(state.source.task).mode if state.source.kind == "task" else "chat"
    return (state.form.mode or own_mode) == "chat" and not state.form.assistant_prefix
