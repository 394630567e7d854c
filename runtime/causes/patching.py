"""One patched run: what is written in, where, and how its effect is measured."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.causes import rounding
from tokenglass.runtime.causes.pairs import EncodedPair, PairBatch, require_one_length
from tokenglass.runtime.causes.requests import HEAD_SITES, Kind, Metric, Site
from tokenglass.runtime.interventions import stream
from tokenglass.runtime.interventions.applying import reading
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network

Values = dict[int, Tensor]  # a site's, by layer
_METRIC_NAMES = {"logit_diff": "logit differences", "prob_diff": "probability differences"}


def uses_corrupt(kind: Kind) -> bool:
    return kind in ("denoise", "noise")


def check(pairs: Sequence[EncodedPair], kind: Kind, *, by_position: bool) -> None:
    if kind == "mean":
        require_one_length(pairs, "a mean by position")
        if len({ids for pair in pairs for ids in (pair.clean, pair.corrupt) if ids}) < 2:
            raise Refusal(
                "the mean of one prompt is that prompt. Add a second prompt, or patch with zeros.", field="kind"
            )
    if by_position:
        require_one_length(pairs, "patching by position")
    if uses_corrupt(kind) and all(pair.clean == pair.corrupt for pair in pairs):
        raise Refusal(
            "it is the same as the first prompt. Change a word, or patch with zeros.", field="pairs[0].corrupt"
        )


def require_site(network: Network, site: Site) -> None:
    """Before anything is applied to the model."""
    model = network.model
    layers = range(len(network.layers))
    if site in HEAD_SITES and not any(width(network, site, layer, 0) for layer in layers):
        part = "heads" if site == "head" else f"{site} vectors"
        raise Refusal(f"Tokenglass cannot reach the {part} of {model.id}.", field="site")
    if site in ("attention", "mlp") and not any(site in layer.blocks for layer in stream.layer_sums(network)):
        raise Refusal(f"the model {model.id} has no {site} block.", field="site")


def token_bytes(model: Model) -> float:
    """What a patched run holds for each token: the written values, each layer's input, the cache and one layer."""
    kept = 3 * len(model.anatomy.layers) * model.anatomy.hidden * model.dtype.itemsize
    return kept + memory.cache_bytes(model, 1) + memory.layer_bytes(model, 1)


@dataclass(frozen=True)
class Baselines:
    """The mean metric of the two unpatched runs."""

    kind: Kind
    clean: float
    corrupt: float | None
    error: float  # from rounding

    @property
    def unpatched(self) -> float:
        return self.corrupt if self.kind == "denoise" and self.corrupt is not None else self.clean

    @property
    def gap(self) -> float:
        """What an effect is a share of."""
        return self.clean - self.corrupt if uses_corrupt(self.kind) and self.corrupt is not None else 1

    @property
    def has_gap(self) -> bool:
        return not uses_corrupt(self.kind) or abs(self.gap) > self.error

    def require_gap(self, metric: Metric) -> None:
        if not self.has_gap:
            raise Refusal(
                f"the two prompts give {_METRIC_NAMES[metric]} of {self.clean:.3f} and {self.corrupt:.3f}. Rounding "
                f"alone may move one by {self.error:.2g}, so the gap is too small to locate. The second prompt should "
                "favour the wrong token.",
                field="pairs[0].corrupt",
            )

    def effect(self, value: float) -> float:
        return (value - self.unpatched) / self.gap


@dataclass(frozen=True)
class Unpatched:
    """One batch's two runs. The metric is summed over its pairs."""

    clean: float
    corrupt: float | None
    written: dict[Site, Values]  # empty for zeros


def run_unpatched(
    network: Network, batch: PairBatch, sites: Sequence[Site], kind: Kind, means: dict[Site, Values]
) -> Unpatched:
    has_corrupt = all(pair.corrupt for pair in batch.pairs)
    clean, of_clean = _read(network, batch, sites if kind == "denoise" else (), corrupt=False)
    corrupt, of_corrupt = (
        _read(network, batch, sites if kind == "noise" else (), corrupt=True) if has_corrupt else (None, {})
    )
    return Unpatched(clean, corrupt, of_clean or of_corrupt or means)


def mean_baselines(network: Network, batches: Sequence[PairBatch], kind: Kind, runs: Sequence[Unpatched]) -> Baselines:
    pairs = sum(len(batch.pairs) for batch in batches)
    corrupt = [run.corrupt for run in runs if run.corrupt is not None]
    mean_corrupt = sum(corrupt) / pairs if len(corrupt) == len(runs) else None
    error = rounding.error(network, batches)
    if uses_corrupt(kind):
        error = max(error, rounding.error(network, batches, corrupt=True))
    return Baselines(kind, sum(run.clean for run in runs) / pairs, mean_corrupt, error)


def _read(
    network: Network, batch: PairBatch, sites: Sequence[Site], *, corrupt: bool
) -> tuple[float, dict[Site, Values]]:
    with ExitStack() as stack:
        values = {site: stack.enter_context(reading(network, site)) for site in sites}
        return batch.difference(network, corrupt=corrupt), values


def mean_values(
    network: Network, all_batches: Sequence[PairBatch], sites: Sequence[Site], kind: Kind
) -> dict[Site, Values]:
    """Over both prompts of all pairs, position by position. Empty for any other kind."""
    if kind != "mean":
        return {}
    totals: dict[Site, Values] = {site: {} for site in sites}
    count = 0
    for batch in all_batches:
        for corrupt, pairs in ((False, batch.pairs), (True, tuple(pair for pair in batch.pairs if pair.corrupt))):
            if not pairs:
                continue
            count += len(pairs)
            for site, values in _read(network, PairBatch(pairs), sites, corrupt=corrupt)[1].items():
                for layer, rows in values.items():
                    totals[site][layer] = rows.float().sum(dim=0, keepdim=True) + totals[site].get(layer, 0)
    dtype = network.module.dtype
    return {site: {layer: (total / count).to(dtype) for layer, total in sums.items()} for site, sums in totals.items()}


def width(network: Network, site: Site, layer: int, tokens: int) -> int:
    """The cells in one layer."""
    if site not in HEAD_SITES:
        return tokens
    is_reached = stream.head_projection(network, layer) if site == "head" else layer in network.probed(_attending)
    return network.model.anatomy.layers[layer].heads if is_reached else 0


def _attending(network: Network) -> set[int]:
    """The layers that hand queries, keys and values to the attention function."""
    with reading(network, "query") as queries:
        network.forward(torch.zeros(1, 2, dtype=torch.long))
    return set(queries)


def has_site(network: Network, site: Site, layer: int) -> bool:
    """A hybrid's layer may lack a block. Patching what it does not add changes nothing."""
    return site not in ("attention", "mlp") or site in stream.blocks_of(network.layers[layer])


def places(site: Site, chosen: Tensor) -> Tensor:
    """As a `Patch` takes them. `chosen` is [variants, cells], true for the heads or positions that each one patches."""
    return chosen[:, None, :, None] if site in HEAD_SITES else chosen[:, :, None]
