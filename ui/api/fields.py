"""A request's fields as "Use via API", `view_api()` and MCP clients show them."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.ui.framework.fields import facts_of

_NOISE = ("title", "additionalProperties")
# One line for each name, wherever it stands.
_MEANINGS = {
    "adapter": "The id of a LoRA to use",
    "adapter_scale": "The strength of `adapter`",
    "adapters": "More LoRAs, stacked on the first",
    "ablate": "The [layer, head] pairs whose output is zeroed",
    "algorithm": "Which algorithm the settings belong to",
    "alpha": "The LoRA's alpha, where no config gives it",
    "answer": "The expected answer",
    "at": "Keep only so many tokens of the run",
    "backward": "Also trace the gradient of the next-token loss",
    "banned_words": "Words that may not be written",
    "compare": "Also run the model without its adapters",
    "file": "An upload, from gradio_client.handle_file",
    "files": "Uploads, from gradio_client.handle_file",
    "format": "The name of the file format",
    "frames": "How many frames to take",
    "group_id": "From /rollouts or /import_group",
    "grpo": "GRPO settings that were exported with the group",
    "head": 'A head\'s number from 0, or "mean"',
    "indices": "Which of the set's problems, from 0; all if left out",
    "layer": "A layer's number from 0",
    "max_new_tokens": "The most tokens to generate",
    "messages": "A conversation, in place of `text`",
    "mode": "Whether the text goes through the chat template",
    "model": "One of /status's models; its default if left out",
    "ppo": "PPO settings that were exported with the group",
    "query": "A token's position from 0; the last if left out",
    "replies": "The texts to score",
    "reply_ids": "Tokens that the reply starts with",
    "rewards": "A reward for each rollout; null keeps the imported one or the rule's",
    "rollouts": "Texts for the model to score, or numbers from elsewhere",
    "run_id": "From /analyze or /continue",
    "seconds": "A time budget below the app's own",
    "set_id": "From /import_set or /upload_set",
    "sources": "Where each of `token_ids` came from",
    "start": "The first query's position",
    "steer": "Steering vectors from /steering_vector, each with its `id` and `scale`",
    "stop": "For a reply, texts that end it; for a map, the position after the last query",
    "text": "The prompt, or the text to append",
    "texts": "The texts to embed",
    "token_id": "A token to append",
    "token_ids": "Exact tokens, in place of tokenising the prompt",
    "top_k": "How many of the likeliest tokens",
    "values": "PPO's values by rollout and token; null keeps the critic's",
    "version": "The version of the file format",
}


def published_schema(request: type[Schema], settings: Mapping[str, type[Schema]]) -> Json:
    """`settings` are further fields by algorithm. Where algorithms differ, the description tells each one's."""
    properties = _properties(request)
    by_algorithm = {algorithm: _properties(schema) for algorithm, schema in settings.items()}
    for name in dict.fromkeys(name for fields in by_algorithm.values() for name in fields if name not in properties):
        variants = {algorithm: fields[name] for algorithm, fields in by_algorithm.items() if name in fields}
        first = next(iter(variants.values()))
        if list(variants.values()) == [first] * len(settings):
            properties[name] = first
        else:
            description = " ".join(f"For {algorithm}: {field['description']}" for algorithm, field in variants.items())
            properties[name] = {key: value for key, value in first.items() if key != "default"} | {
                "description": description
            }
    required = [name for name, field in request.model_fields.items() if field.is_required()]
    return {"type": "object", "properties": properties, "required": required}


def _properties(schema: type[Schema]) -> dict[str, Json]:
    whole = schema.model_json_schema()
    properties = _inlined(whole["properties"], whole.get("$defs", {}))
    for name, published in properties.items():
        facts = facts_of(schema, name)
        description = f"{facts.find('description') or _MEANINGS.get(name) or facts.title}."
        if not schema.model_fields[name].is_required():
            published["default"] = to_jsonable_python(facts.default, exclude_none=True)
            description += f" Default: {json.dumps(published['default'])}."
        published["description"] = description
    return properties


def _inlined(node: Any, definitions: Json) -> Any:
    """Without references, which Gradio cannot follow, and without what it would print as noise."""
    if isinstance(node, list):
        return [_inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inlined(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in node.items() if key not in _NOISE}
