"""What the browser holds for the Chat tab."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from tokenglass.runtime.base.limits import DEFAULT_TURNS
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.generation.chat import DEFAULT_NEW_TOKENS, Replies, Reply
from tokenglass.runtime.requests import (
    AdapterUses,
    Decoding,
    MaxTurns,
    MediaIds,
    Mode,
    ModelName,
    Name,
    TokenIds,
    ToolNames,
    at_most,
)
from tokenglass.service.services import services
from tokenglass.ui.framework.state import Index, Owners, ResultId, State, digest
from tokenglass.ui.framework.tab import typed_lines

Cut = Literal["length", "quota", "stopped"] | None  # why a reply ends before the model ended it


class ChatForm(Decoding):
    system: str = Field("", title="System prompt")
    mode: Mode = Field("chat", title="Mode")
    thinking: bool = Field(False, title="Thinking")
    tools: ToolNames = Field(default_factory=list)
    max_turns: MaxTurns = DEFAULT_TURNS
    max_new_tokens: Annotated[int, Field(ge=1), at_most("chat_new_tokens")] | None = Field(
        DEFAULT_NEW_TOKENS, title="Longest reply"
    )
    stop: str = Field("", title="Stop strings, one on each line (\\n is a line break)")
    banned_words: str = Field("", title="Banned words, one on each line")

    def sampling(self) -> Json:
        """As the fields of a request."""
        numbers = self.model_dump(include={*Decoding.model_fields, "max_new_tokens"})
        return numbers | {"stop": typed_lines(self.stop), "banned_words": typed_lines(self.banned_words)}


class Asked(Schema):
    """The model, adapters and template that a message was sent with."""

    model: ModelName = None
    adapters: AdapterUses = Field(default_factory=list)
    system: str = ""
    mode: Mode = "chat"
    thinking: bool = False
    tools: ToolNames = Field(default_factory=list)
    max_turns: MaxTurns = DEFAULT_TURNS


class Exchange(Schema):
    """A message and its reply, as a later prompt holds them."""

    message: str
    media: MediaIds = Field(default_factory=list)
    reply: str = ""

    @property
    def key(self) -> str:
        return digest([self.message, len(self.media), self.reply])  # a saved view gives its pictures new ids


class Aside(Schema):
    """What came before a reply with tools: a turn of the model's, or a result."""

    kind: Literal["words", "call", "result"]
    text: str


class Turn(Exchange):
    """An exchange, and how its reply was made."""

    asides: list[Aside] = Field(default_factory=list)
    reasoning: str = ""
    reasoning_tokens: NonNegativeInt = 0
    ids: Annotated[TokenIds, Role.TOKENS] = Field(default_factory=list)
    usage: str = ""
    cut: Cut = None
    base_reply: str | None = None  # what the base model said, beside an adapted one
    base_cut: Cut = None
    asked: Asked = Field(default_factory=Asked)
    adapter_names: list[str] = Field(default_factory=list)  # these stay when an adapter expires, or misses a link
    outdated: bool = False  # an earlier turn was edited after this one was written
    written_after: Annotated[list[Name], at_most("messages")] | None = None  # keys; None: the turns before it
    former: list[Exchange] = Field(default_factory=list)  # edited or dropped here, and still named by `written_after`
    reply_id: ResultId = None

    @property
    def is_answered(self) -> bool:
        return bool(self.ids or self.reply)


class ChatState(State):
    owners = Owners(
        drafts=("draft", "edited_message", "edited_reply"),
        results=("turns",),
        selection=("examined", "position", "colour"),
        folds=("sampling", "reasoning"),
    )

    form: ChatForm = Field(default_factory=ChatForm)
    turns: Annotated[list[Turn], at_most("messages")] = Field(default_factory=list)
    is_example: bool = False
    draft: str = Field("", title="Message")
    media: MediaIds = Field(default_factory=list)
    beside_base: bool = Field(True, title="Answer beside the base model")
    examined: Index | None = None  # the turn that is shown as tokens
    position: Index | None = None
    colour: Literal["probability", "entropy"] = Field("probability", title="Colour by")
    editing: Index | None = None
    edited_message: str = Field("", title="Your message (changing only this asks again from here)")
    edited_reply: str = Field("", title="Reply")
    reply_as_opened: str = ""  # a digest of what that box first held, as the reply may have grown since

    def asking(self) -> Asked:
        template = self.form.model_dump(include={"system", "mode", "thinking", "tools", "max_turns"})
        return Asked(**self.bar.policy(), **template)


def stored_reply(turn: Turn) -> Reply | None:
    replies = services.store.find(turn.reply_id or "", Replies)
    return replies.each[0] if replies else None
