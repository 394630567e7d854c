"""An adapter with all that its training needs to go on, as one safetensors file for the work folder."""

from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.adapters.lineage import Lineage
from tokenglass.runtime.adapters.lora import Factors
from tokenglass.runtime.adapters.training_state import StepSummary, TrainingState
from tokenglass.runtime.interventions.kinds import Steer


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


def write(adapter: Adapter) -> bytes:
    state = adapter.training or TrainingState()
    facts = _Facts(
        model=adapter.model,
        scales={path: factors.scale for path, factors in adapter.lora.items()},
        steered_layers=[steer.layer for steer in adapter.steering],
        lineage=adapter.lineage,
        moments={at: list(moment) for at, moment in state.moments.items()} if adapter.training else None,
        history=list(state.history),
        log_id=state.log_id,
    )
    arrays = {"facts": np.frombuffer(facts.model_dump_json().encode(), np.uint8)}
    for path, factors in adapter.lora.items():
        arrays |= {f"a/{path}": factors.a, f"b/{path}": factors.b}
    arrays |= {f"steer/{at}": steer.vector for at, steer in enumerate(adapter.steering)}
    arrays |= {f"{name}/{at}": values for at, moment in state.moments.items() for name, values in moment.items()}
    if state.value_head is not None:
        arrays["value_head"] = state.value_head
    return safetensors.numpy.save({name: np.asarray(values, order="C") for name, values in arrays.items()})


def read(content: bytes) -> Adapter:
    arrays = safetensors.numpy.load(content)
    facts = _Facts.model_validate_json(arrays["facts"].tobytes())
    lora = {path: Factors(arrays[f"a/{path}"], arrays[f"b/{path}"], scale) for path, scale in facts.scales.items()}
    steering = tuple(Steer(layer, arrays[f"steer/{at}"]) for at, layer in enumerate(facts.steered_layers))
    state = None
    if facts.moments is not None:
        moments = {at: {name: arrays[f"{name}/{at}"] for name in names} for at, names in facts.moments.items()}
        state = TrainingState(moments, arrays.get("value_head"), tuple(facts.history), facts.log_id)
    return Adapter(facts.model, lora, state, steering, facts.lineage)
