"""A request's prompt, with the pictures that it names from the store."""

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.generation import prompts
from tokenglass.runtime.generation.prompts import Prepared
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import Prompt
from tokenglass.service.services import services
from tokenglass.service.stored import get_media

_A_MODEL_THAT_SEES = "HuggingFaceTB/SmolVLM-256M-Instruct"


def prepare(model: Model, prompt: Prompt) -> Prepared:
    media = {name: get_media(name) for message in prompt.messages or [] for name in message.media}
    if media and model.processor is None:
        seeing = [entry.spec.id for entry in services.catalogue.offered() if entry.model and entry.model.processor]
        other = seeing[0] if seeing else _A_MODEL_THAT_SEES
        raise Refusal(f"the model {model.id} cannot see images or video. {other} can.", field="media")
    return prompts.prepare(model, prompt, media)
