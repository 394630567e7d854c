"""Results about one reply's changes. They are small and plain, so that a page or a link can hold them whole."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.records import Grid

LogProb = Annotated[float, Field(le=0)]

LEAST_GAP = 0.02  # nats; a smaller change is not worth locating
_LARGEST_SHARE_ERROR = 1 / 3


class Contender(Schema):
    label: str
    before: float
    after: float


class ChangedToken(Schema):
    id: NonNegativeInt
    label: str
    special: bool = False
    logp: LogProb
    base_logp: LogProb
    js: float
    contenders: list[Contender]  # the likeliest of either model at this position, and the token itself
    recovered: list[float]  # by layer; empty where the layers' outputs cannot be patched
    error: NonNegativeFloat = 0  # nats by which rounding may have moved its log-probabilities, or a difference of two

    @property
    def gap(self) -> float:
        return self.logp - self.base_logp

    @property
    def can_be_located(self) -> bool:
        """Whether shares of its change stand out from rounding."""
        return abs(self.gap) >= max(LEAST_GAP, self.error / _LARGEST_SHARE_ERROR)

    @property
    def share_error(self) -> float:
        """How far rounding may have moved a share of its change, if that can be located."""
        return self.error / max(abs(self.gap), LEAST_GAP)


class Variant(Schema):
    """Another adapter's own greedy reply, and what it makes of the reply in question."""

    text: str
    logp: list[LogProb]


class Checkpoint(Variant):
    step: NonNegativeInt


class Remainder(Variant):
    layers: list[NonNegativeInt]  # switched off


class ChangedReply(Schema):
    prompt_ids: Annotated[list[NonNegativeInt], Field(min_length=1)]
    text: str
    tokens: Annotated[list[ChangedToken], Field(min_length=1)]
    checkpoints: list[Checkpoint] = Field(default_factory=list)
    note: str = ""  # why nothing is `recovered`
    is_alike: bool = True  # both sides have one architecture; if not, nothing inside them is compared
    weights_moved: list[NonNegativeFloat] = Field(default_factory=list)  # by layer, between two models
    weights_note: str = ""  # why two models that are alike have none

    @model_validator(mode="after")
    def _aligned(self) -> "ChangedReply":
        if any(len(checkpoint.logp) != len(self.tokens) for checkpoint in self.checkpoints):
            raise ValueError("its checkpoints do not fit its tokens")
        return self

    @property
    def largest(self) -> int:
        return max(range(len(self.tokens)), key=lambda at: self.tokens[at].js)

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]


class LensLayer(Schema):
    """The chosen token's probability in one layer's lens, and that layer's top guess."""

    before: float
    after: float
    top_before: str
    top_after: str


class Inside(Schema):
    """Both models at the position that predicts one token of the reply."""

    position: NonNegativeInt
    heads: Grid  # the total variation between the two attention rows
    lens: list[LensLayer]
    heads_error: NonNegativeFloat = 0.005  # a head that moved less may only have rounded otherwise
