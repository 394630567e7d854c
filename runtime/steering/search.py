"""Tries a steering vector at several layers and strengths, and chooses where it works best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import row_bytes, working_bytes
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.requests import Sampling
from tokenglass.runtime.steering.contrast import Sides, read_contrast
from tokenglass.runtime.steering.judging import Judged, batch_of, judge, mean_surprise
from tokenglass.runtime.steering.records import Search, Trial
from tokenglass.runtime.steering.trials import continuations
from tokenglass.runtime.steering.vectors import text_of, vector_of

SCALES = (0.5, 1.0, 1.5, 2.0, 3.0)
SAMPLES = 4
_DEPTHS = (0.35, 0.5, 0.65, 0.8)
_JUDGED_DEPTH = 0.75


@dataclass(frozen=True)
class Searched:
    vectors: list[Adapter]  # of each layer that was tried
    numbers: Search


def _layer_at(model: Model, depth: float) -> int:
    return int(depth * len(model.anatomy.layers))


def _tried_layers(model: Model) -> list[int]:
    return sorted({_layer_at(model, depth) for depth in _DEPTHS})


@dataclass(frozen=True)
class SearchJob:
    model: str
    adapter: Adapter
    sides: Sides
    text: str
    max_new_tokens: int
    seed: int

    def workload(self, model: Model) -> Workload:
        lengths = self.sides.lengths
        prompt = len(model.encode_raw(self.text))
        tokens = prompt + self.max_new_tokens
        rows = SAMPLES * (1 + len(SCALES) * len(_tried_layers(model)))
        batches = math.ceil(rows * row_bytes(model, tokens) / memory.batch_bytes(model))
        together, each = batch_of(model, prompt, self.max_new_tokens)
        passes = 2 * len(lengths) + batches * self.max_new_tokens + math.ceil(rows / together)
        prefill = memory.layer_bytes(model, prompt) * rows / batches
        peak = max(working_bytes(model, max(lengths)), working_bytes(model, tokens, rows) + prefill, together * each)
        return Workload(passes, 2 * sum(lengths) + 2 * rows * tokens, peak)

    def run(self, network: Network) -> Task[Searched]:
        model = network.model
        layers = _tried_layers(model)
        judged_layer = _layer_at(model, _JUDGED_DEPTH)
        prompt = Encoded(model.encode_raw(self.text))
        with self.adapter.active(network):
            contrast = yield from read_contrast(network, self.sides, [*layers, judged_layer])
            ruler = contrast
            if self.sides.pooling != "mean":  # the written texts are always read as a mean
                ruler = yield from read_contrast(network, replace(self.sides, pooling="mean"), [judged_layer])
            if not ruler.vector(judged_layer).any():
                raise Refusal("these are the same as the texts to steer toward. Give others.", field="negative")
            steers = [contrast.steer(layers[0], 0), *(contrast.steer(at, scale) for at in layers for scale in SCALES)]
            settings = Sampling(seed=self.seed)
            texts = yield from continuations(network, prompt, steers, SAMPLES, settings, self.max_new_tokens)
            judged = yield from judge(network, ruler, judged_layer, prompt, texts)
        unsteered, *steered = (judged[start : start + SAMPLES] for start in range(0, len(judged), SAMPLES))
        plain, *trials = (_trial(model, prompt, group, unsteered) for group in (unsteered, *steered))
        made = [vector_of(network, self.adapter, contrast, layer, self.text, plain.text) for layer in layers]
        best, worked = choose(steered, unsteered)
        numbers = Search(
            vectors=[one.numbers for one in made],
            scales=list(SCALES),
            trials=[trials[start : start + len(SCALES)] for start in range(0, len(trials), len(SCALES))],
            unsteered=plain,
            samples=SAMPLES,
            chosen=list(divmod(best, len(SCALES))),
            worked=worked,
        )
        return Searched([one.vector for one in made], numbers)


def _fluent(texts: Sequence[Judged], unsteered: Sequence[Judged]) -> list[Judged]:
    return [text for text in texts if text.is_fluent(mean_surprise(unsteered))]


def _trial(model: Model, prompt: Encoded, texts: Sequence[Judged], unsteered: Sequence[Judged]) -> Trial:
    fluent = _fluent(texts, unsteered)
    return Trial(
        subject=fmean(text.subject for text in texts),
        fluent=len(fluent),
        perplexity=math.exp(mean_surprise(texts)),
        text=text_of(model, prompt, max(fluent or texts, key=lambda text: text.subject).ids),
    )


def choose(settings: Sequence[Sequence[Judged]], unsteered: Sequence[Judged]) -> tuple[int, bool]:
    """The setting whose fluent texts gain most on the subject in all, and whether that can be called working.

    A setting with mostly fluent texts goes before any other. Of equals, the first is taken.
    """
    usual = fmean(text.subject for text in unsteered)

    def merit(texts: Sequence[Judged]) -> tuple[bool, float]:
        fluent = _fluent(texts, unsteered)
        return len(fluent) > len(texts) / 2, sum(text.subject - usual for text in fluent)

    merits = list(map(merit, settings))
    best = merits.index(max(merits))
    is_mostly_fluent, _ = merits[best]
    stands_out = fmean(text.subject for text in settings[best]) > max(text.subject for text in unsteered)
    return best, is_mostly_fluent and stands_out
