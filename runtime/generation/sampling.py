"""The one sampling loop, for chat, continuations, rollouts and a critic's forks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
import transformers
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal, not_finite
from tokenglass.runtime.base.tasks import Progress, Task, finish
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.rows import Rows, can_pad
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling

GREEDY = Sampling(temperature=0)

_LOWEST_TEMPERATURE = 1e-5  # below it the division overflows, and the draw is the top token anyway


Processor = Callable[[Tensor, Tensor], Tensor]
# Further numbers about each row's choice, [rows, any], from the logits, each row's line of them, and its token.
Measure = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Start:
    """How a row begins: with one of the prompts, and then with tokens that are given and not drawn."""

    prompt: int = 0
    script: Sequence[int] = ()
    most: int | None = None  # tokens, where it has room for fewer than the others


@dataclass(frozen=True)
class Step:
    """One new token for each row that is still going."""

    rows: list[int]
    tokens: list[int]
    measures: list[list[float]]
    logits: Tensor  # the model's own; rows with the same history share a line
    fraction: float  # of all the work


class Texts(Protocol):
    logits: Tensor  # [rows, vocabulary]

    @property
    def ids(self) -> Tensor: ...

    def advance(self, parents: list[int], tokens: list[int]) -> Task[None] | None:
        """Row i becomes row `parents[i]` with `tokens[i]` appended. Texts that wait for their turn yield meanwhile."""


def uniforms(settings: Sampling, positions: int, rows: int) -> Tensor:
    generator = torch.Generator().manual_seed(settings.seed or 0)
    return torch.rand(positions, rows, generator=generator, dtype=torch.float64)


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


def processors(model: Model, settings: Sampling) -> list[Processor]:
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


def draw(scores: Tensor, lines: Tensor, uniform: Tensor) -> Tensor:
    """Inverts each row's cumulative distribution."""
    cumulative = scores.softmax(dim=-1).cumsum(dim=-1, dtype=torch.float64)[lines]
    drawn = torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)[:, 0]
    return drawn.clamp(max=scores.shape[-1] - 1)  # past the end only for NaN, which is refused afterwards


def processed(scores: Tensor, rows: Texts, chain: Sequence[Processor]) -> Tensor:
    if not chain:
        return scores
    history = rows.ids.to(scores.device, non_blocking=True)
    for process in chain:
        scores = process(history, scores)
    return scores


def check_choice(is_finite: bool, has_choice: bool) -> None:
    if not is_finite:
        raise not_finite("logits")
    if not has_choice:
        raise Refusal(
            "banned_words and no_repeat_ngram_size leave no token to choose.",
            on_page="The banned words and n-grams leave no token to choose.",
        )


def row_bytes(model: Model, tokens: int) -> int:
    """What one row takes while it is decoded."""
    return memory.cache_bytes(model, tokens) + 2 * memory.logits_bytes(model, 1)


def working_bytes(model: Model, tokens: int, rows: int = 1) -> float:
    """The peak of `sample`: one prefill, and the rows of one batch."""
    batch = min(rows * row_bytes(model, tokens), memory.batch_bytes(model))
    return memory.cache_bytes(model, tokens) + max(memory.layer_bytes(model, tokens), batch)


@torch.inference_mode()
def sample(
    network: Network,
    prompts: Sequence[Encoded],
    settings: Sampling,
    max_new_tokens: int,
    starts: Sequence[Start] = (Start(),),
    *,
    measure: Measure | None = None,
    use_cache: bool = True,
) -> Iterator[Step]:
    """Generate a row for each start, up to the first end token.

    Rows with the same history are computed once, so each prompt has one prefill and forks share their trunk. The
    random numbers come from the CPU and belong to a row and a position, so neither the device nor the batches change
    them.
    """
    sampler = Sampler(network, settings, starts, uniforms(settings, max_new_tokens, len(starts)), measure)
    size = max(
        1, int(memory.batch_bytes(network.model) // row_bytes(network.model, max(map(len, prompts)) + max_new_tokens))
    )
    shares_batches = can_pad(network, prompts, max_new_tokens)
    done = 0
    for family in batches_by_prompt([start.prompt for start in starts], size if shares_batches else 1):
        read = Rows(network, [prompts[index] for index in family], use_cache=use_cache)
        waiting = [(row, line) for line, rows in enumerate(family.values()) for row in rows]
        for first in range(0, len(waiting), size):
            batch = waiting[first : first + size]
            is_last = first + size >= len(waiting)
            for step in sampler.decode(read if is_last else read.duplicate(), dict(batch)):
                assert isinstance(step, Step)  # these rows wait for nobody
                yield replace(step, fraction=(done + len(batch) * step.fraction) / len(starts))
            done += len(batch)


def generate(
    network: Network,
    prompts: Sequence[Encoded],
    settings: Sampling,
    max_new_tokens: int,
    starts: Sequence[Start] = (Start(),),
    message: str = "Writing",
) -> Task[list[tuple[int, ...]]]:
    """The ids of each start's reply, for whoever does not need `sample`'s single steps."""
    rows: list[list[int]] = [[] for _ in starts]
    for step in sample(network, prompts, settings, max_new_tokens, starts):
        for row, token in zip(step.rows, step.tokens, strict=True):
            rows[row].append(token)
        yield Progress(message, step.fraction)
    return list(map(tuple, rows))


def greedy_reply(network: Network, prompt: Encoded, max_new_tokens: int) -> tuple[int, ...]:
    return finish(generate(network, [prompt], GREEDY, max_new_tokens))[0]


def batches_by_prompt(prompt_of_row: Sequence[int], size: int) -> Iterator[dict[int, list[int]]]:
    """Prompts with their rows: as many whole ones together as have `size` rows, and at least one."""
    by_prompt: dict[int, list[int]] = {}
    for row, prompt in enumerate(prompt_of_row):
        by_prompt.setdefault(prompt, []).append(row)
    batch: dict[int, list[int]] = {}
    for prompt, rows in by_prompt.items():
        if batch and sum(map(len, batch.values())) + len(rows) > size:
            yield batch
            batch = {}
        batch[prompt] = rows
    yield batch


@dataclass(frozen=True)
class Sampler:
    network: Network
    settings: Sampling
    starts: Sequence[Start]
    uniform: Tensor  # [positions, rows]
    measure: Measure | None

    def decode(self, texts: Texts, line_of: dict[int, int], first: int = 0) -> Iterator[Step | Progress]:
        """The decoding loop, from position `first`. `line_of` gives each row its line in `texts`."""
        chain = processors(self.network.model, self.settings)
        length = len(self.uniform)
        for position in range(first, length):
            rows = list(line_of)
            tokens, measures = self._choose(texts, chain, line_of, position)
            yield Step(rows, tokens, measures, texts.logits, (position + 1) / length)

            ends = self.network.model.end_ids
            branches = dict[tuple[int, int], int]()
            line_of = {
                row: branches.setdefault((line_of[row], token), len(branches))
                for row, token in zip(rows, tokens, strict=True)
                if token not in ends and position + 1 != self.starts[row].most
            }
            if not line_of or position + 1 == length:
                return
            if waiting := texts.advance([line for line, _ in branches], [token for _, token in branches]):
                yield from waiting

    def _choose(
        self, texts: Texts, chain: Sequence[Processor], line_of: dict[int, int], position: int
    ) -> tuple[list[int], list[list[float]]]:
        """All that the CPU needs comes back in one transfer, which is the only wait for the device in a step."""
        logits = texts.logits
        scripts = [self.starts[row].script[position : position + 1] for row in line_of]
        lines, given, uniform = (
            values.to(logits.device, non_blocking=True)
            for values in (
                torch.tensor(list(line_of.values())),
                torch.tensor([script[0] if script else -1 for script in scripts]),
                self.uniform[position, list(line_of)],
            )
        )
        scores = processed(logits, texts, chain)
        drawn = scores.argmax(dim=-1)[lines] if is_greedy(self.settings) else draw(scores, lines, uniform)
        tokens = torch.where(given < 0, drawn, given)
        checks = (logits.amin(dim=-1) + logits.amax(dim=-1)).isfinite(), scores.amax(dim=-1).isfinite()
        columns = [tokens[:, None], *(check[lines, None] for check in checks)]
        if self.measure:
            columns.append(self.measure(logits, lines, tokens))
        report = torch.cat([column.double() for column in columns], dim=1).tolist()
        check_choice(all(row[1] for row in report), all(row[2] for row in report))
        return [int(row[0]) for row in report], [row[3:] for row in report]
