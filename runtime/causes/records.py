"""Results about causes. They are small and plain, so that a page or a link can hold them whole."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, model_validator

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.requests import Cells, Kind, Site
from tokenglass.runtime.models.model import Model

Grid = Annotated[list[list[float]], Field(min_length=1, max_length=512)]  # by layer
# How far rounding may have moved any of a result's logit differences, parts or changes. It is in logits.
Error = Annotated[float, Field(ge=0)]


class Scored(Schema):
    label: str
    value: float


class Attribution(Schema):
    """The parts add up to `logit_diff`. All are means over the pairs."""

    tokens: Annotated[list[str], Field(min_length=1)]  # of the first pair, as are `right` and `wrong`
    right: str
    wrong: str
    logit_diff: float
    heads: Grid
    mlp: list[float]
    embedding: float
    rest: float
    likeliest: Scored | None = None  # the first pair's next token, which may be neither of the two
    notes: list[str] = Field(default_factory=list)
    error: Error = 0

    @model_validator(mode="after")
    def _aligned(self) -> "Attribution":
        if len(self.mlp) != len(self.heads):
            raise ValueError("it needs one MLP for each layer")
        return self


class Sweep(Schema):
    site: Site
    kind: Kind
    method: Literal["exact", "gradient"]
    tokens: Annotated[list[str], Field(min_length=1)]
    layers: NonNegativeInt  # the grids have fewer rows while the sweep runs
    clean: float
    corrupt: float | None
    logit_diff: Grid
    effect: Grid
    error: Error = 0

    @model_validator(mode="after")
    def _aligned(self) -> "Sweep":
        widths = [len(row) for row in self.effect]
        is_by_position = self.site == "head" or set(widths) == {len(self.tokens)}
        if widths != [len(row) for row in self.logit_diff] or not is_by_position:
            raise ValueError("its grids do not fit its tokens")
        return self


class Outcome(Schema):
    logit_diff: float
    next: list[Scored]  # the first pair's likeliest tokens
    text: str  # how the first pair goes on, greedily
    heads: Grid | None  # direct attribution, where the model allows it


class Circuit(Schema):
    cells: Cells
    kind: Kind
    clean: float
    corrupt: float | None
    effect: float
    before: Outcome
    after: Outcome
    note: str = ""
    error: Error = 0

    @model_validator(mode="after")
    def _aligned(self) -> "Circuit":
        if [len(row) for row in self.before.heads or []] != [len(row) for row in self.after.heads or []]:
            raise ValueError("its two sets of heads differ")
        return self


class Steering(Schema):
    layer: NonNegativeInt
    norm: float
    usual_norm: float  # of that layer's output at the texts' last tokens
    toward: list[Scored]  # the tokens whose logits the vector raises most
    away: list[Scored]
    prompt: str
    scale: float
    steered: str
    plain: str


def scored(model: Model, ids: list[int], values: list[float]) -> list[Scored]:
    pairs = zip(ids, values, strict=True)
    return [Scored(label=model.vocabulary.candidate(token, 0).token.label, value=value) for token, value in pairs]
