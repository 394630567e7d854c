"""What the browser holds for the Chat tab."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from runtime.chat import DEFAULT_NEW_TOKENS, Replies, Reply
from runtime.requests import Name, Sampling, TokenIds, at_most
from runtime.schema import Schema
from runtime.store import store
from ui.tab import Form, State

LISTS = ("stop", "banned_words")  # typed one on each line

MediaIds = Annotated[list[Name], at_most("images")]


class Turn(Schema):
    """A message and its reply."""

    message: str
    media: MediaIds = Field(default_factory=list)
    reply: str = ""
    reasoning: str = ""
    reasoning_tokens: NonNegativeInt = 0
    ids: TokenIds = Field(default_factory=list)
    usage: str = ""
    base_reply: str | None = None  # what the base model said, beside an adapted one
    asked: Form = Field(default_factory=dict)  # the model, adapters and template that it was asked with
    reply_id: str | None = None


def _blank_form() -> Form:
    form = Sampling().model_dump() | dict.fromkeys(LISTS, "")
    return form | {"system": "", "mode": "chat", "thinking": False, "max_new_tokens": DEFAULT_NEW_TOKENS}


class ChatState(State):
    form: Form = Field(default_factory=_blank_form)
    turns: Annotated[list[Turn], at_most("messages")] = Field(default_factory=list)
    is_example: bool = False
    draft: str = ""
    media: MediaIds = Field(default_factory=list)
    beside_base: bool = True
    examined: NonNegativeInt | None = None  # the turn that is shown as tokens
    position: NonNegativeInt | None = None
    colour: Literal["probability", "entropy"] = "probability"
    editing: NonNegativeInt | None = None
    edited_message: str = ""
    edited_reply: str = ""


def stored_reply(turn: Turn) -> Reply | None:
    replies = store().find(turn.reply_id or "", Replies)
    return replies.each[0] if replies else None
