"""The logit lens: what the model would predict if it stopped after a layer (nostalgebraist, 2020).

With a `lens_id`, a fitted lens first maps the layer's output to a guess at the last layer's.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tokenglass.runtime.attention.checking import agrees
from tokenglass.runtime.attention.record import NO_LENS, Run, Unavailable
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.layers.reading import Reading, reading_of
from tokenglass.runtime.layers.record import Outputs
from tokenglass.runtime.models.readout import Readout
from tokenglass.runtime.serving.derived import derived
from tokenglass.runtime.text.tokens import Candidate
from tokenglass.service import lenses
from tokenglass.service.services import services

Record = Run | Outputs


@dataclass(frozen=True)
class Column:
    """One position through all layers."""

    top_ids: np.ndarray  # [layers, 3]
    top_probs: np.ndarray
    followed: int  # a token id
    ranks: np.ndarray  # [layers], 1 for the top
    probs: np.ndarray


def _unscaled_readout(run: Record) -> Readout:
    readout = services.catalogue.unembedding(run.model)
    factors = run.adapter.lora.get(services.catalogue.model(run.model).anatomy.head)
    return readout.updated(factors.a, factors.b * factors.scale) if factors else readout


@derived
def _logit_scale(run: Record, is_loaded: bool) -> float | None:
    """The factor with which the lens gives the model's real logits, if any does.

    `is_loaded` only keys the cache: an unembedding that is read from the files gets a check of its own.
    """
    model = services.catalogue.model(run.model)
    readout = _unscaled_readout(run)
    if isinstance(run.normed, Unavailable) or run.normed[-1].shape[1] != readout.weight.shape[1]:
        return None
    hidden = torch.from_numpy(run.normed[-1][-1])
    logits = torch.from_numpy(run.last_logits)
    if len(logits) != len(readout.weight):
        return None
    candidates = (readout, readout.fitted(hidden, logits))
    return next((known.scale for known in candidates if agrees(model, known(hidden), logits, 5e-5)), None)


def readout_of(run: Record) -> Readout:
    scale = _logit_scale(run, services.catalogue.entry(run.model).network is not None)
    if scale is None:
        raise Refusal(f"The lens is unavailable. {NO_LENS.reason}")
    return replace(_unscaled_readout(run), scale=scale)


def _logits(run: Record, layers: range, position: int, lens_id: str | None) -> Tensor:
    """[layers, vocabulary]"""
    readout = readout_of(run)
    assert not isinstance(run.normed, Unavailable)
    hidden = [torch.from_numpy(run.normed[layer][position]).float() for layer in layers]
    if lens_id:
        hidden = list(map(lenses.get(lens_id), layers, hidden))
    logits = readout(torch.stack(hidden))
    if position == len(run.normed[-1]) - 1 and layers[-1] == len(run.normed) - 1:
        logits[-1] = torch.from_numpy(run.last_logits)  # the same, but for the rounding of a half-precision head
    return logits


@derived
def logits(run: Run, position: int, layer: int | None = None, lens_id: str | None = None) -> np.ndarray:
    """For the token after `position`: read from a layer, or the model's own."""
    index = run.layer(layer).index
    if position == len(run.tokens) - 1 and index == len(run.layers) - 1:
        return run.last_logits
    return _logits(run, range(index, index + 1), position, lens_id)[0].numpy()


def distribution(run: Run, position: int, layer: int | None = None, lens_id: str | None = None) -> np.ndarray:
    return torch.from_numpy(logits(run, position, layer, lens_id)).softmax(dim=-1).numpy()


def candidates(
    run: Run, position: int, layer: int | None = None, count: int = 10, lens_id: str | None = None
) -> list[Candidate]:
    probs = torch.from_numpy(distribution(run, position, layer, lens_id))
    top = probs.topk(min(count, len(probs)))
    vocabulary = services.catalogue.model(run.model).vocabulary
    return [vocabulary.candidate(*entry) for entry in zip(top.indices.tolist(), top.values.tolist(), strict=True)]


@derived
def column(run: Run, position: int, followed: int | None = None, lens_id: str | None = None) -> Column:
    """`followed` defaults to the model's own prediction."""
    probs = _logits(run, range(len(run.layers)), position, lens_id).softmax(dim=-1)
    top = probs.topk(3)
    followed = int(top.indices[-1, 0]) if followed is None else followed
    followed_probs = probs[:, followed].clone()
    ranks = np.array([1 + np.count_nonzero(row > row[followed]) for row in probs.numpy()])
    return Column(top.indices.numpy(), top.values.numpy(), followed, ranks, followed_probs.numpy())


@derived
def reading(outputs: Outputs, position: int, lens_id: str | None) -> Reading:
    probs = _logits(outputs, range(len(outputs.normed)), position, lens_id).softmax(dim=-1)
    return reading_of(probs, services.catalogue.model(outputs.model).vocabulary)
