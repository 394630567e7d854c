"""What may be asked about how two policies differ."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from tokenglass.runtime.requests import AdapterUses, ModelName, PolicyRequest, Prompt, at_most

Layers = Annotated[list[NonNegativeInt], Field(max_length=512)]


class Comparison(PolicyRequest):
    against: AdapterUses = Field(
        default_factory=list, description="Adapters to compare with, in place of the base model"
    )
    against_model: ModelName = Field(
        None, description="Another offered model to compare with. The adapters in `against` are then put on that one"
    )


class ChangesRequest(Prompt, Comparison):
    max_new_tokens: Annotated[int, Field(ge=1), at_most("rollout_new_tokens")] = 24
    reply_ids: Annotated[list[NonNegativeInt], at_most("rollout_new_tokens")] = Field(
        default_factory=list, description="A reply to read, in place of the greedy one"
    )


class RemainderRequest(ChangesRequest):
    layers: Annotated[Layers, Field(min_length=1)] = Field(description="Those in which the adapter is switched off")
