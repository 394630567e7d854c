"""An adapter with all that its training needs to go on, as one safetensors file for the work folder."""

from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.adapters.lineage import Lineage
from tokenglass.runtime.adapters.lora import Factors, Lora
from tokenglass.runtime.adapters.training_state import StepSummary, TrainingState
from tokenglass.runtime.interventions.kinds import Steer

_REFERENCE = "reference/"


class _Facts(BaseModel, ser_json_inf_nan="constants"):
    """All but the arrays."""

    version: Literal[1] = 1
    model: str
    scales: dict[str, float]  # by module, in the optimiser's order
    steered_layers: list[int]
    lineage: Lineage
    moments: dict[int, list[str]] | None  # None for an adapter that was not trained here
    history: list[StepSummary]
    log_id: str | None
    reference_scales: dict[str, float] | None = None


def _scales(lora: Lora) -> dict[str, float]:
    return {path: factors.scale for path, factors in lora.items()}


def write(adapter: Adapter) -> bytes:
    state = adapter.training or TrainingState()
    facts = _Facts(
        model=adapter.model,
        scales=_scales(adapter.lora),
        steered_layers=[steer.layer for steer in adapter.steering],
        lineage=adapter.lineage,
        moments={at: list(moment) for at, moment in state.moments.items()} if adapter.training else None,
        history=list(state.history),
        log_id=state.log_id,
        reference_scales=None if state.reference is None else _scales(state.reference),
    )
    arrays = {"facts": np.frombuffer(facts.model_dump_json().encode(), np.uint8)}
    for prefix, lora in (("", adapter.lora), (_REFERENCE, state.reference or {})):
        for path, factors in lora.items():
            arrays |= {f"{prefix}a/{path}": factors.a, f"{prefix}b/{path}": factors.b}
    arrays |= {f"steer/{at}": steer.vector for at, steer in enumerate(adapter.steering)}
    arrays |= {f"{name}/{at}": values for at, moment in state.moments.items() for name, values in moment.items()}
    if state.value_head is not None:
        arrays["value_head"] = state.value_head
    return safetensors.numpy.save({name: np.asarray(values, order="C") for name, values in arrays.items()})


def read(content: bytes) -> Adapter:
    arrays = safetensors.numpy.load(content)
    facts = _Facts.model_validate_json(arrays["facts"].tobytes())

    def lora_under(prefix: str, scales: dict[str, float]) -> Lora:
        return {
            path: Factors(arrays[f"{prefix}a/{path}"], arrays[f"{prefix}b/{path}"], scales[path]) for path in scales
        }

    lora = lora_under("", facts.scales)
    reference = None if facts.reference_scales is None else lora_under(_REFERENCE, facts.reference_scales)
    steering = tuple(Steer(layer, arrays[f"steer/{at}"]) for at, layer in enumerate(facts.steered_layers))
    state = None
    if facts.moments is not None:
        moments = {at: {name: arrays[f"{name}/{at}"] for name in names} for at, names in facts.moments.items()}
        state = TrainingState(moments, arrays.get("value_head"), tuple(facts.history), facts.log_id, reference)
    return Adapter(facts.model, lora, state, steering, facts.lineage)
