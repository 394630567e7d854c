"""A given reply as the tokens that the model would have written, with those of a tool or a user masked."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from tokenglass.rl.conversations import Turn
from tokenglass.runtime.generation.prompts import after_a_reply
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Episode:
    ids: tuple[int, ...]
    trained: tuple[bool, ...]  # for each token, whether the model itself writes it


def encode_reply(model: Model, reply: Sequence[Turn], *, is_chat: bool, tools: Toolbox | None = None) -> Episode:
    """Each of the assistant's turns ends with the end token. `tools` are the prompt's."""
    if tools:
        return _with_tools(model, reply, tools)
    ids: list[int] = []
    trained: list[bool] = []
    for turn in reply:
        if turn.role == "assistant":
            end = after_a_reply(model, "")[0] if is_chat else model.vocabulary.tokenizer.eos_token_id
            more = (*model.vocabulary.encode_continuation(turn.content), *([] if end is None else [end]))
        elif is_chat:
            more = after_a_reply(model, turn.content)[1:]
        else:
            more = model.vocabulary.encode_continuation(f"\n{turn.content}\n")
        ids += more
        trained += [turn.role == "assistant"] * len(more)
    return Episode(tuple(ids), tuple(trained))


def _with_tools(model: Model, reply: Sequence[Turn], tools: Toolbox) -> Episode:
    """The very tokens that an episode has in which the model writes these turns and gets these results."""
    ids: list[int] = []
    trained: list[bool] = []
    runs = [(role, [turn.content for turn in turns]) for role, turns in groupby(reply, lambda turn: turn.role)]
    for at, (role, texts) in enumerate(runs):
        text = "\n".join(texts)
        if role == "assistant":
            is_a_call = at + 1 < len(runs) and runs[at + 1][0] == "tool"
            written = tools.in_own_form(text) if is_a_call else text
            more = (*model.vocabulary.encode_continuation(written), tools.framing.end)
        elif role == "tool":
            more = tools.with_results(model, texts if tools.framing.between else [text])
        else:
            more = after_a_reply(model, text)[1:]
        ids += more
        trained += [role == "assistant"] * len(more)
    return Episode(tuple(ids), tuple(trained))
