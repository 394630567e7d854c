"""Scores texts that were typed, and not sampled."""

from rl.conversations import without_reasoning
from rl.requests import ScoreRequest
from rl.rewards import parts
from rl.rewards.rules import RULES, Reply
from runtime.services import services


def scores_of_texts(request: ScoreRequest) -> list[parts.Scores]:
    """A text counts as having ended by itself if it is shorter than `max_new_tokens`. No weights are loaded."""
    needs_tokens = any(RULES[part.rule].needs_tokens for part in request.reward)
    vocabulary = services.catalogue.model(request.model).vocabulary if needs_tokens else None
    replies = []
    for text in request.replies:
        ids = vocabulary.encode_continuation(text) if vocabulary else ()
        ended = len(ids) < request.max_new_tokens
        replies.append(Reply(without_reasoning(text), request.answer or "", ids, ended, request.max_new_tokens))
    return parts.score_each(request.reward, replies)
