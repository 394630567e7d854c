"""What may be asked about causes."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.requests import (
    HeadPairs,
    InspectTokens,
    Mode,
    PolicyRequest,
    Template,
    TokenIds,
    at_most,
    characters,
)

Site = Literal["residual", "attention", "mlp", "head", "query", "key", "value"]
HEAD_SITES: tuple[Site, ...] = ("head", "query", "key", "value")  # their cells are heads; the others' are positions
Metric = Literal["logit_diff", "prob_diff"]
Kind = Literal["denoise", "noise", "zero", "mean"]
Method = Literal["exact", "gradient", "auto"]
_Text = Annotated[str, characters("message_chars")]
_Word = Annotated[str, Field(max_length=200)]
_Words = Annotated[list[_Word], Field(min_length=1), at_most("answer_tokens")]
_Ids = Annotated[list[NonNegativeInt], Field(min_length=1), at_most("answer_tokens")]
OneHead = Annotated[list[NonNegativeInt], Field(min_length=2, max_length=2)]  # [layer, head]


class Pair(Schema):
    clean: _Text = ""
    corrupt: _Text | None = None
    right: _Word | _Words = ""
    wrong: _Word | _Words = ""
    # Exact tokens, in place of `clean`, `right` and `wrong`:
    token_ids: TokenIds | None = None
    right_id: NonNegativeInt | _Ids | None = None
    wrong_id: NonNegativeInt | _Ids | None = None


class Question(Template, PolicyRequest):
    mode: Mode = Field("raw", title="Mode")
    pairs: Annotated[list[Pair], Field(min_length=1), at_most("pairs")] = Field(
        description="Prompts, each with a right and a wrong next token or a list of them, and perhaps a second prompt "
        "of equal length"
    )
    metric: Metric = Field(
        "logit_diff",
        title="Metric",
        description="Right minus wrong: the mean logit of each list of tokens, or its summed probability",
    )
    ablate: HeadPairs = Field(default_factory=list, description="Heads, as [layer, head], that are zero in every run")


class AttributeRequest(Question):
    propose: bool = Field(False, description="Fill in a missing `right` or `wrong` from the model's top two tokens")


class Patching(Schema):
    site: Site = Field("head", title="Patch", description="What is replaced")
    kind: Kind = Field("denoise", title="With", description="What is written in, and into which run")
    method: Method = Field("exact", title="Method", description="auto is exact where that is quick enough")


class PatchRequest(Patching, Question):
    head: OneHead | None = Field(
        None, description="One head, as [layer, head], to sweep by position: its output, query, key and value"
    )


class Cell(Schema):
    site: Site
    layer: NonNegativeInt
    index: NonNegativeInt  # a head for the `HEAD_SITES`, and else a position

    @property
    def name(self) -> str:
        if self.site == "head":
            return f"{self.layer}.{self.index}"
        if self.site in HEAD_SITES:
            return f"{self.site} of {self.layer}.{self.index}"
        return f"{'MLP' if self.site == 'mlp' else self.site} {self.layer} at {self.index}"


Cells = Annotated[list[Cell], Field(max_length=1024)]


class CircuitRequest(Question):
    cells: Annotated[Cells, Field(min_length=1)] = Field(description="The heads and positions to patch together")
    kind: Kind = Field("zero", description="As for /patch")
    max_new_tokens: InspectTokens = 8


class FindCircuitRequest(Question):
    edges: Annotated[PositiveInt, at_most("circuit_edges")] = Field(
        200, title="Edges", description="How many edges to keep, those with the largest scores first"
    )


class Edge(Schema):
    source: _Word = Field(description="embed, a head such as a9.h6, or an MLP such as m3")
    reader: _Word = Field(description="A head's a9.h6.q, a9.h6.k or a9.h6.v, an MLP, or logits")
    score: float | None = Field(None, description="Not used: it lets the edges of /find_circuit be sent as they are")


class PatchEdgesRequest(Question):
    edges: Annotated[list[Edge], at_most("circuit_edges")] = Field(description="Each with its `source` and `reader`")
    keep: bool = Field(False, description="Corrupt all the other edges instead")
