"""A circuit needs a second prompt. This finds one among the comparison's other problems."""

from operator import ne

from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.changes.records import ChangedReply
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import Prompt
from tokenglass.service.prompts import prepare
from tokenglass.ui.tabs.changes import asking
from tokenglass.ui.tabs.changes.state import Findings


def nearest(found: Findings, reply: ChangedReply, model: Model, position: int) -> tuple[int, list[int]] | None:
    """The first position, from this one on and then back, at which another problem's reply has another token.

    With it comes that problem and its reply, up to that token. Of several, it is the one most like ours.
    """
    ours = [*reply.prompt_ids, *reply.ids]
    others = [other for other, start in _texts(found, model) if start == len(reply.prompt_ids)]
    for at in (*range(position, len(reply.ids)), *reversed(range(position))):
        place = len(reply.prompt_ids) + at
        offers = [other[: place + 1] for other in others if place < len(other) and other[place] != ours[place]]
        if offers:
            return at, min(offers, key=lambda other: sum(map(ne, ours, other)))
    return None


def _texts(found: Findings, model: Model) -> list[tuple[list[int], int]]:
    """Each problem's tokens with those of its reply, and where that reply starts."""
    texts = []
    for row, answered in enumerate(found.answers.rows if found.answers else []):
        fields = {name: value for name, value in asking.on_reply(found, row).items() if name in Prompt.model_fields}
        prompt = prepare(model, parse(Prompt, fields)).encoded.ids
        texts.append(([*prompt, *(answered.ids or model.vocabulary.encode_continuation(answered.after))], len(prompt)))
    return texts
