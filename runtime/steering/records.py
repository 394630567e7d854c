"""Results about steering. They are small and plain, so that a page or a link can hold them whole."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.records import Scored


class Steering(Schema):
    layer: NonNegativeInt
    norm: float
    usual_norm: float  # of that layer's output, read from each text as the vector was
    toward: list[Scored]  # the tokens whose logits the vector raises most
    away: list[Scored]
    prompt: str
    scale: float
    steered: str
    plain: str


class Trial(Schema):
    """A few sampled texts, as the unsteered model judges them."""

    subject: float  # their mean place from the negative texts, at 0, to the positive ones, at 1
    fluent: NonNegativeInt  # how many of them are
    perplexity: float
    text: str  # the one that is most on the subject, among the fluent ones if there are any


class Search(Schema):
    vectors: Annotated[list[Steering], Field(min_length=1)]  # of each layer that was tried
    scales: Annotated[list[float], Field(min_length=1)]
    trials: list[list[Trial]]  # [layer, scale]
    unsteered: Trial
    samples: PositiveInt  # in each trial
    chosen: Annotated[list[NonNegativeInt], Field(min_length=2, max_length=2)]  # an index into `trials`
    worked: bool  # most of its texts are fluent, and their mean is further on the subject than any unsteered text

    @model_validator(mode="after")
    def _aligned(self) -> "Search":
        row, column = self.chosen
        is_a_grid = list(map(len, self.trials)) == [len(self.scales)] * len(self.vectors)
        if not (is_a_grid and row < len(self.vectors) and column < len(self.scales)):
            raise ValueError("its trials do not fit its layers and strengths")
        return self

    def at(self, row: int, column: int) -> Steering:
        return self.vectors[row].model_copy(
            update={"scale": self.scales[column], "steered": self.trials[row][column].text}
        )
