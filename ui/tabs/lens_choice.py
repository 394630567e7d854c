"""The choice between the fitted lens and the plain one, which Layers and Attention share."""

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.requests import PolicyRequest
from tokenglass.service import lenses
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, prices
from tokenglass.ui.framework.block_types import Button
from tokenglass.ui.framework.blocks import Child, caption

_PLAIN = "The plain lens reads a layer as if it were the last. Early layers often look like noise through it."
_FITTED = (
    "A fitted lens estimates the final guess from an earlier layer. It shows what can be read there, which the model "
    "need not use."
)
_CHANGED = " It was fitted on the unchanged model, with no adapter and no ablation."
_FIRST = " It was not fitted on first tokens, whose states are unlike all others, so do not trust it here."


def id_for(model: str, *, is_plain: bool = False) -> str | None:
    """Of the lens to read with. None is the plain one."""
    kept = None if is_plain else lenses.of_model(model)
    return kept.id if kept else None


def fit(model: str | None) -> Task[None]:
    yield from lenses.fit(PolicyRequest(model=model))


def why_not(model: str) -> str:
    """Empty if a lens can be fitted."""
    try:
        lenses.plan(services.catalogue.model(model))
    except Refusal as refusal:
        return refusal.sentence
    return ""


def switch(is_plain: bool) -> Child:
    return blocks.row(
        Button("Fitted lens", assign={"plain_lens": False}, style="chip", pressed=not is_plain),
        Button("Plain lens", assign={"plain_lens": True}, style="chip", pressed=is_plain),
    )


def offer(model: str) -> Child:
    """In place of the switch, for a model that has no fitted lens yet."""
    if reason := why_not(model):
        return caption(f"Only the plain lens is available. {reason}")
    return blocks.row(
        Button("Fit a lens", "fit_lens"),
        caption("“Fit a lens” makes the early layers readable, and is needed once for each model, for all visitors."),
        prices.slot("fit_lens"),
    )


def explanation(*, is_fitted: bool, is_changed: bool = False, is_first: bool = False) -> Child:
    return caption(_FITTED + _CHANGED * is_changed + _FIRST * is_first if is_fitted else _PLAIN)
