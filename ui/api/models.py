"""Endpoints for models, prompts, chat and uploads."""

import base64
from typing import Annotated

from pydantic import Field

from tokenglass.rl.problems.tasks import TASKS
from tokenglass.runtime.adapters import files, peft_files
from tokenglass.runtime.base.config import hardware
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.base.tasks import Task, with_partials
from tokenglass.runtime.generation import media
from tokenglass.runtime.generation.chat import Replies
from tokenglass.runtime.models.description import architecture_card
from tokenglass.runtime.requests import ChatRequest, EmbedRequest, ModelRequest, Name, PrepareRequest, at_most
from tokenglass.runtime.tools import offered
from tokenglass.service import chatting, prompts, stored
from tokenglass.service.followed import offered_adapters
from tokenglass.service.inspecting import embed as embedding
from tokenglass.service.lookup import keep_adapter, stored_adapter
from tokenglass.service.services import services
from tokenglass.ui.api.endpoint import Endpoint
from tokenglass.ui.server.uploads import OneUpload, Uploads


class _VideoRequest(OneUpload):
    frames: Annotated[int, Field(ge=1), at_most("video_frames")] | None = None


class _AdapterFiles(ModelRequest, Uploads):
    alpha: peft_files.Alpha | None = None


class _AdapterRequest(Schema):
    adapter: Name


def status(_: Schema) -> Json:
    """The models on offer, the device and the limits."""
    return {
        "default_model": services.catalogue.default().spec.id,
        "device": hardware(),
        "limits": services.limits.model_dump(),
        "open_models": services.config.open_models,
        "tasks": list(TASKS),
        "reward_models": services.config.reward_models,
        "reward_functions": list(services.config.loaded_rewards),
        "tools": list(offered.tools()),
        "stored_bytes": services.store.bytes_used,
        "prefix_bytes": services.prefixes.bytes_used,
        "hooks": sum(network.hooks for entry in services.catalogue.offered() if (network := entry.network)),
        "models": [
            {
                "id": entry.spec.id,
                "state": entry.state,
                "reason": entry.reason,
                "device": entry.spec.device or "device_map",
                "adapters": list(offered_adapters(entry.spec)),
            }
            for entry in services.catalogue.offered()
        ],
    }


def load(request: ModelRequest) -> Task[Json]:
    """Load a model, and describe its architecture."""
    model = yield from services.catalogue.open(request.model)
    return {"model": model.id, "card": architecture_card(model, services.catalogue.entry(model.id).network)}


def unload(request: ModelRequest) -> Task[Json]:
    """Free a model's memory, once the jobs ahead of this one are done. Not on a Space."""
    yield from services.catalogue.unload(request.model)
    return status(request)


def prepare(request: PrepareRequest) -> Json:
    """The exact text and tokens of a prompt, and whether it fits."""
    model = services.catalogue.model(request.model)
    prepared = prompts.prepare(model, request)
    count = len(prepared.encoded)
    return {
        "text": prepared.text,
        "tokens": [token.as_json() for token in model.vocabulary.spell(prepared.encoded.ids)],
        "count": count,
        "max_tokens": model.context,
        "fits": count + request.max_new_tokens <= model.context,
    }


def _reply(replies: Replies, cached: bool = False) -> Json:
    reply = replies.each[0]
    vocabulary = services.catalogue.model(reply.model).vocabulary
    tokens = [
        token.as_json()
        | {
            "prob": odds.prob,
            "entropy": odds.entropy,
            "alternatives": [vocabulary.candidate(*other).as_json() for other in odds.alternatives],
        }
        for token, odds in zip(reply.reading.tokens, reply.odds, strict=False)
    ]
    trained = reply.reading.trained
    episode = (
        {} if trained is None else {"trained": list(trained[: len(tokens)]), "messages": list(reply.reading.messages)}
    )
    return {
        "model": reply.model,
        "text": reply.reading.text,
        "reasoning": reply.reading.reasoning,
        "tokens": tokens,
        **episode,
        "finish_reason": reply.finish_reason,
        "message": replies.interruption,
        "seed": reply.seed,
        "cached": cached,
        "usage": {
            "prompt_tokens": len(reply.prompt),
            "cached_tokens": reply.cached_tokens,
            "completion_tokens": len(reply.ids),
            "reasoning_tokens": reply.reading.reasoning_tokens,
            "total_tokens": len(reply.prompt) + len(reply.ids),
        },
        "timings": {name: getattr(reply, name) for name in ("first_token_seconds", "seconds", "tokens_per_second")},
    }


def chat(request: ChatRequest) -> Task[Json]:
    """Stream a reply."""
    kept = yield from with_partials(chatting.chat(request), _reply)
    return _reply(kept.record, kept.cached)


def embed(request: EmbedRequest) -> Task[Json]:
    """One unit vector for each text."""
    return {"vectors": (yield from embedding(request)).record.vectors.tolist()}


def _media(found: media.Media) -> Json:
    height, width, _ = found.frames[0].shape
    return {"media": stored.keep_media(found), "frames": len(found.frames), "width": width, "height": height}


def upload_image(request: OneUpload) -> Json:
    """An id for a message's `media`."""
    return _media(media.read_image(request.file.file()))


def upload_video(request: _VideoRequest) -> Json:
    """An id for a message's `media`, standing for frames sampled from the video."""
    return _media(media.read_video(request.file.file(), request.frames or services.limits.video_frames))


def upload_adapter(request: _AdapterFiles) -> Json:
    """An id for `adapter`, from a LoRA's safetensors file and its config or alpha."""
    model = services.catalogue.model(request.model)
    adapter = files.read_files(request.paths(), model, request.alpha)
    return {"adapter": keep_adapter(adapter), "modules": len(adapter.lora)}


def export_adapter(request: _AdapterRequest) -> Json:
    """A zip of a standard PEFT adapter, in base64."""
    adapter = stored_adapter(request.adapter)
    return {"zip_base64": base64.b64encode(files.write(adapter, services.catalogue.model(adapter.model))).decode()}


ENDPOINTS = [
    Endpoint(status, Schema),
    Endpoint(load, ModelRequest),
    Endpoint(unload, ModelRequest),
    Endpoint(prepare, PrepareRequest),
    Endpoint(chat, ChatRequest, streams=True),
    Endpoint(embed, EmbedRequest),
    Endpoint(upload_image, OneUpload),
    Endpoint(upload_video, _VideoRequest),
    Endpoint(upload_adapter, _AdapterFiles),
    Endpoint(export_adapter, _AdapterRequest),
]
