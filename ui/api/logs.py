"""Endpoints for a run's log: ours, or another trainer's."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from tokenglass.rl.conversations import prompt_turns, written
from tokenglass.rl.logs import browsing, reading
from tokenglass.rl.logs.digest import ESTIMATORS, KINDS, Weights, advantages, digest, usual_estimator
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.formats import NAMES
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.report import markdown
from tokenglass.rl.logs.summary import number, summary
from tokenglass.rl.rewards.parts import Parts
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, OneOf, Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import Name, PolicyRequest, at_most
from tokenglass.service import grouping, rescoring
from tokenglass.service.services import services
from tokenglass.service.stored import get_log, keep_log
from tokenglass.ui.api.endpoint import Endpoint
from tokenglass.ui.api.learning import group_json
from tokenglass.ui.server.uploads import LogUploads, Upload

_OTHER_NAMES = {"completion": "reply", "response": "reply", "text": "reply", "score": "reward"}


class _UploadLog(LogUploads):
    files: Annotated[list[Upload], at_most("log_files")] = Field(default_factory=list)
    text: str = Field("", description="Lines of a trainer's console, in place of files")
    fields: dict[Annotated[str, OneOf([*NAMES, *_OTHER_NAMES])], Annotated[str, Field(max_length=500)]] = Field(
        default_factory=dict,
        description=f"The file's column for any of {', '.join(NAMES)}, where its names do not tell",
    )


class _LogRequest(Schema):
    log_id: Name = Field(description="From /upload_log or /train_set")
    weights: dict[str, Annotated[float, Field(ge=-1e6, le=1e6)]] | None = Field(
        None, description="Weights by part; the reward is then their sum, and parts that are left out keep theirs"
    )

    def weights_for(self, log: Log) -> Weights:
        if not self.weights:
            return None
        if unknown := self.weights.keys() - log.parts.keys():
            raise Refusal(
                f"the log has no part {min(unknown)[:60]!r}. Its parts are: {', '.join(log.parts)}.", field="weights"
            )
        return tuple((dict(log.weights) | self.weights).values())


class _GroupsRequest(browsing.Filter, _LogRequest):
    estimator: Annotated[str, OneOf(ESTIMATORS)] | None = Field(None, title="How advantages are computed")
    offset: NonNegativeInt = Field(0, title="Groups to skip")
    limit: int = Field(50, ge=1, le=500, title="Groups to return")


class _RescoreRequest(Schema):
    log_id: Name = Field(description="From /upload_log or /train_set")
    reward: Parts = Field(description="The new reward's parts")
    model: Name | None = Field(None, description="Whose tokenizer counts, for a rule on tokens")


class _OpenRequest(browsing.Cut, PolicyRequest, _LogRequest):
    index: NonNegativeInt = Field(description="A group's, from /log_groups")


def upload_log(request: _UploadLog) -> Task[Json]:
    """Open a trainer's files, an archive of them, or lines of its console as one log. No model is used."""
    fields = {_OTHER_NAMES.get(ours, ours): theirs for ours, theirs in request.fields.items()}
    if bool(request.files) == bool(request.text):
        raise Refusal("give files, or else a console's lines as text.", field="files")
    files = [Found(path.name, path) for path in request.paths()]
    found = yield from (reading.read_files(files, fields) if files else reading.read_text(request.text))
    return summary(keep_log(found), found)


def log(request: _LogRequest) -> Json:
    """A log's steps and metrics, how its reward goes, and what is wrong with its run."""
    found = get_log(request.log_id)
    return summary(request.log_id, found, request.weights_for(found))


def log_report(request: _LogRequest) -> Json:
    """A log's diagnosis as Markdown."""
    found = get_log(request.log_id)
    return {"markdown": markdown(found, request.weights_for(found))}


def rescore(request: _RescoreRequest) -> Task[Json]:
    """A new log of the same replies under another reward, and the groups that it changes."""
    result = yield from rescoring.rescore(get_log(request.log_id), request.reward, request.model)
    return summary(keep_log(result.log), result.log) | {
        "changed": len(result.changed),
        "changed_groups": result.changed_groups.tolist(),
        "gained": result.gained.tolist(),
        "lost": result.lost.tolist(),
        "sentence": result.sentence,
    }


def log_groups(request: _GroupsRequest) -> Json:
    """A page of a log's groups, with their rollouts."""
    found = get_log(request.log_id)
    weights = request.weights_for(found)
    groups = browsing.matching(found, request, weights)
    summed = digest(found, weights)
    advantage = advantages(found, weights, request.estimator or usual_estimator(found))

    def rollout(row: int) -> Json:
        return {
            "text": written(found.replies.iloc[row]),
            "reward": number(summed.reward[row]),
            "advantage": float(advantage[row]),
            "logged_advantage": None if found.advantage is None else number(found.advantage[row]),
            "parts": {name: number(scores[row]) for name, scores in found.parts.items()},
        }

    listed = [
        {
            "index": group,
            "step": int(found.group_step[group]),
            "kind": KINDS[summed.kind[group]],
            "prompt": [turn.as_message() for turn in prompt_turns(found.prompts.iloc[group])],
            "answer": found.answers.iloc[group] or None,
            "rollouts": list(map(rollout, found.rows(group))),
        }
        for group in groups[request.offset :][: request.limit].tolist()
    ]
    return {"groups": listed, "total": len(groups)}


def open_log_group(request: _OpenRequest) -> Task[Json]:
    """A log's group with its rewards, as from /rollouts. Its log-probabilities are the chosen model's."""
    found = get_log(request.log_id)
    model = yield from services.catalogue.choose(request.model)
    recipe = browsing.as_import(found, request.index, model, request, request.weights_for(found))
    kept = yield from grouping.score_completions(recipe.model_copy(update={"adapters": request.stack()}))
    return group_json(kept) | {"logp_model": model.id, "notes": [browsing.whose_numbers(model.id)]}


ENDPOINTS = [
    Endpoint(upload_log, _UploadLog),
    Endpoint(log, _LogRequest),
    Endpoint(log_report, _LogRequest),
    Endpoint(rescore, _RescoreRequest),
    Endpoint(log_groups, _GroupsRequest),
    Endpoint(open_log_group, _OpenRequest),
]
