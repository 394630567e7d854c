"""Scores texts that were typed, and not sampled."""

import json
from dataclasses import replace

from tokenglass.rl.conversations import reply_turns
from tokenglass.rl.requests import ScoreRequest
from tokenglass.rl.rewards import parts
from tokenglass.rl.rewards.rules import RULES, Context, Reply
from tokenglass.runtime.base.tasks import Pace, Progress, Task, finish
from tokenglass.service.services import services

_BATCH = 8  # replies between two chances to stop


def scoring(request: ScoreRequest, context: Context | None = None) -> Task[list[parts.Scores]]:
    """A text counts as having ended by itself if it is shorter than `max_new_tokens`. No weights are loaded.

    Equal texts are scored once, and so are parts that differ only in their weight or name.
    """
    needs_tokens = any(RULES[part.rule].needs_tokens for part in request.reward)
    vocabulary = services.catalogue.model(request.model).vocabulary if needs_tokens else None

    def with_tokens(text: str) -> Reply:
        ids = vocabulary.encode_continuation(text) if vocabulary else ()
        return replace(as_reply(request, text, context), ids=ids, ended=len(ids) < request.max_new_tokens)

    texts = list(dict.fromkeys(request.replies))
    keys = [repr(part.model_dump(exclude={"weight", "name"})) for part in request.reward]
    scores: dict[str, dict[str, float | None]] = {key: {} for key in keys}
    for first in range(0, len(texts), _BATCH):
        batch = texts[first : first + _BATCH]
        replies = list(map(with_tokens, batch))
        for key, part in dict(zip(keys, request.reward, strict=True)).items():
            yield Progress("Scoring the replies", first / len(texts))
            scores[key].update(zip(batch, parts.score_each([part], replies)[0], strict=True))
    return [[scores[key][text] for text in request.replies] for key in keys]


def as_reply(request: ScoreRequest, text: str, context: Context | None = None) -> Reply:
    """Without its tokens."""
    given = [request.answer or ""] if not isinstance(request.answer, list) else request.answer
    prompt = (("user", request.prompt),)
    context = context or Context(prompt, tuple(given[1:]), tuple(request.choices), json.dumps(request.columns))
    said, reasoning = said_and_thought(text)
    return Reply(said, given[0], max_new_tokens=request.max_new_tokens, reasoning=reasoning, context=context)


def taking(request: ScoreRequest) -> Task[list[list[str | None]]]:
    """For each part, what it takes for each reply's answer. None where it finds none, or looks for none."""
    taken: list[list[str | None]] = [[] for _ in request.reward]
    pace = Pace()
    for at, text in enumerate(request.replies):
        reply = as_reply(request, text)
        for part, of_part in zip(request.reward, taken, strict=True):
            if pace.due():
                yield Progress("Reading the answers", at / len(request.replies))
            of_part.append(parts.taken(part, reply) or None)
    return taken


def said_and_thought(cell: str) -> tuple[str, str]:
    """Of a reply as text, or as messages in JSON: the model's own words, and its reasoning."""
    turns = [turn for turn in reply_turns(cell) if turn.role == "assistant"]
    said = "\n".join(turn.content for turn in turns if turn.content)
    return said, "\n".join(turn.reasoning for turn in turns if turn.reasoning)


def scores_of_texts(request: ScoreRequest, context: Context | None = None) -> list[parts.Scores]:
    """For a single reply, which is quick."""
    return finish(scoring(request, context))
