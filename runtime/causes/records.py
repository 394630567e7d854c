"""Results about causes. They are small and plain, so that a page or a link can hold them whole."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.requests import HEAD_SITES, Cells, Kind, Metric, OneHead, Site
from tokenglass.runtime.models.model import Model

Grid = Annotated[list[list[float]], Field(min_length=1, max_length=512)]  # by layer
# How far rounding may have moved any of a result's logit differences, parts or changes. It is in the metric's unit.
Error = Annotated[float, Field(ge=0)]
Behaviour = Literal["previous token", "duplicate token", "induction", "copies", "suppresses"]
_LIKELIEST_TOKENS = 5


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
    metric: Metric = "logit_diff"  # what `clean`, `corrupt` and `logit_diff` hold
    head: OneHead | None = None  # with one, the rows are its `HEAD_SITES`, and the columns are positions

    @model_validator(mode="after")
    def _aligned(self) -> "Sweep":
        widths = [len(row) for row in self.effect]
        fits = (self.site in HEAD_SITES and not self.head) or set(widths) == {len(self.tokens)}
        if widths != [len(row) for row in self.logit_diff] or not fits:
            raise ValueError("its grids do not fit its tokens")
        return self


class Outcome(Schema):
    logit_diff: float
    next: list[Scored]  # the first pair's likeliest tokens
    text: str  # how the first pair goes on, greedily
    heads: Grid | None  # their direct parts of the logit difference, whatever the metric, where the model allows it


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
    metric: Metric = "logit_diff"  # what `clean`, `corrupt` and each outcome's `logit_diff` hold

    @model_validator(mode="after")
    def _aligned(self) -> "Circuit":
        if [len(row) for row in self.before.heads or []] != [len(row) for row in self.after.heads or []]:
            raise ValueError("its two sets of heads differ")
        return self


class ScoredEdge(Schema):
    source: str
    reader: str
    score: float  # estimates how far the metric falls if this edge is corrupted


class Faithfulness(Schema):
    """Measured with all but the top `edges` corrupted."""

    edges: NonNegativeInt
    value: float  # the metric
    faithfulness: float  # 0 at the second prompt's metric, and 1 at the first's


class CircuitHead(Schema):
    """What a head does at the position where it matters. All but `shares` and `behaviour` are of the first pair."""

    name: str
    position: NonNegativeInt
    attention: list[float]  # from that position, to each token up to it
    up: list[Scored]  # the tokens whose logits its output there raises most
    down: list[Scored]
    shares: dict[Behaviour, float]  # of its attention that goes to each behaviour, as a mean over the pairs
    behaviour: Behaviour | None  # only where one share is clear


class FoundCircuit(Schema):
    metric: Metric
    tokens: Annotated[list[str], Field(min_length=1)]  # of the first prompt
    layers: NonNegativeInt
    total_edges: NonNegativeInt
    clean: float
    corrupt: float
    kept: float | None  # the metric with only `edges` left; None until the curve is complete
    edges: list[ScoredEdge]  # the largest by size first
    curve: list[Faithfulness]  # by growing size, up to all of `edges`
    heads: list[CircuitHead]  # each head that one of `edges` touches
    error: Error = 0
    notes: list[str] = Field(default_factory=list)


class PatchedEdges(Schema):
    metric: Metric
    edges: NonNegativeInt  # how many different ones were named
    keep: bool
    clean: float
    corrupt: float
    value: float
    faithfulness: float | None  # None where the two prompts' metrics are too close to tell apart
    next: list[Scored]  # the first pair's likeliest tokens in the patched run
    error: Error = 0


def scored(model: Model, ids: list[int], values: list[float]) -> list[Scored]:
    pairs = zip(ids, values, strict=True)
    return [Scored(label=model.vocabulary.candidate(token, 0).token.label, value=value) for token, value in pairs]


def likeliest(model: Model, logits: Tensor) -> list[Scored]:
    top = logits.float().softmax(dim=-1).cpu().topk(_LIKELIEST_TOKENS)
    return scored(model, top.indices.tolist(), top.values.tolist())
