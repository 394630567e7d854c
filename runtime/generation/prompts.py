"""From a request's text or messages to the exact ids that the model reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.generation.media import Media
from tokenglass.runtime.models import templates
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.vision import Picture, encode_with_images, image_token_id
from tokenglass.runtime.requests import Message, Prompt
from tokenglass.runtime.text.replies import Reader
from tokenglass.runtime.tools import forms
from tokenglass.runtime.tools.toolbox import EpisodeReader, Toolbox, tools_of

_MARK = "⟦reply⟧"


@dataclass(frozen=True)
class Encoded:
    ids: tuple[int, ...]
    pictures: tuple[Picture, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def extended(self, ids: Sequence[int]) -> "Encoded":
        return replace(self, ids=(*self.ids, *ids))

    def with_ids(self, model: Model, ids: Sequence[int]) -> "Encoded":
        """Other ids, with those of the pictures that they still hold."""
        wanted = list(ids).count(image_token_id(model)) if self.pictures else 0
        kept = []
        for picture in self.pictures:
            if wanted > 0:
                kept.append(picture)
                wanted -= picture.tokens
        if wanted:
            raise Refusal("that would split an image. Cut before or after its tokens.", field="at")
        return Encoded(tuple(ids), tuple(kept))


@dataclass(frozen=True)
class Prepared:
    text: str
    encoded: Encoded
    reader: Reader

    def __len__(self) -> int:
        return len(self.encoded)

    @property
    def tools(self) -> Toolbox | None:
        return tools_of(self.reader)


def prepare(model: Model, prompt: Prompt, media: Mapping[str, Media] | None = None) -> Prepared:
    """`media` has the pictures that the messages name, for a model that sees."""
    messages = prompt.messages or [Message.model_construct(role="user", content=prompt.text or "", media=[])]
    if not any(message.content.strip() or message.media for message in messages):
        raise Refusal("the prompt is empty. Type some text.", field="text" if prompt.messages is None else "messages")
    if prompt.mode == "raw":
        if prompt.tools:
            raise Refusal("they need chat mode, and a model with a chat template.", field="tools")
        text = messages[0].content + prompt.assistant_prefix
        return Prepared(text, Encoded(model.encode_raw(text, prompt.bos)), Reader(model.markers))

    size = sum(len(message.content) for message in messages)
    most = model.limits.conversation_chars
    if size > most:
        raise Refusal(f"{size:,} characters in all; the limit is {most:,}.", "trim", field="messages")
    tools = Toolbox.of(model, prompt.tools, prompt.max_turns, prompt.thinking) if prompt.tools else None
    schemas = list(tools.schemas.values()) if tools and tools.framing.form != "plain" else []
    if tools and not schemas:
        messages = _with_system_text(messages, forms.description(tools.schemas))
    frames = [[frame for name in message.media for frame in (media or {})[name].frames] for message in messages]
    images = [frame for group in frames for frame in group]
    if len(images) > model.limits.images:
        reason = f"{len(images)} images and video frames in all; the limit is {model.limits.images}."
        raise Refusal(reason, "trim", field="media")
    head = _render(model, messages, [len(group) for group in frames], prompt.thinking, schemas)
    text = head + prompt.assistant_prefix
    # The template brings its own special tokens, so the tokenizer adds none.
    encoded = Encoded(*encode_with_images(model, text, images)) if images else Encoded(model.vocabulary.encode(text))
    if not encoded.ids:
        raise Refusal("the chat template made no text of these messages.", field="messages")
    inside = _ends_in_reasoning(model, head, prompt.assistant_prefix)
    reader = EpisodeReader(model.markers, inside, tools=tools) if tools else Reader(model.markers, inside)
    return Prepared(text, encoded, reader)


def _with_system_text(messages: list[Message], text: str) -> list[Message]:
    first, *others = messages
    if first.role == "system":
        return [first.model_copy(update={"content": f"{first.content}\n\n{text}"}), *others]
    return [Message.model_construct(role="system", content=text, media=[]), *messages]


def after_a_reply(model: Model, message: str) -> tuple[int, ...]:
    """From the token that ends the model's turn, through the user's next message, to where the model writes again."""
    turns = [("user", "Hello"), ("assistant", _MARK), ("user", message)]
    text = templates.render(model, [templates.message(model, *turn) for turn in turns], False)
    ids = model.vocabulary.encode_continuation(text.partition(_MARK)[2])
    end = next((at for at, token in enumerate(ids) if token in model.end_ids), None)
    if end is None:
        raise Refusal(f"The chat template of {model.id} ends a reply with no end token, so none can be taught.")
    return tuple(ids[end:])


def require_room(count: int, new_tokens: int, context: int, setting: str = "") -> None:
    """`setting` is the page's name for the number of new tokens."""
    if count + new_tokens > context:
        size = f"The prompt does not fit: {count:,} tokens" + (f" and {new_tokens:,} new ones" if new_tokens else "")
        limit = f"the context limit is {context:,}."
        source = " (max_new_tokens)" if new_tokens else ""
        named = f" (“{setting}”)" if setting and new_tokens else ""
        raise Refusal(f"{size}{source}; {limit}", "trim", on_page=f"{size}{named}; {limit}")


def _render(
    model: Model, messages: list[Message], image_counts: list[int], thinking: bool, tools: Sequence[Json] = ()
) -> str:
    counted = zip(messages, image_counts, strict=True)
    turns = [templates.message(model, message.role, message.content, count) for message, count in counted]
    return templates.render(model, turns, thinking, tools)


def _ends_in_reasoning(model: Model, head: str, assistant_prefix: str) -> bool:
    if model.markers.closing in assistant_prefix:
        return False
    return head.rstrip().endswith(model.markers.opening) or assistant_prefix.lstrip().startswith(model.markers.opening)
