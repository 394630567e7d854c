"""What the viewer's buttons do, in whichever tab it stands."""

import re
from typing import Literal

from tokenglass.rl.export import curves
from tokenglass.rl.logs import browsing
from tokenglass.rl.requests import Question
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.service.services import services
from tokenglass.ui.framework.state import LONGEST_NAME, Index, speaker
from tokenglass.ui.framework.tab import Action, Download, Goto
from tokenglass.ui.viewer import groups
from tokenglass.ui.viewer.state import LogState

_MOST_SAVED_ROLLOUTS = 20_000


class _GroupChoice(Schema):
    tab: Literal["grpo", "ppo"]
    index: Index


def restore(_: LogState) -> Task[None]:
    """A log is read where it is drawn, so there is nothing to compute again."""
    yield from ()


def open_group(state: LogState, args: _GroupChoice) -> Goto:
    log = state.log()
    model = services.catalogue.model(state.bar.model)
    recipe = browsing.as_import(log, args.index, model, state.view, state.view.weights_for(log))
    scorer = speaker(model.id, state.adapter_names(state.bar.adapters))
    cut = " It is cut as you chose." if state.view.first_rollouts or state.view.first_tokens else ""
    notes = [f"A group of step {log.group_step[args.index]:,} of {log.name}.{cut}", browsing.whose_numbers(scorer)]
    if recipe.mode == "raw":
        notes.append("The prompt is read as raw text, with no chat template.")
    if log.advantage is not None:
        notes.append("Advantages are computed here from the rewards, and not taken from the log.")
    question = recipe.model_dump(include=set(Question.model_fields) - {"answer", "seed", "critic_samples"})
    assign = {f"form.{name}": value for name, value in (question | {"answer": ""}).items()} | {
        "shown": recipe.model_dump(exclude_unset=True) | state.bar.policy() | {"model": model.id},
        "note": " ".join(notes),
        "note_basis": "",
    }
    assign |= dict.fromkeys(("group_id", "origin", "update_id", "scored", "numbers", "measured"))
    assign |= {"rewards": {}, "values": {}, "rollout": 0, "position": 0}
    return Goto(args.tab, assign | ({"settings.critic_kind": "auto"} if args.tab == "ppo" else {}), "restore")


def file_name(state: LogState, ending: str) -> str:
    return "-".join([*re.findall(r"\w+", state.log().name[:LONGEST_NAME]), ending])


def curves_file(state: LogState) -> Download:
    log = state.log()
    return Download(file_name(state, "curves.csv"), curves.curves_csv(log, state.view.weights_for(log)).encode())


def groups_file(state: LogState) -> Download:
    log = state.log()
    view = state.view
    listed = groups.matching(state, log, view.weights_for(log))
    if (count := log.sizes[listed].sum()) > _MOST_SAVED_ROLLOUTS:
        raise Refusal(f"These groups have {count:,} rollouts; the limit is {_MOST_SAVED_ROLLOUTS:,}. List fewer.")
    text = curves.rollouts_csv(log, listed.tolist(), view.weights_for(log), view.estimator_for(log))
    return Download(file_name(state, "groups.csv"), text.encode())


def run_file(state: LogState) -> Download:
    run = state.log().run
    if run is None:
        raise Refusal("Only a run of the Train tab can be saved so.")
    return Download(file_name(state, "run.json"), run.model_dump_json().encode())


VIEWER_ACTIONS = (
    Action(restore, on_result=True),
    Action(open_group, needs=("view",)),
    Action(curves_file, needs=("view",)),
    Action(groups_file, needs=("view",)),
    Action(run_file),
)
