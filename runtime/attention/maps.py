"""Attention weights, rebuilt from a run's queries and keys for just the rows that are asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tokenglass.runtime.attention.record import DeltaFactors, Layer, MapFactors, Run, SoftmaxFactors
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.cpu.kernels import split_matmul
from tokenglass.runtime.serving.derived import derived

Head = int | Literal["mean"]

_DELTA_CHUNK = 64
_DELTA_ROWS = 512
_BLOCK_CELLS = 1 << 20  # about what fits the CPU's cache
_BLOCK_QUERIES = 512
_PIXELS = 256
_PICTURE_WEIGHTS = 2 * 4096**2  # the most that are rebuilt for one picture, over all its heads
_BITS = math.log2(math.e)


def head_weights(factors: MapFactors, heads: Sequence[int], queries: np.ndarray) -> Tensor:
    """[heads, queries, keys], up to the last key that any of these queries sees."""
    if isinstance(factors, DeltaFactors):
        return _delta_weights(factors, heads, queries)
    terms, totals = _softmax_terms(factors, heads, queries, _grouped_keys(factors, heads, _keys_seen(factors, queries)))
    return terms.div_(totals)


def rows(layer: Layer, head: Head, queries: np.ndarray) -> np.ndarray:
    """[queries, every key] for one head or for the mean of all."""
    factors = layer.require_factors()
    heads = _heads(layer, head)
    count = factors.keys.shape[1]
    result = torch.zeros(len(queries), count, dtype=torch.float32)
    if isinstance(factors, DeltaFactors):
        for start in range(0, len(queries), _DELTA_ROWS):
            weights = _delta_weights(factors, heads, queries[start : start + _DELTA_ROWS])
            result[start : start + _DELTA_ROWS, : weights.shape[2]] = weights.mean(dim=0)
        return result.numpy()
    width = _keys_seen(factors, queries)
    keys = _grouped_keys(factors, heads, width)
    step = max(64, _BLOCK_CELLS // (width * len(heads)))
    if len(queries) > step:
        keys = keys.mT.contiguous().mT  # the copy pays for itself from the second block on
    for start in range(0, len(queries), step):
        block = queries[start : start + step]
        seen = keys[..., : _keys_seen(factors, block)]
        mean = result[start : start + step, : seen.shape[2]]
        at_once = len(seen) if len(block) == 1 else 1  # one group's scores stay in the processor's cache
        for group, its_keys in zip(np.reshape(heads, (len(seen) // at_once, -1)), seen.split(at_once), strict=True):
            terms, totals = _softmax_terms(factors, group.tolist(), block, its_keys)
            for head_terms, share in zip(terms, 1 / (totals * len(heads)), strict=True):
                mean.addcmul_(head_terms, share)  # dividing and averaging in one pass
    return result.numpy()


def row(layer: Layer, head: Head, query: int) -> np.ndarray:
    return rows(layer, head, np.array([query]))[0]


def layers_with(run: Run, head: Head) -> list[Layer]:
    """The layers that have a map for this head: a hybrid's two kinds of layer may differ in their heads."""
    layers = [layer for layer in run.mapped_layers if head == "mean" or head < layer.heads]
    if not layers:
        run.layers[0].require_factors()
        _heads(run.layers[0], head)
    return layers


@derived
def through_layers(run: Run, head: Head, query: int) -> np.ndarray:
    """[layers_with, keys]: one token's attention in every layer."""
    return np.stack([row(layer, head, query) for layer in layers_with(run, head)])


def pool(values: np.ndarray, tall: int, wide: int) -> np.ndarray:
    """The value of largest size in each cell, so that a stripe one token thin stays visible."""
    if tall == wide == 1:
        return values
    pooled = _extremes(torch.from_numpy(values), tall)  # rows first: that is one quick pass over contiguous memory
    return _extremes(pooled.T, wide).T.contiguous().numpy()


def _extremes(values: Tensor, size: int) -> Tensor:
    if len(values) % size:
        values = functional.pad(values, (0, 0, 0, -len(values) % size))
    groups = values.unflatten(0, (-1, size))
    high = groups.amax(dim=1)
    low = groups.amin(dim=1)
    return torch.where(-low > high, low, high)


def cell_size(count: int) -> int:
    return math.ceil(count / _PIXELS)


def cell_around(position: float, shown: range) -> range:
    """The positions that are pooled into the cell at `position`, in a picture of `shown`."""
    size = cell_size(len(shown))
    offset = min(max(round(position) - shown.start, 0), len(shown) - 1)
    return shown[offset - offset % size :][:size]


def pictured_queries(layer: Layer, head: Head, queries: range) -> np.ndarray:
    """[rows of cells, queries in each]: all of a cell's queries, or an even spread of them where all take too long.

    A last cell that is not full repeats its last query.
    """
    tall = cell_size(len(queries))
    starts = np.array(queries[::tall])
    affordable = _PICTURE_WEIGHTS // (len(_heads(layer, head)) * len(starts) * queries.stop)
    taken = min(max(affordable, 1), tall)
    return np.minimum(starts[:, None] + np.arange(taken) * tall // taken, queries[-1])


@derived
def window(run: Run, layer: int, head: Head, queries: range, keys: range, difference: bool = False) -> np.ndarray:
    """Part of a map, pooled to the size of a picture; or that part's difference from the baseline."""
    pictured = pictured_queries(run.layer(layer), head, queries)
    taken = pictured.shape[1]
    step = max(_BLOCK_QUERIES // taken, 1)
    wide = cell_size(len(keys))
    picture = np.zeros((len(pictured), math.ceil(len(keys) / wide)), dtype=np.float32)
    for start in range(0, len(pictured), step):
        block = pictured[start : start + step].ravel()
        seen = min(keys.stop, _keys_seen(run.layer(layer).require_factors(), block))
        if seen <= keys.start:  # the mask hides all these keys
            continue
        values = rows(run.layer(layer), head, block)
        if difference and run.baseline:
            values -= rows(run.baseline.layer(layer), head, block)
        part = pool(values[:, keys.start : seen], taken, wide)
        picture[start : start + step, : part.shape[1]] = part
    return picture


@dataclass(frozen=True)
class Pair:
    """The way from one query and one key to their weight."""

    query: np.ndarray
    key: np.ndarray
    kv_head: int
    dot: float
    weight: float
    visible: bool
    score: float | None = None  # after scaling and any cap; None in a linear layer, which has no softmax
    log_total: float | None = None  # the logarithm of the softmax's denominator
    decay: float | None = None  # in a linear layer, what is left at the query of something written at the key


def pair(layer: Layer, head: int, query: int, key: int) -> Pair:
    factors = layer.require_factors()
    weights = row(layer, head, query)
    kv_head = head * len(factors.keys) // layer.heads
    q = factors.queries[head * len(factors.queries) // layer.heads, query].astype(np.float32)
    k = factors.keys[kv_head, key].astype(np.float32)
    found = Pair(q, k, kv_head, dot=float(q @ k), weight=float(weights[key]), visible=key <= query)
    if isinstance(factors, DeltaFactors):
        return replace(found, decay=math.exp(factors.log_decay[head, key + 1 : query + 1].sum()))
    scores = _capped(_floats(factors.keys[kv_head]) @ torch.from_numpy(q) * factors.scale, factors.cap)
    strongest = int(weights.argmax())
    log_total = scores[strongest].item() - math.log(max(weights[strongest], 1e-45))
    visible = bool(factors.first[query] <= key <= factors.last[query])
    return replace(found, score=scores[key].item(), log_total=log_total, visible=visible)


def _heads(layer: Layer, head: Head) -> Sequence[int]:
    if head == "mean":
        return range(layer.heads)
    if head >= layer.heads:
        raise Refusal(
            f"{head} is out of range; layer {layer.index} has {layer.heads} heads, counted from 0.", field="head"
        )
    return [head]


def _keys_seen(factors: MapFactors, queries: np.ndarray) -> int:
    """Every key after so many has a weight of 0 for all these queries."""
    last = queries if isinstance(factors, DeltaFactors) else factors.last[queries]
    return int(last.max()) + 1


def _floats(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).float()


def _grouped_keys(factors: SoftmaxFactors, heads: Sequence[int], width: int) -> Tensor:
    """[groups, size, keys]: the keys of one head's KV group, or of all groups."""
    group = heads[0] * len(factors.keys) // len(factors.queries)
    return _floats(factors.keys[slice(group, group + 1) if len(heads) == 1 else slice(None), :width]).mT


def _capped(scores: Tensor, cap: float | None) -> Tensor:
    return torch.tanh(scores / cap) * cap if cap else scores


def _softmax_terms(
    factors: SoftmaxFactors, heads: Sequence[int], queries: np.ndarray, keys: Tensor
) -> tuple[Tensor, Tensor]:
    """The softmax's numerators and denominators. In base 2 and in place, that takes half the time of torch's own."""
    groups, size, width = keys.shape
    q = _floats(factors.queries[np.array(heads)[:, None], queries]) * (factors.scale * _BITS)
    q = q.reshape(groups, -1, size)
    scores = _capped(
        split_matmul(q[0], keys[0].T) if groups == 1 and len(queries) > 1 else q @ keys, (factors.cap or 0) * _BITS
    ).view(len(heads), -1, width)
    first, last = (torch.from_numpy(bound[queries])[:, None] for bound in (factors.first, factors.last))
    # Only the edges can be hidden, and masking the whole would cost as much as the softmax.
    before = int(first.max())
    after = int(last.min()) + 1
    scores[..., :before].masked_fill_(torch.arange(before) < first, -math.inf)
    scores[..., after:].masked_fill_(torch.arange(after, width) > last, -math.inf)
    top = scores.amax(dim=-1, keepdim=True)
    totals = scores.sub_(top).exp2_().sum(dim=-1, keepdim=True)
    if factors.sinks is not None:
        totals += (_floats(factors.sinks[list(heads)])[:, None, None] * _BITS - top).exp2()
    return scores, totals


def _delta_weights(factors: DeltaFactors, heads: Sequence[int], queries: np.ndarray) -> Tensor:
    """The exact, signed weight of each value in a Gated DeltaNet's output.

    Start with u = q_t and go back from s = t: weight_s = b_s (k_s . u), then u = a_s (u - weight_s k_s). Within a
    chunk of keys those steps form one triangular system.
    """
    width = _keys_seen(factors, queries)
    shared = [head * len(factors.keys) // len(factors.strength) for head in heads]
    keys = _floats(factors.keys[shared, :width])
    u = _floats(factors.queries[np.array(shared)[:, None], queries])
    log_decay = _floats(factors.log_decay[list(heads)])
    strength = _floats(factors.strength[list(heads)])
    positions = torch.from_numpy(queries)
    weights = keys.new_zeros(len(heads), len(queries), width)
    for start in reversed(range(0, width, _DELTA_CHUNK)):
        chunk = slice(start, min(start + _DELTA_CHUNK, width))
        k = keys[:, chunk]
        b = strength[:, None, chunk]
        total = log_decay[:, chunk].double().cumsum(dim=1)
        decay = (total[:, :, None] - total[:, None, :]).clamp(max=0).exp().float().tril()  # [heads, later, earlier]
        reached = (positions >= start)[:, None]
        anchor = (positions - start).clamp(0, k.shape[1] - 1)  # where u stands in this chunk
        direct = (u @ k.transpose(1, 2)) * decay[:, anchor] * b * reached
        overwrites = (k @ k.transpose(1, 2)) * decay * b
        solved = torch.linalg.solve_triangular(overwrites, direct, upper=False, left=False, unitriangular=True)
        weights[:, :, chunk] = solved
        kept = total.exp().float()
        u = torch.where(reached, u * kept[:, anchor, None] - (solved * kept[:, None]) @ k, u)
    return weights
