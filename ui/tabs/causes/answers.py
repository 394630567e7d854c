"""A typed answer, which is one token, a list such as "he, him", or a range such as "33-99"."""

import re

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model
from tokenglass.service.services import services
from tokenglass.ui.tabs.causes.state import CausesForm
from tokenglass.ui.tabs.inputs import mode_for

_ITEM = re.compile(r'\s*(".+?"(?=\s*(?:,|$))|[^,]+)')
_RANGE = re.compile(r"([0-9]{1,9}) *(?:-|–|\.\.|to) *([0-9]{1,9})")


def words_in(typed: str, field: str) -> list[str]:
    """What is no list stays as it is, so a comma alone is a token. A range keeps its leading zeros."""
    items = [item.strip() for item in _ITEM.findall(typed) if item.strip()]
    if len(items) < 2 and not _RANGE.fullmatch(typed.strip()):
        return [typed]
    most = services.limits.answer_tokens
    words: list[str] = []
    for item in items:
        if ends := _RANGE.fullmatch(item):
            low, high = sorted(ends.groups(), key=int)
            numbers = range(int(low), int(high) + 1)[: most + 1]
            words += (str(number).zfill(len(low)) for number in numbers)
        else:
            words.append(item)
        if len(words) > most:
            raise Refusal(f"it lists more than {most:,} tokens, which is the limit.", field=field)
    return words


def as_meant(model: Model, form: CausesForm, prompt: str, word: str) -> str:
    """A bare word follows the prompt after a space, which is part of its token. In quotes it stands as it is."""
    if len(word) > 2 and word[0] == word[-1] == '"':
        return word[1:-1].replace("\\n", "\n")
    follows_a_word = mode_for(model, form.mode) == "raw" and not prompt[-1:].isspace()
    continues_a_number = prompt[-1:].isdigit() and word[:1].isdigit()
    if not (follows_a_word and word[:1].isalnum()) or continues_a_number:
        return word
    is_better_spaced = word[0].isalpha() or len(model.vocabulary.encode_continuation(f" {word}")) == 1
    return f" {word.rstrip()}" if is_better_spaced else word


def texts_of(model: Model, form: CausesForm, prompt: str, typed: str, field: str) -> list[str]:
    return [as_meant(model, form, prompt, word) for word in words_in(typed, field)]


def as_typed(model: Model, form: CausesForm, token_id: int) -> str:
    text = model.vocabulary.candidate(token_id, 0).token.text
    bare = text.strip()
    is_plain = bare and texts_of(model, form, form.clean, bare, "right") == [text]
    return bare if is_plain else '"' + text.replace("\n", "\\n") + '"'
