"""What the page and the API may ask of a model. Both validate through these classes."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.limits import DEFAULT_TURNS, MAX_SEED
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Invalid, Schema
from tokenglass.runtime.text.tokens import Source


def characters(limit: str) -> AfterValidator:
    def check(text: str) -> str:
        most = getattr(in_force().limits, limit)
        if len(text) > most:
            raise ValueError(f"{len(text):,} characters; the limit is {most:,}")
        text.encode()  # half a surrogate pair raises a ValueError here, not a crash in the tokenizer
        return text

    return AfterValidator(check)


@dataclass(frozen=True)
class OwnersLimit:
    """Bounds a number, or the length of a list before its items are looked at."""

    name: str

    @property
    def most(self) -> int:
        return getattr(in_force().limits, self.name)

    def __call__(self, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, list):
            self._check(len(value))
            return validate(value)
        number = validate(value)
        self._check(number)
        return number

    def _check(self, size: int) -> None:
        if size > self.most:
            raise ValueError(f"got {size:,}; the limit is {self.most:,}")


def at_most(limit: str) -> WrapValidator:
    return WrapValidator(OwnersLimit(limit))


def _head(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError('expected a head\'s number, from 0, or "mean"') from None


Name = Annotated[str, Field(min_length=1, max_length=500)]
ModelName = Annotated[Name | None, Role.MODEL]
AdapterName = Annotated[Name | None, Role.ADAPTERS]
MediaIds = Annotated[list[Name], at_most("images"), Role.MEDIA]
Bos = Annotated[
    bool | None, Field(title="First token", description="Whether raw text starts with BOS; null: as is usual")
]
Mode = Literal["chat", "raw"]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Head = Annotated[NonNegativeInt | Literal["mean"], WrapValidator(_head)]
Strength = Annotated[float, Field(ge=-4, le=4)]
TokenIds = Annotated[list[NonNegativeInt], at_most("chat_context_gpu")]
Phrases = Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], Field(max_length=64)]
HeadPairs = Annotated[list[Annotated[list[NonNegativeInt], Field(min_length=2, max_length=2)]], Field(max_length=4096)]
InspectTokens = Annotated[NonNegativeInt, at_most("inspect_new_tokens")]
AppendedText = Annotated[str, Field(min_length=1), characters("append_chars")]
ToolNames = Annotated[
    list[Name], Field(max_length=32, title="Tools", description="Names from /status, which it may call")
]
MaxTurns = Annotated[
    int, Field(ge=1, title="Most turns", description="How often the model writes, with tools"), at_most("tool_turns")
]


class AdapterUse(Schema):
    id: Name
    scale: Strength = Field(1.0, title="Strength")


class SteerUse(AdapterUse):
    scale: float = Field(1.0, ge=-100, le=100)


AdapterUses = Annotated[list[AdapterUse], at_most("adapters"), Role.ADAPTERS]


class ModelRequest(Schema):
    model: ModelName = None


class PolicyRequest(ModelRequest):
    """A model, and the adapters and steering vectors on it."""

    adapter: AdapterName = None
    adapter_scale: Strength = 1.0
    adapters: AdapterUses = Field(default_factory=list)
    steer: Annotated[list[SteerUse], at_most("adapters"), Role.ADAPTERS] = Field(default_factory=list)

    def stack(self) -> list[AdapterUse]:
        first = [AdapterUse(id=self.adapter, scale=self.adapter_scale)] if self.adapter else []
        return [*first, *self.adapters, *self.steer]


class Template(Schema):
    """How text becomes a prompt."""

    mode: Mode = Field("chat", title="Mode")
    assistant_prefix: Annotated[str, characters("assistant_prefix_chars")] = Field("", title="Assistant prefix")
    thinking: bool = Field(False, title="Thinking")
    bos: Bos = None
    tools: ToolNames = Field(default_factory=list)
    max_turns: MaxTurns = DEFAULT_TURNS


class Message(Schema):
    role: Literal["system", "user", "assistant"]
    content: Annotated[str, characters("message_chars")]
    media: MediaIds = Field(default_factory=list)


class Prompt(Template, PolicyRequest):
    messages: Annotated[list[Message], at_most("messages")] | None = None
    text: Annotated[str, characters("raw_chars")] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> "Prompt":
        if self.messages is not None and self.text is not None:
            raise ValueError("Give messages or text, not both")
        if self.mode == "raw" and self.messages is not None:
            raise Invalid("raw mode takes text", field="messages")
        most = in_force().limits.message_chars
        if self.mode == "chat" and self.text and len(self.text) > most:
            raise Invalid(f"{len(self.text):,} characters; the limit for a message is {most:,}", field="text")
        return self


class PrepareRequest(Prompt):
    max_new_tokens: Annotated[NonNegativeInt, at_most("chat_new_tokens")] = 0


class Decoding(Schema):
    temperature: float = Field(0.7, ge=0, le=5, title="Temperature (0 is greedy)")
    top_k: int = Field(0, ge=0, le=1_000_000, title="Top-k (0 is off)")
    top_p: float = Field(1.0, gt=0, le=1, title="Top-p")
    min_p: float = Field(0.0, ge=0, le=1, title="Min-p")
    typical_p: float = Field(1.0, gt=0, le=1, title="Typical-p")
    repetition_penalty: float = Field(1.0, ge=0.1, le=10, title="Repetition penalty")
    no_repeat_ngram_size: int = Field(0, ge=0, le=32, title="No repeated n-grams (0 is off)")
    seed: Seed | None = Field(None, title="Seed")
    num_beams: Annotated[int, Field(ge=1), at_most("beams")] = Field(1, title="Beams (above 1: not streamed)")
    length_penalty: float = Field(1.0, ge=-5, le=5, title="Length penalty, for beams")


class Sampling(Decoding):
    banned_words: Phrases = Field(default_factory=list)
    stop: Phrases = Field(default_factory=list)


class ChatRequest(Prompt, Sampling):
    max_new_tokens: Annotated[NonNegativeInt, at_most("chat_new_tokens")] | None = None
    reply_ids: TokenIds = Field(default_factory=list)  # tokens that the reply starts with

    @model_validator(mode="after")
    def _some_reply(self) -> "ChatRequest":
        if self.max_new_tokens == 0 and not self.reply_ids:
            raise Invalid("must be at least 1", field="max_new_tokens")
        return self


class AnalyzeRequest(Prompt):
    max_new_tokens: InspectTokens = 0
    ablate: HeadPairs = Field(default_factory=list)
    compare: bool = False  # also run the model without its adapters
    token_ids: TokenIds | None = None  # exact ids, in place of tokenising the prompt
    sources: Annotated[list[Source], at_most("chat_context_gpu")] | None = None

    @model_validator(mode="after")
    def _aligned(self) -> "AnalyzeRequest":
        if self.sources is not None and len(self.sources) != len(self.token_ids or []):
            raise Invalid("give one for each of token_ids", field="sources")
        return self


class RunRequest(Schema):
    run_id: Name


class AttentionRequest(RunRequest):
    layer: NonNegativeInt
    head: Head = "mean"
    start: NonNegativeInt = 0
    stop: NonNegativeInt | None = None


class QueryRequest(RunRequest):
    query: NonNegativeInt | None = None  # the last token by default


class AttentionLayersRequest(QueryRequest):
    head: Head = "mean"


class InspectRequest(QueryRequest):
    layer: NonNegativeInt | None = None  # the last layer by default
    top_k: Annotated[int, Field(ge=1, le=100)] = 10
    follow: Phrases = Field(default_factory=list, description="Texts of one token each, to find in `layer`")
    lens_id: Name | None = Field(None, description="From /fit_lens: read `layer` through that lens, not the plain one")


class AppendRequest(RunRequest):
    text: AppendedText
    at: Annotated[int, Field(ge=1)] | None = None


class ContinueRequest(RunRequest):
    text: AppendedText | None = None
    token_id: NonNegativeInt | None = None
    at: Annotated[int, Field(ge=1)] | None = None  # keep this many tokens
    max_new_tokens: InspectTokens = 0

    @model_validator(mode="after")
    def _one_addition(self) -> "ContinueRequest":
        if self.text is not None and self.token_id is not None:
            raise ValueError("Give text or token_id, not both")
        return self


class TraceRequest(Prompt):
    backward: bool = False
    max_new_tokens: InspectTokens = 0


class EmbedRequest(PolicyRequest):
    texts: Annotated[list[Annotated[str, characters("message_chars")]], Field(min_length=1), at_most("embed_texts")]
