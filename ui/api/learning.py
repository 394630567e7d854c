"""Endpoints for rollouts, previews and real updates."""

from dataclasses import asdict
from typing import Literal

import torch

from tokenglass.rl import requests
from tokenglass.rl.export import groups
from tokenglass.rl.export.trainer_configs import trainer_config
from tokenglass.rl.group import Group, ragged
from tokenglass.rl.preview import preview
from tokenglass.rl.settings import AnySettings
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import grouping, learning
from tokenglass.service.services import services
from tokenglass.service.stored import get_group
from tokenglass.service.training import runs
from tokenglass.ui.api.endpoint import Endpoint
from tokenglass.ui.server.uploads import OneUpload


class _Export(requests.GroupRequest):
    algorithm: Literal["grpo", "ppo"] = "grpo"


def _group(group: Group, group_id: str | None = None, cached: bool = False) -> Json:
    rows = [
        {
            "text": rollout.text,
            "reasoning": rollout.reasoning,
            "tokens": [token.as_json() for token in rollout.tokens],
            "logp": rollout.logp.tolist(),
            "ended": rollout.ended,
            "trained": rollout.covered,
            **({"messages": list(rollout.messages)} if rollout.messages else {}),
        }
        for rollout in group.rollouts
    ]
    return {"group_id": group_id, "rollouts": rows, "cached": cached}


def group_json(kept: Kept[Group]) -> Json:
    return _group(kept.record, kept.id, kept.cached)


def rollouts(request: requests.RolloutsRequest) -> Task[Json]:
    """Stream a group of sampled completions. The last snapshot has the `group_id`."""
    return group_json((yield from with_partials(grouping.rollouts(request), _group)))


def import_group(request: requests.ImportRequest) -> Task[Json]:
    """A group from your own numbers, or from texts for the model to score."""
    return group_json((yield from grouping.import_group(request)))


def upload_group(request: OneUpload) -> Task[Json]:
    """As /import_group, from a JSON or JSON Lines file."""
    return (yield from import_group(groups.read_group_file(request.file.file())))


def _preview(request: requests.GrpoPreviewRequest | requests.PpoPreviewRequest) -> Json:
    result = preview(get_group(request.group_id), request)
    notes = [note for note in (result.no_signal(), *result.notes()) if note]
    whole: Json = {"rewards": result.batch.listed_rewards(), "loss": result.terms.loss.item(), "notes": notes}
    if result.critic:
        whole["critic_kind"] = result.critic.source
    return whole | {name: ragged(values, result.batch.mask) for name, values in result.columns().items()}


def grpo_preview(request: requests.GrpoPreviewRequest) -> Json:
    """What a GRPO update would do to each token."""
    return _preview(request)


def ppo_preview(request: requests.PpoPreviewRequest) -> Json:
    """What a PPO update would do to each token."""
    return _preview(request)


def export_group(request: _Export, settings: AnySettings) -> Json:
    """The group in the versioned file format, and its token table as CSV."""
    result = preview(get_group(request.group_id), settings)
    return {"group": groups.export_group(result), "csv": groups.token_table_csv(result)}


def update(request: requests.UpdateRequest, settings: AnySettings) -> Task[Json]:
    """Apply the update for real, to a LoRA, and measure it."""
    adapter, result = yield from learning.update(request, settings)
    mask = torch.tensor(result.mask)
    return {
        "adapter": adapter,
        "stepped": result.stepped,
        "push": ragged(torch.tensor(result.push), mask),
        "measured": ragged(torch.tensor(result.measured), mask),
        "epochs": [
            {"loss": epoch.loss, "clip_fraction": epoch.clip_fraction}
            | {name: ragged(torch.tensor(getattr(epoch, name)), mask) for name in ("ratio", "clipped")}
            for epoch in result.epochs
        ],
    }


def training_json(run: runs.SetTraining) -> Json:
    result = run.training
    history = [
        asdict(step) | {"samples": [{"text": text, "reward": reward} for text, reward in step.samples]}
        for step in result.history
    ]
    return {
        "adapter": result.adapter_id,
        "history": history,
        "finish_reason": result.finish_reason,
        "message": result.message,
    }


def train(request: requests.TrainRequest, settings: AnySettings) -> Task[Json]:
    """Stream a training run. Pass its `adapter` back in to go on."""
    task = runs.train(request, settings)
    return training_json((yield from with_partials(task, training_json)))


def export_config(request: requests.TrainRequest, settings: AnySettings) -> Json:
    """The settings of /train as a TRL GRPOConfig, or as verl options for PPO."""
    config = trainer_config(services.catalogue.model(request.model), request, settings)
    return asdict(config) | {"text": config.text}


ENDPOINTS = [
    Endpoint(rollouts, requests.RolloutsRequest, streams=True),
    Endpoint(import_group, requests.ImportRequest),
    Endpoint(upload_group, OneUpload),
    Endpoint(grpo_preview, requests.GrpoPreviewRequest),
    Endpoint(ppo_preview, requests.PpoPreviewRequest),
    Endpoint(export_group, _Export, takes_settings=True),
    Endpoint(update, requests.UpdateRequest, takes_settings=True),
    Endpoint(train, requests.TrainRequest, streams=True, takes_settings=True),
    Endpoint(export_config, requests.TrainRequest, takes_settings=True),
]
