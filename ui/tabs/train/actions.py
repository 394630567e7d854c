"""What the Train tab's buttons do."""

from functools import partial

from rl.export import projects
from rl.problems import reading
from rl.problems.sets import ProblemSet, get_set, some_of
from rl.problems.tasks import TASKS
from rl.requests import Drawing, EvaluateRequest, TrainSetRequest
from rl.tables import Table
from rl.training import evaluation, runs
from runtime.base.errors import Refusal
from runtime.base.schema import Json, Schema, parse
from runtime.base.tasks import Progress, Task, with_partials
from runtime.models.model import Model
from runtime.services import services
from runtime.serving.job_queue import wait_for
from ui.framework.portable import PUBLIC_MARK
from ui.framework.state import Bar
from ui.framework.tab import Download, Goto
from ui.server.uploads import Uploads
from ui.tabs.changes.asking import arrival
from ui.tabs.changes.state import Given
from ui.tabs.train.state import OwnKind, OwnSetup, TaskName, TrainState
from ui.viewer.state import Viewing

_TRIED_PROBLEMS = 8


class _TaskChoice(Schema):
    task: TaskName


class _SourceChoice(Schema):
    kind: OwnKind


class _LibraryChoice(Schema):
    library: projects.Library


def first_view() -> TrainState:
    state = TrainState()
    choose_task(state, _TaskChoice(task="sums"))
    return state


def choose_task(state: TrainState, args: _TaskChoice) -> None:
    """Its recording is shown, unless a run of the visitor's is."""
    task = TASKS[args.task]
    if state.source.kind != "task":
        state.own_setup = OwnSetup(reward=state.reward, check=state.check, form=state.form)
    state.source.kind, state.source.task = "task", args.task
    state.reward, state.check = [part.model_copy() for part in task.reward], [part.model_copy() for part in task.check]
    schedule = {name: value for name, value in task.schedule.items() if name != "check"}
    state.form = state.form.model_copy(update=schedule | {"mode": None})
    if not state.log_id or state.log_id.startswith(PUBLIC_MARK):
        state.log_id, state.view = PUBLIC_MARK + args.task, Viewing()


def choose_own(state: TrainState, args: _SourceChoice) -> None:
    if state.source.kind == "task" and (kept := state.own_setup):
        state.reward, state.check, state.form = kept.reward, kept.check, kept.form
    state.source.kind, state.own_setup = args.kind, None


def upload_problems(state: TrainState, args: Uploads) -> Task[None]:
    if len(args.files) > 1:
        raise Refusal("Choose one file: a set of problems is one table.")
    yield Progress("Reading the file")
    _take_table(state, reading.open_table(args.paths()[0]))
    state.source.kind = "file"


def fetch_problems(state: TrainState) -> Task[None]:
    fetch = partial(reading.table_on_the_hub, state.source.dataset.strip(), state.source.dataset_file.strip())
    _take_table(state, (yield from wait_for(fetch, "Fetching the file")))


def _take_table(state: TrainState, table: Table) -> None:
    source, (prompts, answer) = state.source, reading.plain_columns(table)
    source.prompt_field, source.second_field = [*prompts, None, None][:2]
    source.answer_field, state.table_id = answer or "", services.store.put(table, irreplaceable=True)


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
    model, form = (yield from services.catalogue.choose(state.bar.model)), state.form
    fields = form.model_dump(include=set(Drawing.model_fields)) | _about_the_set(state, model)
    trained_on, _ = get_set(fields["set_id"]).split(form.held_out, form.seed)
    fields |= {"indices": some_of(trained_on, _TRIED_PROBLEMS, form.seed), "samples": form.group_size}
    kept = yield from evaluation.evaluate(parse(EvaluateRequest, fields | state.model_dump(include={"reward"})))
    state.tried_id, state.tried_from = kept.id, state.fingerprints(of_training=False)


def run(state: TrainState) -> Task[None]:
    """From the base model, so that two runs can be compared."""
    yield from _train(state, {})


def train_on(state: TrainState) -> Task[None]:
    yield from _train(state, state.bar.policy())


def _train(state: TrainState, policy: Json) -> Task[None]:
    model = yield from services.catalogue.choose(state.bar.model)
    request, made_from, earlier = _request(state, model, policy), state.fingerprints(), state.log_id
    goes_on = [use.id for use in request.adapters] == [state.trained_id]

    def show(result: runs.SetTraining) -> bool:
        training, log = result.training, result.log
        if training.history:
            steps = len(training.adapter.history)
            choice = state.shelve(training.adapter_id, model.id, log.name, "trained on a set", steps)
            state.bar = Bar(model=model.id, adapters=[choice])
            left = str(request.steps - len(training.history))
            state.trained_id, state.made_from = (
                training.adapter_id,
                made_from | {"log": result.log_id[:8], "left": left},
            )
            holds_the_earlier = goes_on and len(log.steps) > len(training.history)
            state.show(result.log_id, log.name, replacing=earlier if holds_the_earlier else None)
        return True

    result = yield from with_partials(runs.train_set(request, state.settings), show)
    show(result)
    if result.training.message:
        raise Refusal(result.training.message.replace("Train again to go on", "“Train on” goes on from there"))


def chat_with_result(state: TrainState) -> Goto:
    """With a problem that it has not trained on."""
    problems, form = state.problems(), state.form
    trained_on, held_out = problems.split(form.held_out, form.seed)
    template = {"form.system": form.system, "form.mode": form.mode or problems.mode, "form.thinking": form.thinking}
    return Goto("chat", template, add={"draft": problems.items[(held_out or trained_on)[0]].question})


def see_changes(state: TrainState) -> Goto:
    """Of the adapters in use, on the held-out problems. With none in use, of the recorded run."""
    if not state.bar.adapters:
        return Goto("changes", {}, "show_recording")
    problems, form = state.problems(), state.form
    trained_on, held_out = problems.split(form.held_out, form.seed)
    chosen = some_of(held_out or trained_on, services.limits.compared_problems, form.seed)
    drawing = form.model_dump(include=set(Drawing.model_fields)) | {"mode": form.mode or problems.mode}
    noun = "held-out problem" if held_out else "training problem"
    given = [Given.of(problems.items[index]) for index in chosen]
    return Goto("changes", arrival(given, noun, drawing, state.reward), "arrive")


def project_file(state: TrainState, args: _LibraryChoice) -> Download:
    model = services.catalogue.model(state.bar.model)
    archive = projects.project(model, _request(state, model, {}), state.settings, args.library)
    return Download(f"{args.library}-project.zip", archive)
