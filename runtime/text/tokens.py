"""Token ids as text that people can read."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from transformers.convert_slow_tokenizer import bytes_to_unicode

from tokenglass.runtime.base.errors import Refusal

Source = Literal["input", "predicted", "manual"]

REPLACEMENT = "\ufffd"
_BYTE_OF = {letter: byte for byte, letter in bytes_to_unicode().items()}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_VISIBLE = {" ": "·", "\n": "↵", "\t": "⇥", "\r": "␍"}


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    text: str
    label: str
    source: Source = "input"
    special: bool = False
    split: bool = False  # it holds only part of a character's bytes

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, slots=True)
class Candidate:
    token: Token
    prob: float

    def as_json(self) -> dict[str, Any]:
        return self.token.as_json() | {"prob": self.prob}


def visible(text: str) -> str:
    """Text with its spaces, line breaks and control characters made visible."""
    return "".join(
        _VISIBLE.get(letter) or (f"‹U+{ord(letter):04X}›" if unicodedata.category(letter)[0] in "CZ" else letter)
        for letter in text
    )


class Vocabulary:
    """A tokenizer, with the ways that Tokenglass reads and writes through it."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        self.tokenizer = tokenizer
        self.size = size  # the model's, which may be padded beyond the tokenizer's
        added = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.special_ids = frozenset(added | set(tokenizer.all_special_ids))
        self.decode = lru_cache(maxsize=1 << 16)(self._decode)
        self.fragment = lru_cache(maxsize=1 << 16)(self._fragment)
        self._alone = lru_cache(maxsize=1 << 16)(self._spell_alone)
        # SentencePiece treats the start of a text differently, so a token is read and written after this one.
        self._anchor = self.encode("\n")

    @cached_property
    def digest(self) -> int:
        """Equal for two tokenizers whose ids mean the same text."""
        return hash(frozenset(self.tokenizer.get_vocab().items()))

    def encode(self, text: str, *, add_special_tokens: bool = False) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, add_special_tokens=add_special_tokens, verbose=False)["input_ids"])

    def encode_continuation(self, text: str) -> tuple[int, ...]:
        """Ids for text that follows other tokens, without the space that SentencePiece puts before a text."""
        ids = self.encode(text)
        if "".join(token.text for token in self.spell(ids, after=self._anchor)) == text:
            return ids
        anchored = self.encode("\n" + text)
        return anchored[len(self._anchor) :] if anchored[: len(self._anchor)] == self._anchor else ids

    def check(self, ids: Iterable[int], field: str) -> None:
        for token_id in ids:
            if token_id >= self.size:
                raise Refusal(f"{token_id} is outside this model's vocabulary of {self.size:,} tokens.", field=field)

    def spell(
        self,
        ids: Sequence[int],
        sources: Sequence[Source] | Source = "input",
        after: Sequence[int] = (),
        final: bool = True,
    ) -> list[Token]:
        """Tokens whose texts join to the decoded string. `after` precedes them; unless `final`, more may follow."""
        speller = Speller(self, after)
        for position, token_id in enumerate(ids):
            speller.push(token_id, sources if isinstance(sources, str) else sources[position])
        return speller.finish() if final else speller.tokens

    def candidate(self, token_id: int, prob: float) -> Candidate:
        return Candidate(self._alone(token_id), prob)

    def _spell_alone(self, token_id: int) -> Token:
        speller = Speller(self, self._anchor)
        speller.push(token_id, "predicted")
        token = speller.tokens[0]
        return replace(token, text=token.text.replace(REPLACEMENT, "")) if token.split else token

    def _decode(self, ids: tuple[int, ...]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def _fragment(self, token_id: int) -> bytes:
        """The bytes of a token that is not text by itself; empty for any other."""
        if REPLACEMENT not in self.decode((token_id,)):
            return b""
        piece = self.tokenizer.convert_ids_to_tokens(token_id)
        if match := _BYTE_TOKEN.fullmatch(piece):
            return bytes.fromhex(match[1])
        raw = bytes(_BYTE_OF[letter] for letter in piece if letter in _BYTE_OF)
        return b"" if raw.decode(errors="ignore").encode() == raw else raw


class Speller:
    """Decodes a token at a time, and holds back a character until its last byte has come."""

    def __init__(self, vocabulary: Vocabulary, after: Sequence[int] = ()) -> None:
        self.tokens: list[Token] = []
        self._vocabulary = vocabulary
        self._context = tuple(token_id for token_id in after[-1:] if not vocabulary.fragment(token_id))
        self._open: tuple[int, ...] = ()  # ids since the last whole character
        self._written = 0
        self._held = ""
        self._bytes = codecs.getincrementaldecoder("utf-8")("replace")

    def push(self, token_id: int, source: Source) -> None:
        words = self._vocabulary
        if not words.decode((token_id, token_id)):  # a row that only pads the model's vocabulary
            self.tokens.append(Token(token_id, "", f"‹{token_id}›", source))
            return
        fragment = words.fragment(token_id)
        broken = fragment or self._held  # a replacement character is then the decoder's, not the text's
        self._bytes.decode(fragment, final=not fragment)
        self._open += (token_id,)
        text = words.decode(self._context + self._open)[len(words.decode(self._context)) + self._written :]
        if self._bytes.getstate()[0]:
            whole = text.rstrip(REPLACEMENT)
            text, self._held = whole, text[len(whole) :]
            self._written += len(whole)
        else:
            self._context = self._open
            self._open = ()
            self._written = 0
            self._held = ""
        readable = visible(text.replace(REPLACEMENT, "") if broken else text)
        if not readable.strip("·") and fragment:
            readable += f"‹{fragment.lstrip().hex(' ')}›"
        special = token_id in words.special_ids
        self.tokens.append(Token(token_id, text, readable or f"‹{token_id}›", source, special, bool(fragment)))

    def finish(self) -> list[Token]:
        """The tokens, with a character that was never completed given as the tokenizer decodes it."""
        if not self._held:
            return list(self.tokens)
        last = self.tokens[-1]
        return [*self.tokens[:-1], replace(last, text=last.text + self._held)]
