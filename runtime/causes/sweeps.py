"""Patches every cell of a site in turn, exactly or by one gradient.

Activation patching follows Meng and others (2022), arXiv:2202.05262, and its estimate by gradient Syed, Rager and
Conmy (2023), arXiv:2310.10348.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal, require_finite
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes import pairs, patching, rounding
from tokenglass.runtime.causes.pairs import EncodedPair, PairBatch
from tokenglass.runtime.causes.patching import Baselines, Unpatched
from tokenglass.runtime.causes.records import Sweep
from tokenglass.runtime.causes.requests import Kind, Site
from tokenglass.runtime.interventions.applying import intervening, reading
from tokenglass.runtime.interventions.kinds import ZeroHead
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

    def patched(self, site: Site, layer: int, written: Tensor | None, chosen: Tensor) -> Tensor:
        """The summed logit difference for each row of `chosen`."""
        written = None if written is None else written[:, self.start :]
        patch = patching.patch(site, layer, written, chosen if site == "head" else chosen[:, self.start :])
        network = self._network
        variants = len(chosen)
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
        kept = tokens * patching.token_bytes(model)
        repeats = 2 * rounding.passes(model)
        if self.method == "gradient":
            peak = kept + memory.graph_bytes(model, longest)
            return Workload(8 + repeats + 2 * len(self.pairs), (6 + repeats) * tokens, peak)
        start = 0 if model.anatomy.recurrent else self.start
        cells = sum(layer.heads for layer in layers) if self.site == "head" else len(layers) * (longest - self.start)
        patched = cells * (tokens - start * len(self.pairs)) // 2  # on average, half the layers are skipped
        copies = 1 + self._checks(model)
        patched *= copies
        passes = copies * len(layers) + patched // _tokens_at_once(model)
        return Workload(
            8 + repeats + passes, (5 + repeats) * tokens + patched, copies * kept + memory.batch_bytes(model)
        )

    def run(self, network: Network) -> Task[Sweep]:
        yield Progress("Running both prompts")
        model = network.model
        patching.require_site(network, self.site)
        resumes = self.method == "exact" and can_resume(network, "residual")
        per_token = memory.graph_bytes(model, 1) if self.method == "gradient" else patching.token_bytes(model)
        batches = pairs.batches(model, self.pairs, per_token)
        with self.adapter.active(network), float32_logits(network), intervening(network, self.zeroed):
            means = patching.mean_values(network, batches, [self.site], self.kind)
            runs = [patching.run_unpatched(network, batch, [self.site], self.kind, means) for batch in batches]
            baselines = patching.mean_baselines(network, batches, self.kind, runs)
            if self.method == "gradient":
                changes = zip(*map(partial(self._estimate, network), batches, runs), strict=True)
                return self._sweep(model, baselines, [sum(rows, torch.zeros(())) for rows in changes])
            copies = [self._exact_rows(network, batches, runs, resumes=resumes) for _ in range(1 + self._checks(model))]
            rows: list[Tensor] = []
            for layer, row in enumerate(copies[0]):
                rows.append(row)
                for seed, copy in enumerate(copies[1:]):
                    with rounding.jittered(network, seed):
                        moved = (next(copy) - row).abs().max().item() / len(self.pairs)
                    baselines = replace(baselines, error=max(baselines.error, _CHECK_MARGIN * moved))
                left = 1 - len(rows) / len(network.layers)
                yield Progress(f"Patched layer {layer}", 1 - left**2, self._sweep(model, baselines, rows))
        return self._sweep(model, baselines, rows)

    def _checks(self, model: Model) -> int:
        """How often the sweep is repeated to measure its rounding.

        Zeros, even for one head, can throw the model into states in which it rounds far worse than unpatched.
        """
        return _CHECKS if rounding.passes(model) and self.kind == "zero" else 0

    def _exact_rows(
        self, network: Network, batches: list[PairBatch], runs: list[Unpatched], *, resumes: bool
    ) -> Iterator[Tensor]:
        """For each layer, the changes summed over all pairs. Each is computed when it is asked for."""
        reruns = [_Rerun(network, batch, self._ids(batch), self.start, resumes=resumes) for batch in batches]
        for layer in range(len(network.layers)):
            yield sum(map(partial(self._exact, network, layer), batches, runs, reruns), torch.zeros(()))

    def _ids(self, batch: PairBatch) -> Tensor:
        return batch.ids(corrupt=self.kind == "denoise")

    def _exact(self, network: Network, layer: int, batch: PairBatch, run: Unpatched, rerun: _Rerun) -> Tensor:
        """The change of the summed logit difference for each cell of a layer."""
        width = patching.width(network, self.site, layer, batch.length)
        changes = torch.zeros(width, dtype=torch.float32)
        written = run.written.get(self.site, {}).get(layer)
        if not (width and patching.has_site(network, self.site, layer)):
            return changes
        if written is None and self.kind != "zero":
            raise Refusal(f"Tokenglass cannot reach the {self.site} outputs of layer {layer} in {self.model}.")
        at_once = max(1, _tokens_at_once(network.model) // (len(batch.pairs) * (batch.length - rerun.start)))
        fits = int(memory.batch_bytes(network.model) // (len(batch.pairs) * _row_bytes(network.model, batch.length)))
        for cells in torch.arange(0 if self.site == "head" else self.start, width).split(max(1, min(at_once, fits))):
            chosen = cells[:, None] == torch.arange(width)
            changes[cells] = rerun.patched(self.site, layer, written, chosen) - rerun.unpatched
        return changes

    def _estimate(self, network: Network, batch: PairBatch, run: Unpatched) -> Iterator[Tensor]:
        """For each layer: the gradient times the step from what is there to what would be written."""
        present: dict[int, Tensor] = {}

        def watch(layer: int, values: Tensor) -> Tensor:
            present[layer] = values.clone() if values.requires_grad else values.clone().requires_grad_()
            return present[layer].clone()

        with torch.enable_grad(), Hooks() as hooks:
            for layer in range(len(network.layers)):
                SITES[self.site](network, hooks, layer, partial(watch, layer))
            total = batch.differences(network.forward(self._ids(batch))[0]).sum()
            if not present:
                raise Refusal(f"Tokenglass cannot reach the {self.site} outputs of {self.model}.")
            gradients = dict(zip(present, network.gradients(total, list(present.values())), strict=True))
        for layer in range(len(network.layers)):
            if layer not in present:
                yield torch.zeros(patching.width(network, self.site, layer, batch.length), dtype=torch.float32)
                continue
            step = run.written.get(self.site, {}).get(layer, 0) - present[layer].detach().float()
            changes = (gradients[layer] * step).sum(dim=(0, 1, 3) if self.site == "head" else (0, 2)).cpu()
            require_finite(changes, "gradients")
            yield changes

    def _sweep(self, model: Model, baselines: Baselines, changes: list[Tensor]) -> Sweep:
        differences = [[baselines.unpatched + total / len(self.pairs) for total in row.tolist()] for row in changes]
        return Sweep(
            site=self.site,
            kind=self.kind,
            method=self.method,
            tokens=[token.label for token in model.vocabulary.spell(self.pairs[0].clean)],
            layers=len(model.anatomy.layers),
            clean=baselines.clean,
            corrupt=baselines.corrupt,
            logit_diff=differences,
            effect=[list(map(baselines.effect, row)) for row in differences],
            error=baselines.error,
        )


def _row_bytes(model: Model, tokens: int) -> float:
    return memory.cache_bytes(model, tokens) + memory.layer_bytes(model, tokens) + memory.logits_bytes(model, 1)


def _tokens_at_once(model: Model) -> int:
    return _CPU_TOKENS if model.on_cpu else max(1, int(memory.batch_bytes(model) // _row_bytes(model, 1)))
