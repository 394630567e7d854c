"""Reads generated tokens as a reply: reasoning apart from the answer, special tokens left out, stop strings cut."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.text.tokens import REPLACEMENT, Token, visible


@dataclass(frozen=True)
class Markers:
    sign: str  # the token whose presence shows that a model uses this pair
    opening: str
    closing: str
    answering: str = ""  # opens an answer that has no reasoning before it


_THINK = Markers("<think>", "<think>", "</think>")  # Qwen, DeepSeek, GLM, and any model that is prompted to
_KNOWN_MARKERS = (
    _THINK,
    Markers("<|channel>", "<|channel>thought", "<channel|>"),  # Gemma
    Markers(  # gpt-oss
        sign="<|channel|>",
        opening="<|channel|>analysis<|message|>",
        closing="<|end|><|start|>assistant<|channel|>final<|message|>",
        answering="<|channel|>final<|message|>",
    ),
)


def find_markers(template: str, added_tokens: Collection[str]) -> Markers:
    return next((pair for pair in _KNOWN_MARKERS if pair.sign in template or pair.sign in added_tokens), _THINK)


@dataclass(frozen=True)
class Reading:
    text: str
    reasoning: str
    reasoning_tokens: int
    tokens: tuple[Token, ...]  # without any part of a stop string
    stopped: bool  # a stop string was met
    # With tools:
    trained: tuple[bool, ...] | None = None  # for each token, whether the model itself wrote it
    messages: tuple[Json, ...] = ()  # all its turns and the results, as chat templates take them

    @property
    def waits_for_a_tool(self) -> bool:
        return bool(self.messages) and "tool_calls" in self.messages[-1]


@dataclass(frozen=True)
class Reader:
    markers: Markers | None = None
    inside: bool = False  # the prompt ends inside a reasoning block
    stops: tuple[str, ...] = ()

    def read(self, tokens: Sequence[Token], *, final: bool = True) -> Reading:
        """Unless `final`, text that may yet turn into a marker or a stop string is held back."""
        pieces = [self._piece(token) for token in tokens]
        stream = "".join(pieces)
        reasoning, start = self._reasoning(stream, final)
        answer = stream[start:]
        hits = [found for stop in self.stops if (found := answer.find(stop)) >= 0]
        length = min(hits) if hits else len(answer) - (0 if final else _overlap(answer, self.stops))

        shown = []
        text = []
        thought = 0
        position = 0
        for token, piece in zip(tokens, pieces, strict=True):
            room = start + length - position
            if room < len(piece):
                if room <= 0:
                    break
                piece = piece[:room]
                token = replace(token, text=piece, label=visible(piece))
            shown.append(token)
            thought += position < start and bool(reasoning)
            if not token.special:
                text.append(piece[max(start - position, 0) :])
            position += len(piece)
        return Reading(_whole("".join(text), tokens), _whole(reasoning, tokens), thought, tuple(shown), bool(hits))

    def _piece(self, token: Token) -> str:
        is_marker = self.markers and token.text in self.markers.opening + self.markers.closing
        return token.text if is_marker or not token.special else ""

    def _reasoning(self, stream: str, final: bool) -> tuple[str, int]:
        """The reasoning, and where the answer starts. Only a block at the very start counts as one."""
        if self.markers is None:
            return "", 0
        opening = self.markers.opening
        closing = self.markers.closing
        body = stream.lstrip()
        if not self.inside and not body.startswith(opening):
            answering = self.markers.answering
            if answering and body.startswith(answering):
                return "", len(stream) - len(body.removeprefix(answering).lstrip())
            may_become_a_marker = opening.startswith(body) or answering.startswith(body)
            return "", len(stream) if may_become_a_marker and not final else 0
        reasoning, closed, answer = body.removeprefix(opening).partition(closing)
        if not closed and not final:
            reasoning = reasoning[: len(reasoning) - _overlap(reasoning, [closing])]
        return reasoning.strip(), len(stream) - len(answer.lstrip())


def _overlap(text: str, phrases: Iterable[str]) -> int:
    """The length of the longest end of `text` that begins one of the phrases."""
    sizes = (size for phrase in phrases for size in range(1, len(phrase)) if text.endswith(phrase[:size]))
    return max(sizes, default=0)


def _whole(text: str, tokens: Sequence[Token]) -> str:
    """Drops a character that the length limit cut in half."""
    return text.rstrip(REPLACEMENT) if tokens and tokens[-1].split else text
