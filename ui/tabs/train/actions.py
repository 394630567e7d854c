"""What the Train tab's buttons do."""

import re
from functools import partial
from typing import Annotated

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.export import projects
from tokenglass.rl.logs.record import Log
from tokenglass.rl.problems.files import open_table, table_on_the_hub
from tokenglass.rl.problems.layout import layout_of
from tokenglass.rl.problems.lessons import LESSONS
from tokenglass.rl.problems.sets import ProblemSet, some_of
from tokenglass.rl.problems.tasks import TASKS
from tokenglass.rl.requests import AlgorithmName, EvaluateRequest, TrainSetRequest
from tokenglass.rl.settings import GrpoSettings, SamplingSettings
from tokenglass.rl.tables import Table
from tokenglass.rl.training import evaluation
from tokenglass.runtime.adapters import files
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, OneOf, Schema, parse
from tokenglass.runtime.base.tasks import Progress, Task, with_partials
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving.job_queue import wait_for
from tokenglass.service import learning
from tokenglass.service.lookup import stored_adapter
from tokenglass.service.services import services
from tokenglass.service.training import runs
from tokenglass.service.training.teachers import plain_teacher
from tokenglass.ui.framework.blocks import listed
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.state import Bar
from tokenglass.ui.framework.tab import Again, Download, Goto
from tokenglass.ui.server.uploads import Uploads
from tokenglass.ui.tabs.changes.asking import arrival
from tokenglass.ui.tabs.changes.state import Given
from tokenglass.ui.tabs.train import scoring
from tokenglass.ui.tabs.train.state import OwnKind, OwnSetup, TaskName, TrainForm, TrainState
from tokenglass.ui.viewer.state import Viewing

_TRIED_PROBLEMS = 8


class _TaskChoice(Schema):
    task: TaskName
    lesson: Annotated[str, OneOf(LESSONS)] | None = None


class _SourceChoice(Schema):
    kind: OwnKind


class _MethodChoice(Schema):
    algorithm: AlgorithmName


class _LibraryChoice(Schema):
    library: projects.Library


def first_view() -> TrainState:
    state = TrainState()
    choose_task(state, _TaskChoice(task="sums"))
    return state


def choose_task(state: TrainState, args: _TaskChoice) -> None:
    """Its recording is shown, unless a run of the visitor's is. A lesson brings its own recording and settings."""
    task = TASKS[args.task]
    if state.source.kind != "task":
        state.own_setup = OwnSetup(reward=state.reward, check=state.check, form=state.form)
    state.source.kind = "task"
    state.source.task = args.task
    state.reward = [part.model_copy() for part in task.reward]
    state.check = [part.model_copy() for part in task.check]
    schedule = {name: value for name, value in task.schedule.items() if name != "check"}
    state.form = state.form.model_copy(update=schedule | {"mode": None})
    if earlier := LESSONS.get((state.log_id or "").removeprefix(PUBLIC_MARK)):
        usual = GrpoSettings().model_dump(include=set(earlier.fields))
        state.grpo = state.grpo.model_copy(update=usual)
    if args.lesson:
        _take_settings(state, LESSONS[args.lesson].fields)
    if args.lesson or not state.log_id or state.log_id.startswith(PUBLIC_MARK):
        state.log_id = PUBLIC_MARK + (args.lesson or args.task)
        state.view = Viewing()


def _take_settings(state: TrainState, fields: Json) -> None:
    choose_method(state, _MethodChoice(algorithm=fields.get("algorithm", state.form.algorithm)))
    for name, value in fields.items():
        setattr(state.form if name in TrainForm.model_fields else getattr(state, state.form.algorithm), name, value)


def choose_method(state: TrainState, args: _MethodChoice) -> None:
    """A setting that the visitor has not changed follows the method's own default."""
    old = ALGORITHMS[state.form.algorithm].defaults
    new = ALGORITHMS[args.algorithm].defaults
    usual = TrainForm().model_dump() | (TASKS[state.source.task].schedule if state.source.kind == "task" else {})
    for name in {*old, *new}:
        if getattr(state.form, name) == (usual | old)[name]:
            setattr(state.form, name, (usual | new)[name])
    state.form.algorithm = args.algorithm


def choose_own(state: TrainState, args: _SourceChoice) -> None:
    if state.source.kind == "task" and (kept := state.own_setup):
        state.reward = kept.reward
        state.check = kept.check
        state.form = kept.form
    state.source.kind = args.kind
    state.own_setup = None


def upload_problems(state: TrainState, args: Uploads) -> Task[None]:
    if len(args.files) > 1:
        raise Refusal("Choose one file: a set of problems is one table.")
    yield Progress("Reading the file")
    _take_table(state, open_table(args.paths()[0]))
    state.source.kind = "file"


def fetch_problems(state: TrainState) -> Task[None]:
    fetch = partial(table_on_the_hub, state.source.dataset.strip(), state.source.dataset_file.strip())
    _take_table(state, (yield from wait_for(fetch, "Fetching the file")))


def _take_table(state: TrainState, table: Table) -> None:
    source = state.source
    layout = layout_of(table)
    source.prompt_field, source.second_field = [*layout.prompts, None, None][:2]
    source.answer_field = layout.answer or ""
    state.table_id = services.store.put(table, irreplaceable=True)


def _about_the_set(state: TrainState, model: Model) -> Json:
    """A base model can only continue text."""
    problems = state.problems()
    # Under its digest, so that asking the price at each drawing keeps no further copy.
    set_id = (
        problems.key if services.store.find(problems.key, ProblemSet) else services.store.put(problems, problems.key)
    )
    return {"set_id": set_id, "model": model.id, "mode": state.form.mode if model.template else "raw"}


def _request(state: TrainState, model: Model, policy: Json) -> TrainSetRequest:
    fields = state.form.model_dump() | policy | _about_the_set(state, model)
    return parse(TrainSetRequest, fields | state.model_dump(include={"check"}))


def try_task(state: TrainState) -> Task[None]:
    form = state.form
    problems = state.problems()
    scoring.require_a_fitting_rule(state, problems)
    evaluation.require_scores([item.answer for item in problems.items], state.reward)
    model = yield from services.catalogue.choose(state.bar.model)
    trained_on, held_out = state.split(problems)
    fields = form.model_dump(include=set(SamplingSettings.model_fields)) | _about_the_set(state, model)
    fields |= {"indices": some_of(trained_on or held_out, _TRIED_PROBLEMS, form.seed), "samples": form.group_size}
    fields |= {"lazy": True}
    kept = yield from learning.evaluate(parse(EvaluateRequest, fields | state.model_dump(include={"reward"})))
    state.tried_id = kept.id
    state.tried_from = state.fingerprints(of_training=False)


def run(state: TrainState) -> Task[Again | None]:
    """From the base model, so that two runs can be compared."""
    return (yield from _train(state, {}))


def train_on(state: TrainState) -> Task[Again | None]:
    return (yield from _train(state, state.bar.policy(), state.steps_to_finish()))


def _train(state: TrainState, policy: Json, steps_left: int = 0) -> Task[Again | None]:
    """An unfinished run goes on under its own ids. On ZeroGPU each piece is a press of its own, with a fresh token."""
    if state.algorithm.needs == "reward":
        scoring.require_a_fitting_rule(state, state.problems())
    model = yield from services.catalogue.choose(state.bar.model)
    request = _request(state, model, policy | ({"steps": steps_left} if steps_left else {}))
    made_from = state.fingerprints()
    start = state.adapter_in_use() if policy else None
    earlier_log = start.training.log_id if start and start.training else None
    name = _given_name(state, earlier_log)

    def show(result: runs.SetTraining) -> bool:
        training = result.training
        if training.history:
            steps = len(training.adapter.history)
            choice = state.shelve(
                training.adapter_id, model.id, name or result.log.name, steps=steps, log_id=result.log_id
            )
            state.bar = Bar(model=model.id, adapters=[choice])
            state.trained_id = training.adapter_id
            state.asked_steps = state.form.steps
            state.made_from = made_from
            state.show(result.log_id, choice.label, replacing=earlier_log)
        return True

    in_pieces = model.on_zerogpu
    task = runs.train_set(request, state.settings, in_one_call=in_pieces, in_place=steps_left > 0)
    result = yield from with_partials(task, show)
    show(result)
    if in_pieces and result.training.finish_reason == "time":
        return Again("train_on", {})
    if result.training.message:
        raise Refusal(result.training.message)
    return None


def _given_name(state: TrainState, log_id: str | None) -> str:
    """The visitor's own for a run, without the number that tells its stages apart. Empty if they gave none."""
    log = services.store.find(log_id or "", Log)
    if log_id is None or log is None:
        return ""
    name = re.sub(r" \d{1,2}$", "", state.named(log_id).name)
    return "" if log.name.startswith(name) else name


def chat_with_result(state: TrainState) -> Goto:
    """With a problem that it has not trained on, where there is one."""
    problems = state.problems()
    form = state.form
    trained_on, held_out = state.split(problems, state.adapter_in_use())
    *earlier, question = problems.items[(held_out or trained_on or [0])[0]].turns
    system = earlier.pop(0).content if earlier and earlier[0].role == "system" else form.system
    left_behind = {
        "earlier turns": earlier,
        "assistant prefix": form.assistant_prefix,
        "choice of first token": form.bos is not None,
    }
    dropped = listed([name for name, value in left_behind.items() if value])
    assign = {"form.system": system, "form.mode": form.mode or problems.mode, "form.thinking": form.thinking}
    assign |= {"form.tools": form.tools, "form.max_turns": form.max_turns}
    assign |= {"note": dropped and f"This problem came from Train without its {dropped}.", "note_basis": ""}
    return Goto("chat", assign, add={"draft": question.content})


def see_changes(state: TrainState) -> Goto:
    """Of the adapters in use, on problems that they never trained on. With none in use, of the recorded run."""
    if not state.bar.adapters:
        return Goto("changes", {}, "show_recording")
    problems = state.problems()
    form = state.form
    adapter = state.adapter_in_use()
    trained_on, held_out = state.split(problems, adapter)
    indices = held_out or trained_on or range(len(problems.items))
    chosen = some_of(indices, services.limits.compared_problems, form.seed)
    drawing = form.model_dump(include=set(SamplingSettings.model_fields)) | {"mode": form.mode or problems.mode}
    noun = "held-out problem" if held_out and adapter and adapter.lineage.is_complete else "problem"
    given = [Given.of(problems.items[index]) for index in chosen]
    without_tools = {"note": "Changes compares replies of one turn, so these are without the tools."}
    return Goto(
        "changes", arrival(given, noun, drawing, state.reward) | (without_tools if form.tools else {}), "arrive"
    )


def adapter_file(state: TrainState) -> Download:
    adapter = stored_adapter(state.trained_id or "")
    return Download("adapter.zip", files.write(adapter, services.catalogue.model(adapter.model)))


def project_file(state: TrainState, args: _LibraryChoice) -> Download:
    model = services.catalogue.model(state.bar.model)
    archive = projects.project(
        model, state.problems(), _request(state, model, {}), state.settings, args.library, plain_teacher(state.settings)
    )
    return Download(f"{args.library}-project.zip", archive)
