"""A reply's tokens, with the numbers that its trainer logged for each."""

from typing import TYPE_CHECKING

from tokenglass.rl.conversations import reply_turns
from tokenglass.rl.logs.record import Log, LoggedTokens
from tokenglass.runtime.base.files import json_value

if TYPE_CHECKING:
    from tokenglass.runtime.text.tokens import Vocabulary


def logged_tokens(log: Log, row: int, vocabulary: "Vocabulary | None" = None) -> LoggedTokens | None:
    """A log may have only their ids. Each is then shown as its id, unless `vocabulary` spells the reply with them."""
    cell = None if log.tokens is None else log.tokens.iloc[row]
    if not isinstance(cell, str) or not cell:
        return None
    tokens: LoggedTokens = json_value(cell)
    if not tokens["pieces"]:
        ids = tokens.get("ids", [])
        tokens["pieces"] = (vocabulary and _spelled(ids, log.replies.iloc[row], vocabulary)) or _numbered(ids)
    return tokens


def is_spelled(tokens: LoggedTokens) -> bool:
    return tokens["pieces"] != _numbered(tokens.get("ids", []))


def _numbered(ids: list[int]) -> list[str]:
    return [f"#{token} " for token in ids]


def _spelled(ids: list[int], reply: str, vocabulary: "Vocabulary") -> list[str] | None:
    if not all(0 <= token < vocabulary.size for token in ids):
        return None
    pieces = [token.text for token in vocabulary.spell(ids)]
    spelled = "".join(pieces)
    own = [turn for turn in reply_turns(reply) if turn.role == "assistant"]
    texts = [text for turn in own if (text := turn.content.strip() or turn.reasoning.strip())]
    return pieces if texts and all(text in spelled for text in texts) else None
