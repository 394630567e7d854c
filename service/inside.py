"""Both models' attention and lens at one token of the reply, from their recorded runs."""

import numpy as np
import torch

from tokenglass.runtime.attention import maps
from tokenglass.runtime.attention.record import Layer, Run, Unavailable
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.causes.pairs import labels
from tokenglass.runtime.changes.records import Inside, LensLayer
from tokenglass.runtime.changes.replies import Changes
from tokenglass.runtime.changes.rounding import attention_error
from tokenglass.service import lens
from tokenglass.service.services import services


def inside(found: Changes, position: int) -> Inside:
    """Only for two sides that are alike."""
    query = len(found.numbers.prompt_ids) + position - 1
    after = found.early if found.early and query < len(found.early.tokens) else found.run
    before = after.baseline
    assert before is not None
    return Inside(
        position=position,
        heads=[_variation(ours, theirs, query) for ours, theirs in zip(after.layers, before.layers, strict=True)],
        lens=_lens(after, before, query, found.numbers.tokens[position].id),
        heads_error=max(attention_error(services.catalogue.model(run.model)) for run in (after, before)),
    )


def _variation(ours: Layer, theirs: Layer, query: int) -> list[float]:
    """A linear layer's weights are signed and have no fixed sum, so each counts by its share of their total size."""
    if isinstance(ours.factors, Unavailable) or isinstance(theirs.factors, Unavailable):
        return []
    rows = [maps.head_weights(side, range(ours.heads), np.array([query])) for side in (ours.factors, theirs.factors)]
    if ours.kind == "linear":
        rows = [torch.nn.functional.normalize(row, p=1, dim=-1) for row in rows]
    return ((rows[0] - rows[1]).abs().sum(dim=(1, 2)) / 2).tolist()


def _lens(after: Run, before: Run, query: int, token: int) -> list[LensLayer]:
    try:
        ours, theirs = (lens.column(run, query, token) for run in (after, before))
    except Refusal:  # the page says that this model has no lens
        return []
    tops = (labels(services.catalogue.model(after.model), side.top_ids[:, 0].tolist()) for side in (theirs, ours))
    columns = zip(theirs.probs.tolist(), ours.probs.tolist(), *tops, strict=True)
    return [LensLayer(before=old, after=new, top_before=was, top_after=now) for old, new, was, now in columns]
