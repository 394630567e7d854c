"""The one sampling loop, for chat, continuations, rollouts and a critic's forks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
import transformers
from torch import Tensor

from runtime.base.errors import Refusal, require_finite
from runtime.generation.prompts import Encoded
from runtime.models.model import Model
from runtime.models.network import Network
from runtime.requests import Sampling

GREEDY = Sampling(temperature=0)

_LOWEST_TEMPERATURE = 1e-5  # below it the division overflows, and the draw is the top token anyway


@dataclass(frozen=True)
class Step:
    """One new token for each row that is still going."""

    rows: list[int]
    tokens: list[int]
    states: list[int]  # for each row, its line of `logits`: rows with the same history share one
    logits: Tensor  # the model's own, before any processing


def is_greedy(settings: Sampling) -> bool:
    return settings.temperature < _LOWEST_TEMPERATURE


def banned_ids(model: Model, words: Sequence[str]) -> list[list[int]]:
    """Each word as the model would write it: with or without a space before it, in each usual case."""
    forms = {
        space + form
        for word in map(str.strip, words)
        for form in (word, word.lower(), word.capitalize(), word.upper())
        for space in ("", " ")
        if word
    }
    return [list(ids) for form in sorted(forms) if (ids := model.vocabulary.encode_continuation(form))]


def processors(model: Model, settings: Sampling) -> list[Callable[[Tensor, Tensor], Tensor]]:
    """transformers' logits processors, in the order that its `generate` applies them."""
    chain = []
    if settings.repetition_penalty != 1:
        chain.append(transformers.RepetitionPenaltyLogitsProcessor(float(settings.repetition_penalty)))
    if settings.no_repeat_ngram_size:
        chain.append(transformers.NoRepeatNGramLogitsProcessor(settings.no_repeat_ngram_size))
    if banned := banned_ids(model, settings.banned_words):
        chain.append(transformers.NoBadWordsLogitsProcessor(banned))
    if is_greedy(settings):
        return chain
    if settings.temperature != 1:
        chain.append(transformers.TemperatureLogitsWarper(float(settings.temperature)))
    if settings.top_k:
        chain.append(transformers.TopKLogitsWarper(settings.top_k))
    if settings.top_p < 1:
        chain.append(transformers.TopPLogitsWarper(settings.top_p))
    if settings.min_p:
        chain.append(transformers.MinPLogitsWarper(settings.min_p))
    if settings.typical_p < 1:
        chain.append(transformers.TypicalLogitsWarper(settings.typical_p))
    return chain


def draw(scores: Tensor, states: list[int], uniform: Tensor) -> list[int]:
    """Inverts each row's cumulative distribution. The random numbers come from the CPU, whatever the device."""
    cumulative = scores.softmax(dim=-1).cumsum(dim=-1, dtype=torch.float64)[states]
    targets = uniform.to(cumulative.device)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, targets, right=True)[:, 0].tolist()


@torch.inference_mode()
def sample(
    network: Network, prompt: Encoded, settings: Sampling, max_new_tokens: int, scripts: Sequence[Sequence[int]] = ((),)
) -> Iterator[Step]:
    """Generate a row for each script: first the script's tokens, then drawn ones, up to the first end token.

    Rows with the same history are computed once. So the prompt has one prefill, and forks share their trunk.
    """
    generator = torch.Generator().manual_seed(settings.seed or 0)
    chain = processors(network.model, settings)
    history = torch.tensor([prompt.ids])
    logits, cache = network.forward(history, prompt.pictures, cached=True)
    history = history.to(logits.device)
    rows, states = list(range(len(scripts))), [0] * len(scripts)

    for position in range(max_new_tokens):
        logits = logits[:, -1].float()
        require_finite(logits)
        scores = logits
        for process in chain:
            scores = process(history, scores)
        if chain and not scores.amax(dim=-1).isfinite().all():
            raise Refusal("banned_words and no_repeat_ngram_size leave no token to choose.")
        uniform = torch.rand(len(scripts), generator=generator, dtype=torch.float64)[rows]
        drawn = scores.argmax(dim=-1)[states].tolist() if is_greedy(settings) else draw(scores, states, uniform)
        tokens = [
            scripts[row][position] if position < len(scripts[row]) else token
            for row, token in zip(rows, drawn, strict=True)
        ]
        yield Step(rows, tokens, states, logits)

        going = [index for index, token in enumerate(tokens) if token not in network.model.end_ids]
        if not going or position + 1 == max_new_tokens:
            return
        branches: dict[tuple[int, int], int] = {}
        rows = [rows[index] for index in going]
        states = [branches.setdefault((states[index], tokens[index]), len(branches)) for index in going]
        parents, fed = torch.tensor(list(branches), device=history.device).T
        if parents.tolist() != list(range(len(history))):
            cache.reorder_cache(parents)
        history = torch.cat([history[parents], fed[:, None]], dim=1)
        logits, cache = network.forward(fed[:, None], cache=cache)
