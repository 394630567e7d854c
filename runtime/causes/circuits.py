"""Patches several cells together, and shows what the model then predicts, writes, and relies on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.causes import decomposition, pairs, patching, rounding
from tokenglass.runtime.causes.attribution import mean_heads
from tokenglass.runtime.causes.pairs import EncodedPair, PairBatch
from tokenglass.runtime.causes.patching import Values
from tokenglass.runtime.causes.records import Circuit, Outcome, likeliest
from tokenglass.runtime.causes.requests import Cell, Kind, Site
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import GREEDY, sample
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import Patch, ZeroHead
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, float32_logits

Place = tuple[Site, int, int]  # a `Cell`, as plain data that always pickles to the same bytes


@dataclass(frozen=True)
class CircuitJob:
    model: str
    adapter: Adapter
    pairs: tuple[EncodedPair, ...]
    places: tuple[Place, ...]
    kind: Kind
    max_new_tokens: int
    zeroed: tuple[ZeroHead, ...]

    def workload(self, model: Model) -> Workload:
        tokens = sum(len(pair.clean) for pair in self.pairs)
        written = 2 * (self.max_new_tokens + 1) * (len(self.pairs[0].clean) + self.max_new_tokens)
        repeats = 3 * rounding.passes(model)
        return Workload(
            24 + repeats + 2 * self.max_new_tokens,
            (8 + repeats) * tokens + written,
            2 * tokens * patching.token_bytes(model),
        )

    def run(self, network: Network) -> Task[Circuit]:
        yield Progress("Running both prompts")
        sites = list(dict.fromkeys(site for site, _, _ in self.places))
        for site in sites:
            patching.require_site(network, site)
        note = _why_not_attributed(network)
        batches = pairs.batches(network.model, self.pairs, patching.token_bytes(network.model))
        with self.adapter.active(network), float32_logits(network):
            with intervening(network, self.zeroed):
                means = patching.mean_values(network, batches, sites, self.kind)
                runs = [patching.run_unpatched(network, batch, sites, self.kind, means) for batch in batches]
                baselines = patching.mean_baselines(network, batches, self.kind, runs)
            baselines.require_gap(batches[0].metric)
            written = [run.written for run in runs]
            before = yield from self._outcome(network, batches, written, (), attributes=not note)
            after = yield from self._outcome(network, batches, written, self.places, attributes=not note)
            error = max(baselines.error, self._patched_error(network, batches, written))
        if not note and (before.heads is None or after.heads is None):
            note = "The heads' parts do not add up in this model, so they are not shown."
            before.heads = after.heads = None
        return Circuit(
            cells=[Cell(site=site, layer=layer, index=index) for site, layer, index in self.places],
            kind=self.kind,
            clean=baselines.clean,
            corrupt=baselines.corrupt,
            effect=baselines.effect(after.logit_diff),
            before=before,
            after=after,
            note=note,
            error=error,
            metric=batches[0].metric,
        )

    def _patched_error(
        self, network: Network, batches: Sequence[PairBatch], written: Sequence[dict[Site, Values]]
    ) -> float:
        """A patch may throw the model into a state in which it rounds far worse. Batches round independently."""
        totals = []
        for batch, values in zip(batches, written, strict=True):
            with intervening(network, [*self.zeroed, *_patches(network, self.places, values, batch.length)]):
                totals.append(len(batch.pairs) * rounding.error(network, [batch], corrupt=self.kind == "denoise"))
        return math.hypot(*totals) / len(self.pairs)

    def _outcome(
        self,
        network: Network,
        batches: Sequence[PairBatch],
        written: Sequence[dict[Site, Values]],
        places: Sequence[Place],
        *,
        attributes: bool,
    ) -> Task[Outcome]:
        yield Progress("Patching" if places else "Running without the patches")
        patches = [
            _patches(network, places, values, batch.length) for batch, values in zip(batches, written, strict=True)
        ]
        total = 0.0
        for batch, its_patches in zip(batches, patches, strict=True):
            with intervening(network, [*self.zeroed, *its_patches]):
                total += batch.difference(network, corrupt=self.kind == "denoise")
        of_first = {site: {layer: rows[:1] for layer, rows in values.items()} for site, values in written[0].items()}
        prompt = batches[0].ids(corrupt=self.kind == "denoise")[0].tolist()
        # The text is read whole for each token, so that a patch meets its position in any family.
        with intervening(network, [*self.zeroed, *_patches(network, places, of_first, batches[0].length)]):
            steps = sample(network, [Encoded(tuple(prompt))], GREEDY, max(1, self.max_new_tokens), use_cache=False)
            first = next(steps)
            written_ids = [*first.tokens, *(step.tokens[0] for step in steps)]
        reply = [token for token in written_ids[: self.max_new_tokens] if token not in network.model.end_ids]
        return Outcome(
            logit_diff=total / len(self.pairs),
            next=likeliest(network.model, first.logits[0]),
            text="".join(token.text for token in network.model.vocabulary.spell(reply, after=prompt)),
            heads=self._heads(network, batches, patches) if attributes else None,
        )

    def _heads(
        self, network: Network, batches: Sequence[PairBatch], patches: Sequence[list[Patch]]
    ) -> list[list[float]] | None:
        """None where the unpatched model's parts do not add up. A patch of a whole block rightly breaks the sum."""
        biases = decomposition.value_biases(network, self.zeroed)
        found = []
        for batch, its_patches in zip(batches, patches, strict=True):
            seen = decomposition.record(
                network, batch.ids(corrupt=self.kind == "denoise"), [*self.zeroed, *its_patches]
            )
            try:
                found.append(decomposition.split(network, self.adapter, seen, batch.answers, biases))
                if not its_patches:
                    decomposition.require_sum(network, found[-1])
            except Refusal:  # the circuit's note says so
                return None
        return mean_heads(found)


def _why_not_attributed(network: Network) -> str:
    try:
        decomposition.prepare(network)
    except Refusal as refusal:
        return f"Which heads step in is not shown. {refusal}"
    return ""


def _patches(network: Network, places: Sequence[Place], written: dict[Site, Values], tokens: int) -> list[Patch]:
    chosen: dict[tuple[Site, int], torch.Tensor] = {}
    for site, layer, index in places:
        width = patching.width(network, site, layer, tokens)
        if index >= width:
            part = "heads" if site == "head" else f"{site} vectors"
            raise Refusal(f"Tokenglass cannot reach the {part} of layer {layer} in {network.model.id}.", field="cells")
        if patching.has_site(network, site, layer):
            chosen.setdefault((site, layer), torch.zeros(1, width, dtype=torch.bool))[0, index] = True
    return [
        Patch(layer, written[site][layer] if written else None, patching.places(site, cells), site=site)
        for (site, layer), cells in chosen.items()
    ]
