"""Endpoints for a run's log: ours, or another trainer's."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from tokenglass.rl.conversations import prompt_turns, written
from tokenglass.rl.export.curves import number, step_rows
from tokenglass.rl.logs import browsing, reading
from tokenglass.rl.logs.digest import ESTIMATORS, KINDS, Weights, advantages, digest, mean_of, usual_estimator
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.findings import findings
from tokenglass.rl.logs.formats import NAMES
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json, OneOf, Schema
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import Name, PolicyRequest
from tokenglass.service import grouping
from tokenglass.service.services import services
from tokenglass.service.stored import get_log, keep_log
from tokenglass.ui.api.endpoint import Endpoint
from tokenglass.ui.api.learning import group_json
from tokenglass.ui.server.uploads import LogUploads

_LISTED_GROUPS = 100  # of a finding
_OTHER_NAMES = {"completion": "reply", "response": "reply", "text": "reply", "score": "reward"}


class _UploadLog(LogUploads):
    fields: dict[Annotated[str, OneOf([*NAMES, *_OTHER_NAMES])], Name] = Field(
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


class _OpenRequest(browsing.Cut, PolicyRequest, _LogRequest):
    index: NonNegativeInt = Field(description="A group's, from /log_groups")


def _summary(log_id: str, found: Log, weights: Weights = None) -> Json:
    return {
        "log_id": log_id,
        "format": found.format,
        "rollouts": len(found.length),
        "groups": len(found.sizes),
        "reward": number(mean_of(digest(found, weights).reward)),
        "parts": list(found.parts),
        "weights": dict(zip(found.parts, weights or found.weights.values(), strict=True)),
        "steps": step_rows(found, weights),
        "findings": [
            {
                "kind": each.kind,
                "message": each.message,
                "advice": each.advice,
                "groups": each.groups[:_LISTED_GROUPS].tolist(),
            }
            for each in findings(found, weights)
        ],
        "notes": list(found.notes),
    }


def upload_log(request: _UploadLog) -> Task[Json]:
    """Open a trainer's files, or a zip of them, as one log. No model is used."""
    fields = {_OTHER_NAMES.get(ours, ours): theirs for ours, theirs in request.fields.items()}
    found = yield from reading.read_files([Found(path.name, path) for path in request.paths()], fields)
    return _summary(keep_log(found), found)


def log(request: _LogRequest) -> Json:
    """A log's steps, and what is wrong with its run."""
    found = get_log(request.log_id)
    return _summary(request.log_id, found, request.weights_for(found))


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
    Endpoint(log_groups, _GroupsRequest),
    Endpoint(open_log_group, _OpenRequest),
]
