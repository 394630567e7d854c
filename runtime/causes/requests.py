"""What may be asked about causes."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.requests import (
    HeadPairs,
    InspectTokens,
    Mode,
    PolicyRequest,
    Strength,
    Template,
    TokenIds,
    at_most,
    characters,
)

Site = Literal["residual", "attention", "mlp", "head"]
Kind = Literal["denoise", "noise", "zero", "mean"]
Method = Literal["exact", "gradient", "auto"]
_Text = Annotated[str, characters("message_chars")]
_Word = Annotated[str, Field(max_length=200)]
_Texts = Annotated[list[_Text], Field(min_length=1), at_most("steering_texts")]


class Pair(Schema):
    clean: _Text = ""
    corrupt: _Text | None = None
    right: _Word = ""
    wrong: _Word = ""
    # Exact tokens, in place of `clean`, `right` and `wrong`:
    token_ids: TokenIds | None = None
    right_id: NonNegativeInt | None = None
    wrong_id: NonNegativeInt | None = None


class Question(Template, PolicyRequest):
    mode: Mode = Field("raw", title="Mode")
    pairs: Annotated[list[Pair], Field(min_length=1), at_most("pairs")] = Field(
        description="Prompts, each with a right and a wrong next token, and perhaps a second prompt of equal length"
    )
    ablate: HeadPairs = Field(default_factory=list, description="Heads, as [layer, head], that are zero in every run")


class AttributeRequest(Question):
    propose: bool = Field(False, description="Fill in a missing `right` or `wrong` from the model's top two tokens")


class Patching(Schema):
    site: Site = Field("head", title="Patch", description="What is replaced")
    kind: Kind = Field("denoise", title="With", description="What is written in, and into which run")
    method: Method = Field("exact", title="Method", description="auto is exact where that is quick enough")


class PatchRequest(Patching, Question):
    pass


class Cell(Schema):
    site: Site
    layer: NonNegativeInt
    index: NonNegativeInt  # a head, or for any other site a position

    @property
    def name(self) -> str:
        if self.site == "head":
            return f"{self.layer}.{self.index}"
        return f"{'MLP' if self.site == 'mlp' else self.site} {self.layer} at {self.index}"


Cells = Annotated[list[Cell], Field(max_length=1024)]


class CircuitRequest(Question):
    cells: Annotated[Cells, Field(min_length=1)] = Field(description="The heads and positions to patch together")
    kind: Kind = Field("zero", description="As for /patch")
    max_new_tokens: InspectTokens = 8


class SteeringRequest(PolicyRequest):
    positive: _Texts = Field(description="Raw texts that have the quality")
    negative: _Texts = Field(description="Raw texts that lack it")
    layer: NonNegativeInt
    text: _Text = Field("", description="A raw text to continue, with and without the vector")
    scale: Strength = Field(1.0, description="The vector's strength for `text`")
    max_new_tokens: InspectTokens = 24
