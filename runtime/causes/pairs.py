"""From a question's texts to ids, and the metric that every method measures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.causes.requests import Metric, Pair, Question
from tokenglass.runtime.generation.prompts import prepare, require_room
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Prompt, Template

Ids = tuple[int, ...]
_NAMED_TOKENS = 3


@dataclass(frozen=True)
class EncodedPair:
    clean: Ids
    corrupt: Ids | None
    right: Ids  # empty where the model is to propose a token, as is `wrong`
    wrong: Ids
    metric: Metric = "logit_diff"

    @property
    def is_open(self) -> bool:
        return not (self.right and self.wrong)


class Answers(NamedTuple):
    """[pairs, tokens] each."""

    tokens: Tensor
    signs: Tensor  # 1 for a right token, -1 for a wrong one, and 0 for padding

    @property
    def mean_weights(self) -> Tensor:
        """They give the mean of the right tokens minus that of the wrong ones."""
        right = self.signs.clamp(min=0)
        wrong = right - self.signs
        return right / right.sum(dim=1, keepdim=True) - wrong / wrong.sum(dim=1, keepdim=True)


@dataclass(frozen=True)
class PairBatch:
    """Pairs of one length."""

    pairs: tuple[EncodedPair, ...]

    @property
    def length(self) -> int:
        return len(self.pairs[0].clean)

    def ids(self, *, corrupt: bool = False) -> Tensor:
        return torch.tensor([pair.corrupt if corrupt else pair.clean for pair in self.pairs])

    @property
    def metric(self) -> Metric:
        return self.pairs[0].metric

    @cached_property
    def answers(self) -> Answers:
        tokens = [torch.tensor(pair.right + pair.wrong) for pair in self.pairs]
        signs = [torch.tensor([1] * len(pair.right) + [-1] * len(pair.wrong)) for pair in self.pairs]
        return Answers(pad_sequence(tokens, batch_first=True), pad_sequence(signs, batch_first=True).float())

    def terms(self, logits: Tensor) -> Tensor:
        """[variants, pairs, tokens], from the last logits of a batch that holds the pairs once for each variant."""
        rows = logits[:, -1].unflatten(0, (-1, len(self.pairs))).float()
        weights = self.answers.mean_weights
        if self.metric == "prob_diff":
            rows = rows.softmax(dim=-1)
            weights = self.answers.signs
        terms = rows.gather(2, self.answers.tokens.to(rows.device).expand(len(rows), -1, -1)) * weights.to(rows.device)
        require_finite(terms)
        return terms

    def differences(self, logits: Tensor) -> Tensor:
        """The metric, as [variants, pairs]."""
        return self.terms(logits).sum(dim=2)

    def difference(self, network: Network, *, corrupt: bool = False) -> float:
        """Summed over the pairs."""
        return self.differences(network.forward(self.ids(corrupt=corrupt))[0]).sum().item()


def batches(model: Model, pairs: Sequence[EncodedPair], token_bytes: float) -> list[PairBatch]:
    """The first pair comes first. `token_bytes` is what the method holds for each token."""
    by_length: dict[int, list[EncodedPair]] = {}
    for pair in pairs:
        by_length.setdefault(len(pair.clean), []).append(pair)
    found = []
    for length, alike in by_length.items():
        size = max(1, int(memory.batch_bytes(model) // (length * token_bytes)))
        found += [PairBatch(tuple(alike[start : start + size])) for start in range(0, len(alike), size)]
    return found


def encode(model: Model, template: Template, text: str, field: str) -> Ids:
    if not text.strip():
        raise Refusal("the prompt is empty. Type some text.", field=field)
    fields = template.model_dump(include=set(Template.model_fields))
    return prepare(model, parse(Prompt, fields | {"text": text})).encoded.ids


def one_token(model: Model, text: str, field: str) -> int:
    ids = model.vocabulary.encode_continuation(text)
    if not ids:
        raise Refusal("it is empty. Give the text of one token.", field=field)
    if len(ids) > 1:
        parts = " ".join(f"“{label}”" for label in labels(model, ids[:8]))
        raise Refusal(f"{text!r} is {len(ids)} tokens: {parts}. Use its first token, or another word.", field=field)
    model.vocabulary.check(ids, field)
    return ids[0]


def labels(model: Model, ids: Sequence[int]) -> list[str]:
    return [model.vocabulary.candidate(token_id, 0).token.label for token_id in ids]


def answer_label(model: Model, ids: Ids) -> str:
    named = ", ".join(labels(model, ids[:_NAMED_TOKENS]))
    return named if len(ids) <= _NAMED_TOKENS else f"{named} and {len(ids) - _NAMED_TOKENS} more"


def first_difference(one: Sequence[int], other: Sequence[int]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


def encode_pairs(
    model: Model, question: Question, *, propose: bool = False, needs_corrupt: bool = False
) -> tuple[EncodedPair, ...]:
    encoded = tuple(
        _encoded_pair(model, question, pair, f"pairs[{at}]", propose) for at, pair in enumerate(question.pairs)
    )
    for at, pair in enumerate(encoded):
        if needs_corrupt and pair.corrupt is None:
            raise Refusal("this kind of patching needs a second prompt. Zeros need none.", field=f"pairs[{at}].corrupt")
    return encoded


def _encoded_pair(model: Model, question: Question, pair: Pair, field: str, propose: bool) -> EncodedPair:
    clean = tuple(pair.token_ids or ()) or encode(model, question, pair.clean, f"{field}.clean")
    model.vocabulary.check(clean, f"{field}.token_ids")
    require_room(len(clean), 0, model.context)
    corrupt = encode(model, question, pair.corrupt, f"{field}.corrupt") if pair.corrupt else None
    if corrupt and len(corrupt) != len(clean):
        raise Refusal(f"{unequal(model, clean, corrupt)}", field=f"{field}.corrupt")

    def answer(name: str, texts: str | list[str], token_ids: int | list[int] | None) -> Ids:
        if token_ids is not None:
            ids = [token_ids] if isinstance(token_ids, int) else token_ids
            model.vocabulary.check(ids, f"{field}.{name}_id")
        elif isinstance(texts, list):
            ids = [one_token(model, text, f"{field}.{name}[{at}]") for at, text in enumerate(texts)]
        else:
            ids = [] if propose and not texts else [one_token(model, texts, f"{field}.{name}")]
        return tuple(dict.fromkeys(ids))  # a token that is listed twice counts once

    right = answer("right", pair.right, pair.right_id)
    wrong = answer("wrong", pair.wrong, pair.wrong_id)
    if right == wrong and len(right) == 1:
        raise Refusal("it is the same token as the right one, so their difference is always 0.", field=f"{field}.wrong")
    if both := sorted(set(right) & set(wrong)):
        raise Refusal(f"“{answer_label(model, tuple(both))}” is listed as right too.", field=f"{field}.wrong")
    return EncodedPair(clean, corrupt, right, wrong, question.metric)


def unequal(model: Model, clean: Ids, corrupt: Ids) -> str:
    """Says where two prompts of different lengths part."""
    start = first_difference(clean, corrupt)
    shared_end = first_difference(clean[start:][::-1], corrupt[start:][::-1])
    ours, theirs = (
        " ".join(f"“{label}”" for label in labels(model, ids[start : len(ids) - shared_end][:8])) or "nothing"
        for ids in (clean, corrupt)
    )
    return (
        f"it has {len(corrupt)} tokens and the first prompt {len(clean)}. They part at position {start}: {theirs} "
        f"against {ours}. Choose words of equally many tokens, or leave the second prompt out and patch with zeros."
    )


def require_one_length(pairs: Sequence[EncodedPair], why: str) -> None:
    for at, pair in enumerate(pairs):
        if len(pair.clean) != len(pairs[0].clean):
            raise Refusal(
                f"it has {len(pair.clean)} tokens and the first pair {len(pairs[0].clean)}, but {why} "
                "needs all of one length. Heads can be patched across lengths.",
                field=f"pairs[{at}]",
            )


def completed(pair: EncodedPair, logits: Tensor) -> EncodedPair:
    """With each open token taken from the top of `logits`."""
    taken = {*pair.right, *pair.wrong}
    offers = [(token,) for token in logits.argsort(descending=True)[: len(taken) + 2].tolist() if token not in taken]
    if pair.is_open and not offers:
        raise Refusal("every token is listed, so none is left to propose.", field="pairs")
    right = pair.right or offers.pop(0)
    return replace(pair, right=right, wrong=pair.wrong or offers[0])
