"""What may be asked about steering."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from tokenglass.runtime.requests import InspectTokens, PolicyRequest, Seed, Strength, at_most, characters

Pooling = Literal["last", "mean"]
OPENING = "I want to tell you about"

_POOLING = "Whether a text is read at its last token, or as the mean over its tokens"
_Text = Annotated[str, characters("message_chars")]
_Texts = Annotated[list[_Text], Field(min_length=1), at_most("steering_texts")]


class ContrastRequest(PolicyRequest):
    positive: _Texts = Field(description="Raw texts that have the quality")
    negative: _Texts = Field(description="Raw texts that lack it")


class SteeringRequest(ContrastRequest):
    layer: NonNegativeInt
    pooling: Pooling = Field("last", description=_POOLING)
    text: _Text = Field("", description="A raw text to continue, with and without the vector")
    scale: Strength = Field(1.0, description="The vector's strength for `text`")
    max_new_tokens: InspectTokens = 24


class SearchRequest(ContrastRequest):
    pooling: Pooling = Field("mean", description=_POOLING)
    text: _Text = Field(OPENING, description="A raw text to continue at each layer and strength")
    max_new_tokens: Annotated[int, Field(ge=4), at_most("inspect_new_tokens")] = 32
    seed: Seed = Field(0, description="For the sampled texts")
