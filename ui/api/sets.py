"""Endpoints for rewards, problem sets, and training on them."""

import base64
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from tokenglass.rl import requests, settings
from tokenglass.rl.conversations import Turn
from tokenglass.rl.export import projects
from tokenglass.rl.logs.summary import step_rows
from tokenglass.rl.problems import files, reading
from tokenglass.rl.problems.given import Given, Said, make_set
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.rl.problems.tasks import TASKS, problems_of
from tokenglass.rl.rewards import parts
from tokenglass.rl.settings import MethodSettings
from tokenglass.runtime.base.schema import Json, OneOf, Schema
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.requests import Mode, Name, at_most
from tokenglass.runtime.serving.job_queue import wait_for
from tokenglass.service import learning
from tokenglass.service.services import services
from tokenglass.service.stored import get_set, keep_set
from tokenglass.service.training import runs
from tokenglass.service.training.teachers import plain_teacher
from tokenglass.service.trying import scoring, taking
from tokenglass.ui.api.endpoint import Endpoint
from tokenglass.ui.api.learning import training_json
from tokenglass.ui.server.uploads import OneUpload

_SHOWN_PROBLEMS = 20


class _Turn(Schema):
    role: Literal["system", "user", "assistant", "tool"]
    content: str


_Said = str | Annotated[list[_Turn], at_most("messages")]
_Text = Annotated[str, BeforeValidator(settings.number_as_text)]


class _Problem(Schema):
    prompt: _Said
    answer: int | _Text | Annotated[list[_Text], Field(max_length=100)] | None = Field(
        None, description="Of a list, any one is right. With `choices`: a letter, an index or the text"
    )
    choices: Annotated[list[_Text], Field(max_length=26)] = Field(default_factory=list)
    demonstration: _Said = ""
    chosen: _Said = ""
    rejected: _Said = ""
    columns: Json = Field(default_factory=dict, description="Whatever else its row holds, for the owner's function")

    def given(self, field: str) -> Given:
        def said(given: _Said) -> Said:
            return given if isinstance(given, str) else [Turn(turn.role, turn.content) for turn in given]

        demonstration, chosen, rejected = map(said, (self.demonstration, self.chosen, self.rejected))
        answer = "" if self.answer is None else self.answer
        prompt = said(self.prompt)
        return Given(prompt, answer, self.choices, demonstration, chosen, rejected, self.columns, request_field=field)


class _Columns(Schema):
    mode: Mode | None = None
    prompt_fields: Annotated[list[Name], Field(min_length=1, max_length=16)] | None = Field(
        None, description="The columns that make the prompt, joined by a space, where their names do not tell"
    )
    answer_field: Annotated[str, Field(max_length=500)] | None = Field(
        None, description='The answer\'s column; "" for none'
    )


class _ImportSet(_Columns):
    problems: Annotated[list[_Problem], Field(min_length=1), at_most("problems")] | None = Field(None, title="Problems")
    task: Annotated[str, OneOf(TASKS)] | None = Field(None, title="A built-in task")
    dataset: Name | None = Field(None, title="A data set on the Hub, where open models are allowed")
    dataset_file: Name | None = Field(None, title="A file's path in `dataset`")

    @model_validator(mode="after")
    def _one_source(self) -> "_ImportSet":
        if [self.problems, self.task, self.dataset].count(None) != 2:
            raise ValueError("Give one of problems, task and dataset")
        return self


class _UploadSet(_Columns, OneUpload):
    pass


class _ExportProject(requests.TrainSetRequest):
    library: projects.Library = Field("trl", title="Library")


def score(request: requests.ScoreRequest) -> Task[Json]:
    """What a reward gives these replies, in all and part by part. A reply that cannot be scored has null."""
    parts.check(request.reward)
    yield from parts.load_models(request.reward)
    scores = yield from scoring(request)
    totals = [parts.total(request.reward, of_reply) for of_reply in zip(*scores, strict=True)]
    names = parts.names_of(request.reward)
    took = yield from taking(request)
    return {
        "totals": totals,
        "parts": dict(zip(names, scores, strict=True)),
        "took": dict(zip(names, took, strict=True)),
    }


def _set(problems: ProblemSet) -> Json:
    return {
        "set_id": keep_set(problems),
        "count": len(problems.items),
        "mode": problems.mode,
        "notes": list(problems.notes),
        "problems": [item.as_json() for item in problems.items[:_SHOWN_PROBLEMS]],
    }


def import_set(request: _ImportSet) -> Task[Json]:
    """A set of problems: your own, a built-in task's, or those of a file on the Hub."""
    if request.task:
        task = problems_of(request.task)
        return _set(ProblemSet(task.name, task.items, request.mode or task.mode))
    if request.dataset:
        fetch = partial(files.table_on_the_hub, request.dataset, request.dataset_file or "")
        table = yield from wait_for(fetch, "Fetching the file")
        return _set(reading.from_table(table, request.prompt_fields, request.answer_field, request.mode or "chat"))
    given = [problem.given(f"problems[{at}]") for at, problem in enumerate(request.problems or [])]
    return _set(make_set("your problems", given, request.mode or "chat"))


def upload_set(request: _UploadSet) -> Json:
    """As /import_set, from a JSON Lines, JSON, CSV, TSV, parquet, Excel or text file, also gzipped."""
    table = files.open_table(request.file.file())
    return _set(reading.from_table(table, request.prompt_fields, request.answer_field, request.mode or "chat"))


def _set_training(result: runs.SetTraining) -> Json:
    assert result.log.run is not None
    reply = training_json(result)
    rows = {row["step"]: row for row in step_rows(result.log)}
    return reply | {
        "history": [rows.get(step["step"], {}) | step for step in reply["history"]],
        "log_id": result.log_id,
        "held_out": result.held_out,
        "evaluations": [found.model_dump(exclude={"rows"}) for found in result.log.run.evaluations],
    }


def train_set(request: requests.TrainSetRequest, settings: MethodSettings) -> Task[Json]:
    """Stream a run on a set, with evaluations on its held-out problems. Pass its `adapter` back in to go on."""
    return _set_training((yield from with_partials(runs.train_set(request, settings), _set_training)))


def evaluate(request: requests.EvaluateRequest) -> Task[Json]:
    """A policy's mean reward on some of a set's problems, with a 95% interval and pass@k."""
    return (yield from learning.evaluate(request)).record.model_dump(
        exclude={"step", "check", "checked", "series", "kl", "forgetting"}
    )


def export_project(request: _ExportProject, settings: MethodSettings) -> Json:
    """The run of /train_set as a project for TRL or verl: a zip, in base64."""
    model = services.catalogue.model(request.model)
    archive = projects.project(
        model, get_set(request.set_id), request, settings, request.library, plain_teacher(settings)
    )
    return {"zip_base64": base64.b64encode(archive).decode()}


ENDPOINTS = [
    Endpoint(score, requests.ScoreRequest),
    Endpoint(import_set, _ImportSet),
    Endpoint(upload_set, _UploadSet),
    Endpoint(train_set, requests.TrainSetRequest, streams=True, takes_settings=True),
    Endpoint(evaluate, requests.EvaluateRequest),
    Endpoint(export_project, _ExportProject, takes_settings=True),
]
