"""Messages through a model's chat template."""

from collections.abc import Sequence

import jinja2

from tokenglass.runtime.base.errors import Refusal, summary
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.models.model import Model


def require_template(model: Model) -> None:
    if not model.template:
        raise Refusal(
            f"the model {model.id} is a base model with no chat template. Use raw mode instead.", field="mode"
        )


def message(model: Model, role: str, text: str, images: int = 0) -> Json:
    parts = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
    return {"role": role, "content": parts if model.processor else text}


def render(model: Model, messages: Sequence[Json], thinking: bool, tools: Sequence[Json] = ()) -> str:
    """Up to where the model writes. `tools` are their JSON schemas."""
    require_template(model)
    try:
        return model.vocabulary.tokenizer.apply_chat_template(
            list(messages),
            tools=list(tools) or None,
            chat_template=model.template,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=thinking,
        )
    except jinja2.TemplateError as error:
        raise Refusal(f"the chat template refused them: {summary(error)}", field="messages") from None
