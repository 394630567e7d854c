"""What may be asked about an adapter's changes."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from tokenglass.runtime.requests import AdapterUses, PolicyRequest, Prompt, at_most

Layers = Annotated[list[NonNegativeInt], Field(max_length=512)]


class Comparison(PolicyRequest):
    against: AdapterUses = Field(
        default_factory=list, description="Adapters to compare with, in place of the base model"
    )


class ChangesRequest(Prompt, Comparison):
    max_new_tokens: Annotated[int, Field(ge=1), at_most("rollout_new_tokens")] = 24
    reply_ids: Annotated[list[NonNegativeInt], at_most("rollout_new_tokens")] = Field(
        default_factory=list, description="A reply to read, in place of the greedy one"
    )


class RemainderRequest(ChangesRequest):
    layers: Annotated[Layers, Field(min_length=1)] = Field(description="Those in which the adapter is switched off")
