"""Patches every cell of a site in turn, exactly or by one gradient.

Activation patching follows Meng and others (2022), arXiv:2202.05262, and its estimate by gradient Syed, Rager and
Conmy (2023), arXiv:2310.10348.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes import pairs, patching, rounding
from tokenglass.runtime.causes.pairs import EncodedPair, PairBatch
from tokenglass.runtime.causes.patching import Baselines, Unpatched
from tokenglass.runtime.causes.records import Sweep
from tokenglass.runtime.causes.requests import HEAD_SITES, Kind, Site
from tokenglass.runtime.interventions.applying import intervening, reading
from tokenglass.runtime.interventions.kinds import Patch, ZeroHead
from tokenglass.runtime.interventions.resuming import can_resume, resumed
from tokenglass.runtime.interventions.sites import SITES
from tokenglass.runtime.models import caches, memory
from tokenglass.runtime.models.hooks import Hooks
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, float32_logits

_CPU_TOKENS = 1024  # in one pass: more would not be faster, and would leave the processor's cache
_CHECKS = 2
_CHECK_MARGIN = 3  # times the furthest that any cell moved in those repeats


class _Row(NamedTuple):
    """One row of a sweep's grid."""

    site: Site
    layer: int


class _Rerun:
    """Runs one batch again and again under patches, computing only what they can change.

    That is the positions from `start` on, after the cache of those before, and the layers from the patched one on.
    """

    def __init__(self, network: Network, batch: PairBatch, ids: Tensor, start: int, *, resumes: bool) -> None:
        self._network = network
        self._batch = batch
        is_cacheable = network.shortcuts.extends and network.model.anatomy.rope_switch is None
        self.start = start if is_cacheable else 0
        self._ids = ids[:, self.start :]
        self._cache = network.forward(ids[:, : self.start], cached=True)[1] if self.start else None
        with ExitStack() as stack:
            self._inputs = stack.enter_context(reading(network, "residual")) if resumes else {}
            self.unpatched = self._run(1).item()

    def patched(self, row: _Row, written: Tensor | None, places: Tensor) -> Tensor:
        """The summed metric for each variant of `places`."""
        layer = row.layer
        written = None if written is None else written[:, self.start :]
        patch = Patch(layer, written, places if places.shape[1] == 1 else places[:, self.start :], site=row.site)
        network = self._network
        variants = len(places)
        with ExitStack() as stack:
            if self._inputs:
                stack.enter_context(resumed(network, "residual", {layer: self._inputs[layer].repeat(variants, 1, 1)}))
            stack.enter_context(intervening(network, [patch]))
            return self._run(variants)

    def _run(self, variants: int) -> Tensor:
        cache = None
        if self._cache is not None:
            cache = caches.duplicate(self._cache)
            cache.reorder_cache(torch.arange(len(self._ids), device=self._network.device).repeat(variants))
        logits, _ = self._network.forward(self._ids.repeat(variants, 1), cache=cache)
        return self._batch.differences(logits).sum(dim=1).cpu()


@dataclass(frozen=True)
class SweepJob:
    model: str
    adapter: Adapter
    pairs: tuple[EncodedPair, ...]
    site: Site
    kind: Kind
    method: Literal["exact", "gradient"]
    zeroed: tuple[ZeroHead, ...]
    head: tuple[int, int] | None = None  # a layer and one of its heads, which is then swept alone, by position

    @property
    def is_by_position(self) -> bool:
        return self.head is not None or self.site not in HEAD_SITES

    @property
    def start(self) -> int:
        """The first position at which what is written can differ from what is there."""
        if self.kind == "zero":
            return 0
        if self.kind == "mean":
            others = [(self.pairs[0].clean, ids) for pair in self.pairs for ids in (pair.clean, pair.corrupt) if ids]
        else:
            others = [(pair.clean, pair.corrupt or ()) for pair in self.pairs]
        return min(min(pairs.first_difference(one, other), len(one) - 1) for one, other in others)

    def workload(self, model: Model) -> Workload:
        tokens = sum(len(pair.clean) for pair in self.pairs)
        layers = model.anatomy.layers
        longest = max(len(pair.clean) for pair in self.pairs)
        kept = tokens * patching.token_bytes(model) * (2 if self.head else 1)  # it keeps four sites
        repeats = 2 * rounding.passes(model)
        if self.method == "gradient":
            peak = kept + memory.graph_bytes(model, longest)
            return Workload(8 + repeats + 2 * len(self.pairs), (6 + repeats) * tokens, peak)
        start = 0 if model.anatomy.recurrent else self.start
        rows = len(HEAD_SITES) if self.head else len(layers)
        cells = rows * (longest - self.start) if self.is_by_position else sum(layer.heads for layer in layers)
        computed = 1 - self.head[0] / len(layers) if self.head else 0.5  # the layers below a patch are skipped
        patched = int(cells * (tokens - start * len(self.pairs)) * computed)
        copies = 1 + self._checks(model)
        patched *= copies
        passes = copies * rows + patched // _tokens_at_once(model)
        return Workload(
            8 + repeats + passes, (5 + repeats) * tokens + patched, copies * kept + memory.batch_bytes(model)
        )

    def run(self, network: Network) -> Task[Sweep]:
        yield Progress("Running both prompts")
        model = network.model
        rows = self._rows(network)
        sites = list(dict.fromkeys(row.site for row in rows))
        resumes = self.method == "exact" and can_resume(network, "residual")
        per_token = memory.graph_bytes(model, 1) if self.method == "gradient" else patching.token_bytes(model)
        batches = pairs.batches(model, self.pairs, per_token)
        with self.adapter.active(network), float32_logits(network), intervening(network, self.zeroed):
            means = patching.mean_values(network, batches, sites, self.kind)
            runs = [patching.run_unpatched(network, batch, sites, self.kind, means) for batch in batches]
            baselines = patching.mean_baselines(network, batches, self.kind, runs)
            baselines.require_gap(batches[0].metric)
            sweep = partial(self._sweep, model, len(rows))
            if self.method == "gradient":
                by_row = zip(*map(partial(self._estimate, network, rows), batches, runs), strict=True)
                return sweep(baselines, [sum(of_batches, torch.zeros(())) for of_batches in by_row])
            exact_rows = partial(self._exact_rows, network, rows, batches, runs, resumes=resumes)
            copies = [exact_rows() for _ in range(1 + self._checks(model))]
            grid: list[Tensor] = []
            for row, changes in zip(rows, copies[0], strict=True):
                grid.append(changes)
                for seed, copy in enumerate(copies[1:]):
                    with rounding.jittered(network, seed):
                        moved = (next(copy) - changes).abs().max().item() / len(self.pairs)
                    baselines = replace(baselines, error=max(baselines.error, _CHECK_MARGIN * moved))
                left = 1 - len(grid) / len(rows)
                yield Progress(f"Patched layer {row.layer}", 1 - left**2, sweep(baselines, grid))
        return sweep(baselines, grid)

    def _rows(self, network: Network) -> list[_Row]:
        patching.require_site(network, self.site)
        if self.head is None:
            return [_Row(self.site, layer) for layer in range(len(network.layers))]
        layer = self.head[0]
        if not patching.width(network, "head", layer, 0):
            raise Refusal(f"Tokenglass cannot reach the heads of layer {layer} in {self.model}.", field="head")
        return [_Row(site, layer) for site in HEAD_SITES if patching.width(network, site, layer, 0)]

    def _width(self, network: Network, row: _Row, tokens: int) -> int:
        return tokens if self.head else patching.width(network, row.site, row.layer, tokens)

    def _places(self, model: Model, chosen: Tensor) -> Tensor:
        if self.head is None:
            return patching.places(self.site, chosen)
        layer, head = self.head
        is_the_head = torch.arange(model.anatomy.layers[layer].heads) == head
        return chosen[:, :, None, None] & is_the_head[:, None]

    def _by_cell(self, changes: Tensor) -> Tensor:
        """Sums what has the shape of a site's values."""
        if self.head:
            changes = changes[:, :, self.head[1]]
        return changes.sum(dim=(0, 2) if self.is_by_position else (0, 1, 3))

    def _checks(self, model: Model) -> int:
        """How often the sweep is repeated to measure its rounding.

        Zeros, even for one head, can throw the model into states in which it rounds far worse than unpatched.
        """
        return _CHECKS if rounding.passes(model) and self.kind == "zero" else 0

    def _exact_rows(
        self, network: Network, rows: list[_Row], batches: list[PairBatch], runs: list[Unpatched], *, resumes: bool
    ) -> Iterator[Tensor]:
        """For each row, the changes summed over all pairs. Each is computed when it is asked for."""
        reruns = [_Rerun(network, batch, self._ids(batch), self.start, resumes=resumes) for batch in batches]
        for row in rows:
            yield sum(map(partial(self._exact, network, row), batches, runs, reruns), torch.zeros(()))

    def _ids(self, batch: PairBatch) -> Tensor:
        return batch.ids(corrupt=self.kind == "denoise")

    def _exact(self, network: Network, row: _Row, batch: PairBatch, run: Unpatched, rerun: _Rerun) -> Tensor:
        """The change of the summed metric for each cell of a row."""
        site, layer = row
        width = self._width(network, row, batch.length)
        changes = torch.zeros(width, dtype=torch.float32)
        written = run.written.get(site, {}).get(layer)
        if not (width and patching.has_site(network, site, layer)):
            return changes
        if written is None and self.kind != "zero":
            raise Refusal(f"Tokenglass cannot reach the {site} outputs of layer {layer} in {self.model}.")
        at_once = max(1, _tokens_at_once(network.model) // (len(batch.pairs) * (batch.length - rerun.start)))
        fits = int(memory.batch_bytes(network.model) // (len(batch.pairs) * _row_bytes(network.model, batch.length)))
        for cells in torch.arange(self.start if self.is_by_position else 0, width).split(max(1, min(at_once, fits))):
            places = self._places(network.model, cells[:, None] == torch.arange(width))
            changes[cells] = rerun.patched(row, written, places) - rerun.unpatched
        return changes

    def _estimate(self, network: Network, rows: list[_Row], batch: PairBatch, run: Unpatched) -> Iterator[Tensor]:
        """For each row: the gradient times the step from what is there to what would be written."""
        present: dict[_Row, Tensor] = {}

        def watch(row: _Row, values: Tensor) -> Tensor:
            present[row] = values.clone() if values.requires_grad else values.clone().requires_grad_()
            return present[row].clone()

        with torch.enable_grad(), Hooks() as hooks:
            for row in rows:
                SITES[row.site](network, hooks, row.layer, partial(watch, row))
            total = batch.differences(network.forward(self._ids(batch))[0]).sum()
            if not present:
                raise Refusal(f"Tokenglass cannot reach the {self.site} outputs of {self.model}.")
            gradients = dict(zip(present, network.gradients(total, list(present.values())), strict=True))
        for row in rows:
            if row not in present:
                yield torch.zeros(self._width(network, row, batch.length), dtype=torch.float32)
                continue
            step = run.written.get(row.site, {}).get(row.layer, 0) - present[row].detach().float()
            changes = self._by_cell(gradients[row] * step).cpu()
            require_finite(changes, "gradients")
            yield changes

    def _sweep(self, model: Model, rows: int, baselines: Baselines, changes: list[Tensor]) -> Sweep:
        differences = [[baselines.unpatched + total / len(self.pairs) for total in row.tolist()] for row in changes]
        return Sweep(
            site=self.site,
            kind=self.kind,
            method=self.method,
            tokens=[token.label for token in model.vocabulary.spell(self.pairs[0].clean)],
            layers=rows,
            clean=baselines.clean,
            corrupt=baselines.corrupt,
            logit_diff=differences,
            effect=[list(map(baselines.effect, row)) for row in differences],
            error=baselines.error,
            metric=self.pairs[0].metric,
            head=list(self.head) if self.head else None,
        )


def _row_bytes(model: Model, tokens: int) -> float:
    return memory.cache_bytes(model, tokens) + memory.layer_bytes(model, tokens) + memory.logits_bytes(model, 1)


def _tokens_at_once(model: Model) -> int:
    return _CPU_TOKENS if model.on_cpu else max(1, int(memory.batch_bytes(model) // _row_bytes(model, 1)))
