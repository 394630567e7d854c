"""Draws the Train tab: what to train on, and then the run."""

from collections.abc import Iterator

from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.rl.problems.tasks import TASKS
from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.service.services import services
from tokenglass.service.training.runs import rank_of
from tokenglass.ui.framework import blocks, controls, prices
from tokenglass.ui.framework.block_types import Block, Button, Slot, Text
from tokenglass.ui.framework.blocks import Child, caption, counted, fold
from tokenglass.ui.framework.expiry import how_long_it_is_kept
from tokenglass.ui.framework.messages import in_page_words
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.tab import Hints
from tokenglass.ui.tabs import results
from tokenglass.ui.tabs.train import export, method, reward, setup, signal
from tokenglass.ui.tabs.train.state import TrainState
from tokenglass.ui.viewer import view

_OWN_SOURCES = {"lines": "Paste lines", "file": "Upload a file", "hub": "From the Hub"}


def draw(state: TrainState) -> Iterator[Child]:
    is_task = state.source.kind == "task"
    yield blocks.box(
        "inputs",
        _sources(state),
        caption(note) if (note := state.current_note()) else None,
        *([caption(TASKS[state.source.task].lesson)] if is_task else setup.own_problems(state)),
        *method.choice(state),
        _buttons(state),
        blocks.box(
            "folds",
            fold("problems", "Problems", state.open, lambda: [Slot("problems")]) if is_task else None,
            fold("reward", reward.title(state), state.open, lambda: reward.editors(state)),
            fold("settings", setup.settings_title(state), state.open, lambda: setup.settings(state)),
        ),
        Slot("system"),
        method.lessons(state),
    )
    if tried := services.store.find(state.tried_id or "", Evaluation):
        close = Button("Close", assign={"tried_id": None}, style="quiet")
        yield blocks.card(
            "The base model on this task", Slot("tried"), *signal.draw(tried), blocks.row(close), style="card more"
        )
    yield from view.draw(state, findings_first=False)
    yield fold("export", "Take it to a real trainer", state.open, lambda: export.draw(state))


def hints(state: TrainState) -> Hints:
    return {
        "problems": _preview(state) if state.source.kind != "task" or state.open.get("problems") else [],
        "trial": results.guarded(lambda: reward.tried_reply(state)) if state.open.get("reward") else [],
        "tried": results.outdated(state.changed_since(state.tried_from), "“Try the task”"),
        "system": setup.system_prompt(state),
        "outdated": _about_the_run(state),
    }


def _about_the_run(state: TrainState) -> Iterator[Child]:
    log_id = state.log_id or ""
    if log_id.startswith(PUBLIC_MARK) and state.source.kind != "task":
        yield Text("This is not a run on your problems. Train makes one.", "outdated")
        return
    adapter = services.store.find(state.trained_id or "", Adapter)
    if not (adapter and adapter.training and adapter.training.log_id == log_id):
        return
    if left := adapter.lineage.steps_left:
        yield caption(f"Not finished: {counted(left, 'step')} to go.")
    yield from results.outdated(state.changed_since(state.made_from), "Train")
    if not services.store.disk:
        yield blocks.row(caption(how_long_it_is_kept()), Button("Download the adapter", "adapter_file", style="quiet"))


def _preview(state: TrainState) -> list[Child]:
    try:
        return list(setup.preview(state))
    except Refusal as refusal:
        return [blocks.warning(in_page_words(TrainState, refusal, {"prompt_fields": "source.prompt_field"})[0])]


def _sources(state: TrainState) -> Block:
    source = state.source
    tasks = (
        Button(
            task.title,
            "choose_task",
            {"task": name},
            style="chip",
            pressed=source.kind == "task" and source.task == name,
        )
        for name, task in TASKS.items()
    )
    own = (
        Button(title, "choose_own", {"kind": kind}, style="chip", pressed=source.kind == kind)
        for kind, title in _OWN_SOURCES.items()
        if kind != "hub" or services.config.open_models
    )
    return blocks.row(caption("Task"), *tasks, caption("or your own"), *own)


def _what_going_on_does(state: TrainState, adapters: str) -> str:
    left = state.steps_to_finish()
    origin = f"from {adapters}" + (f", for the {counted(left, 'step')} to go" if left else "")
    adapter = state.adapter_in_use()
    rank = rank_of(adapter) if adapter else None
    return origin if rank in (None, state.form.rank) else f"{origin}, at its own rank of {rank}"


def _buttons(state: TrainState) -> Block:
    adapters = blocks.listed(state.adapter_names(state.bar.adapters))
    with_adapters = [
        Button("Train on", "train_on"),
        caption(_what_going_on_does(state, adapters)),
        prices.slot("train_on"),
        Button("Chat with the result", "chat_with_result", style="quiet"),
    ]
    return blocks.row(
        Button("Train", "run", style="primary", hint="Starts from the base model. Stop keeps the progress."),
        prices.slot("run"),
        controls.number(state, "form.steps"),
        Button(
            "Try the task", "try_task", hint="Samples the base model, to see whether there is anything to learn from"
        ),
        prices.slot("try_task"),
        *(with_adapters if adapters else []),
        Button("See what changed", "see_changes") if adapters or state.log_id == f"{PUBLIC_MARK}sums" else None,
    )
