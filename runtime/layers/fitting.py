"""Fits a lens on text that the model writes itself, and measures it on more such text."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tokenglass.runtime.adapters.adapter import Adapter, LoadedAdapter
from tokenglass.runtime.attention.checking import agrees
from tokenglass.runtime.attention.record import NO_LENS
from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.base.tasks import TURN, Progress, Task, relay
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import Start, generate, row_bytes, working_bytes
from tokenglass.runtime.layers.lens import Fit, Lens, lens_bytes
from tokenglass.runtime.layers.probes import normed_output
from tokenglass.runtime.layers.ridge import NormalEquations
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, float32_logits
from tokenglass.runtime.models.readout import Readout
from tokenglass.runtime.requests import Sampling

PENALTY = 0.02
TEXT_TOKENS = 64
_HELD_OUT_TEXTS = 16
_HELD_OUT_TOKENS = 256  # each is unembedded twice for every layer
_READ_TOGETHER = 16
_LEAST_TEXTS = 16
_OPENINGS = (
    *("The", "In", "When", "A", "It", "I", "He", "She", "We", "This", "If", "How", "What", "Why", "After", "During"),
    *("Most", "People", "There", "On", "One", "Once", "Question", "Chapter", "Dear", "Yesterday", "Scientists"),
    *("import", "def", "1", "#", '"'),
)

Ids = tuple[int, ...]
T = TypeVar("T")


def texts_for(model: Model, tokens_per_input: int) -> int:
    """A regression needs several rows for each of its inputs."""
    return max(_LEAST_TEXTS, math.ceil(tokens_per_input * model.anatomy.hidden / TEXT_TOKENS))


@dataclass(frozen=True)
class FitLensJob:
    model: str
    adapter: Adapter
    texts: int  # to fit on

    def workload(self, model: Model) -> Workload:
        anatomy = model.anatomy
        texts = self.texts + _HELD_OUT_TEXTS
        batches = math.ceil(texts * row_bytes(model, TEXT_TOKENS + 4) / memory.batch_bytes(model))
        layers = len(anatomy.layers)
        sums = self.texts * TEXT_TOKENS * 2 * layers * anatomy.hidden**2
        checks = _HELD_OUT_TOKENS * 2 * layers * anatomy.hidden * anatomy.vocabulary
        tokens = 2 * texts * TEXT_TOKENS + (sums + checks) // anatomy.parameters
        read = _READ_TOGETHER * TEXT_TOKENS
        outputs = memory.layer_bytes(model, read) + 8 * read * layers * anatomy.hidden
        fitting = 5 * lens_bytes(anatomy) + outputs + 2 * memory.logits_bytes(model, _HELD_OUT_TOKENS)
        peak = max(working_bytes(model, TEXT_TOKENS + 4, texts), fitting)
        return Workload(batches * TEXT_TOKENS + texts // _READ_TOGETHER + 16, tokens, peak, takes_turns=True)

    def run(self, network: Network) -> Task[Lens]:
        adapter = LoadedAdapter(network, self.adapter)
        weights = network.revision()
        with adapter.active():
            readout = _checked_readout(network)
        texts = yield from _in_turns(adapter, _written(network, self.texts + _HELD_OUT_TEXTS), 0, 0.55)
        held_out = texts[:_HELD_OUT_TEXTS]
        fitted_on = texts[_HELD_OUT_TEXTS:]
        equations = yield from _in_turns(adapter, _summed(network, fitted_on), 0.55, 0.85)
        maps = tuple(layer.solve(PENALTY) for layer in equations)
        del equations
        tokens = sum(len(ids) - 1 for ids in fitted_on)
        unmeasured = Lens(Fit(weights=weights, tokens=tokens, held_out_tokens=0, kl=[], plain_kl=[]), maps)
        return (yield from _in_turns(adapter, _measured(network, readout, unmeasured, held_out), 0.85, 1))


def _in_turns(adapter: LoadedAdapter, task: Task[T], start: float, end: float) -> Task[T]:
    """A fit takes long, so other visitors get the model between its steps, with the adapter off."""
    task = relay(task, lambda step: replace(step, fraction=start + (end - start) * (step.fraction or 0)))
    with closing(task):
        while True:
            with adapter.active():
                try:
                    progress = next(task)
                except StopIteration as done:
                    return done.value
            yield progress
            yield TURN


def _written(network: Network, count: int) -> Task[list[Ids]]:
    """The model may not end a text, so that the work is known beforehand."""
    model = network.model
    openings = [Encoded(model.encode_raw(opening)) for opening in _OPENINGS]
    starts = [Start(number % len(openings)) for number in range(count)]
    ends = [model.vocabulary.decode((token,)) for token in sorted(model.end_ids)]
    settings = Sampling(temperature=0.9, seed=0, banned_words=list(filter(None, ends)))
    length = min(TEXT_TOKENS, model.context - max(map(len, openings)))
    replies = yield from generate(network, openings, settings, length, starts, "The model writes text to fit on")
    return [openings[start.prompt].ids + reply for start, reply in zip(starts, replies, strict=True)]


def _outputs(network: Network, ids: Tensor) -> tuple[list[Tensor], Tensor]:
    """Each layer's normed output, [rows, tokens, hidden], and the logits after the last token."""
    found: list[Tensor | None] = []
    with Hooks() as hooks, float32_logits(network):
        for layer in network.layers:
            hooks.after(layer, lambda _, output: found.append(normed_output(network, output)))
        logits, _ = network.forward(ids)
    outputs = [values for values in found if values is not None and values.shape[:2] == ids.shape]
    if not len(outputs) == len(found) == len(network.layers):
        raise Refusal(
            f"No lens can be fitted: the layers of {network.model.id} do not each put out one vector a token."
        )
    return outputs, logits[:, -1]


def rows_of(network: Network, texts: Sequence[Ids]) -> list[Tensor]:
    """For each layer [tokens, hidden]. A text's first token is left out: its state is unlike any other."""
    ids = pad_sequence([torch.tensor(text) for text in texts], batch_first=True)  # no token sees the padding after it
    positions = torch.arange(ids.shape[1])
    is_used = (positions > 0) & (positions < torch.tensor(list(map(len, texts)))[:, None])
    outputs, _ = _outputs(network, ids)
    rows = [values[is_used.to(values.device)].to(network.device, torch.float32) for values in outputs]
    require_finite(rows[-1], "hidden states")
    return rows


def _checked_readout(network: Network) -> Readout:
    """Through the model's own head, on its device. It must lead from the last layer to the real logits."""
    model = network.model
    head = network.part(model.anatomy.head)

    def through_the_head(hidden: Tensor, _: Tensor) -> Tensor:
        with float32_logits(network):
            return head(hidden[None])[0]

    outputs, logits = _outputs(network, torch.tensor([model.encode_raw("The kettle is on")]))
    hidden = outputs[-1][0, -1]
    logits = logits[0]
    require_finite(logits)
    if (len(logits), len(hidden)) == network.readout.weight.shape:
        unscaled = replace(network.readout, bias=None, multiply=through_the_head)
        for readout in (unscaled, unscaled.fitted(hidden, logits)):
            if agrees(model, readout(hidden), logits):
                return readout
    raise Refusal(f"No lens can be fitted. {NO_LENS.reason}")


def _batches(texts: Sequence[Ids]) -> Iterator[Sequence[Ids]]:
    return (texts[start : start + _READ_TOGETHER] for start in range(0, len(texts), _READ_TOGETHER))


def _summed(network: Network, texts: Sequence[Ids]) -> Task[list[NormalEquations]]:
    equations: list[NormalEquations] = []
    for number, batch in enumerate(_batches(texts)):
        *layers, last = rows_of(network, batch)
        if equations:
            for sums, rows in zip(equations, layers, strict=True):
                sums.add(rows, last)
        else:
            equations = [NormalEquations(rows, last) for rows in layers]
        yield Progress("Fitting the lens", number * _READ_TOGETHER / len(texts))
    return equations


def _measured(network: Network, readout: Readout, lens: Lens, texts: Sequence[Ids]) -> Task[Lens]:
    outputs = rows_of(network, texts)
    chosen = torch.randperm(len(outputs[0]), generator=torch.Generator().manual_seed(0))[:_HELD_OUT_TOKENS]
    outputs = [rows[chosen.to(rows.device)] for rows in outputs]
    final = readout(outputs[-1]).log_softmax(dim=-1)

    def kl_of(hidden: Tensor) -> float:
        guess = readout(hidden).log_softmax(dim=-1)
        return functional.kl_div(guess, final, reduction="batchmean", log_target=True).item()

    kl = []
    plain_kl = []
    for layer, rows in enumerate(outputs[:-1]):
        yield Progress("Checking the lens on other text", layer / len(outputs))
        kl.append(kl_of(lens(layer, rows)))
        plain_kl.append(kl_of(rows))
    measures = {"held_out_tokens": len(chosen), "kl": [*kl, 0.0], "plain_kl": [*plain_kl, 0.0]}
    return replace(lens, fit=lens.fit.model_copy(update=measures))
