"""From a question's texts to ids, and the logit difference that every method measures."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.causes.requests import Pair, Question
from tokenglass.runtime.generation.prompts import prepare, require_room
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Prompt, Template

Ids = tuple[int, ...]
OPEN = -1  # in place of a token that the model is to propose


@dataclass(frozen=True)
class EncodedPair:
    clean: Ids
    corrupt: Ids | None
    right: int
    wrong: int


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
    def answers(self) -> Tensor:
        return torch.tensor([(pair.right, pair.wrong) for pair in self.pairs])

    def differences(self, logits: Tensor) -> Tensor:
        """[variants, pairs], from the last logits of a batch that holds the pairs once for each variant."""
        rows = logits[:, -1].unflatten(0, (-1, len(self.pairs)))
        chosen = rows.gather(2, self.answers.to(rows.device).expand(len(rows), -1, -1)).float()
        require_finite(chosen)
        return chosen[..., 0] - chosen[..., 1]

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

    def answer(name: str, text: str, token_id: int | None) -> int:
        if token_id is not None:
            model.vocabulary.check([token_id], f"{field}.{name}_id")
            return token_id
        return OPEN if propose and not text else one_token(model, text, f"{field}.{name}")

    right = answer("right", pair.right, pair.right_id)
    wrong = answer("wrong", pair.wrong, pair.wrong_id)
    if right == wrong != OPEN:
        raise Refusal("it is the same token as the right one, so their difference is always 0.", field=f"{field}.wrong")
    return EncodedPair(clean, corrupt, right, wrong)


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
    offers = (token for token in logits.topk(3).indices.tolist() if token not in (pair.right, pair.wrong))
    right = next(offers) if pair.right == OPEN else pair.right
    return EncodedPair(pair.clean, pair.corrupt, right, next(offers) if pair.wrong == OPEN else pair.wrong)
