"""What a chat template puts around tools' results, found by rendering a made-up conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.templates import message, render, require_template
from tokenglass.runtime.text.tokens import Vocabulary
from tokenglass.runtime.tools import forms
from tokenglass.runtime.tools.offered import CALCULATOR, Call, schema_of

Ids = tuple[int, ...]

_REPLY = "⟦reply⟧"
_FIRST = "⟦first⟧"
_SECOND = "⟦second⟧"


@dataclass(frozen=True)
class Framing:
    """A turn with two calls is followed by `end`, `head`, a result, `between`, a result, and `tail`."""

    form: forms.Form
    end: int  # the model's own
    head: Ids
    between: Ids  # empty in the plain form, which has one call a turn
    tail: Ids  # holds a control token, which no result does, so the model's next turn can be found again
    opens_reasoning: bool


def framing_of(model: Model, thinking: bool) -> Framing:
    require_template(model)
    if found := _native(model, "json", thinking) or _native(model, "xml", thinking):
        return found
    turns = [("user", "Hello"), ("assistant", _REPLY), ("user", _FIRST)]
    text = render(model, [message(model, *turn) for turn in turns], thinking)
    head, _, tail = text.partition(_REPLY)[2].partition(_FIRST)
    if found := _framed(model, "plain", head, "", tail):
        return found
    raise Refusal(f"the chat template of {model.id} marks its turns with no tokens of their own.", field="tools")


def _native(model: Model, form: Literal["json", "xml"], thinking: bool) -> Framing | None:
    """If the template itself writes a call in this form."""
    call = Call(CALCULATOR.name, {"expression": "1 + 1"})
    if forms.OPENING not in (model.template or "") or _has_special(model.vocabulary, forms.write(form, call)):
        return None
    turns = [
        message(model, "user", "Hello"),
        message(model, "assistant", "") | {"tool_calls": [call.as_json()] * 2},
        message(model, "tool", _FIRST),
        message(model, "tool", _SECOND),
    ]
    try:
        text = render(model, turns, thinking, [schema_of(call.name)])
    except Refusal:  # it takes no such conversation, so it gets the plain form
        return None
    _, written, rest = text.rpartition(forms.write(form, call))
    head, _, rest = rest.partition(_FIRST)
    between, _, tail = rest.partition(_SECOND)
    return _framed(model, form, head, between, tail) if written else None


def _has_special(vocabulary: Vocabulary, text: str) -> bool:
    """A reply's text has no special tokens, so a call that needs them could not be read from it."""
    return not vocabulary.special_ids.isdisjoint(vocabulary.encode_continuation(text))


def _framed(model: Model, form: forms.Form, head: str, between: str, tail: str) -> Framing | None:
    encode = model.vocabulary.encode_continuation
    before = encode(head)
    end = next((at for at, token in enumerate(before) if token in model.end_ids), None)
    if end is None or _control_ids(model).isdisjoint(encode(tail)):
        return None
    opens_reasoning = tail.rstrip().endswith(model.markers.opening)
    return Framing(form, before[end], before[end + 1 :], encode(between), encode(tail), opens_reasoning)


def _control_ids(model: Model) -> frozenset[int]:
    """With the added tokens that are not called special, as Qwen's <think> and <tool_call> are not."""
    added = {token for text, token in model.vocabulary.tokenizer.get_added_vocab().items() if text.strip(" \t\n▁")}
    return model.vocabulary.special_ids | model.end_ids | added


def framed(model: Model, framing: Framing, results: Sequence[str]) -> Ids:
    """All that stands between the model's end token and its next turn."""
    ids = list(framing.head)
    for at, result in enumerate(results):
        ids += framing.between if at else ()
        ids += _as_plain_text(model, result)
    return (*ids, *framing.tail)


def _as_plain_text(model: Model, text: str) -> list[int]:
    """What looks like a control token is spelled letter by letter."""
    words = model.vocabulary
    control = _control_ids(model)
    ids = []
    for token in words.encode_continuation(text):
        if token in control:
            letters = (each for letter in words.decode((token,)) for each in words.encode_continuation(letter))
            ids += [each for each in letters if each not in control]
        else:
            ids.append(token)
    return ids
