"""What the browser holds for the Causes tab. Its results are small, so it holds their numbers too."""

from typing import Annotated, ClassVar

from pydantic import Field

from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.attribution import Attributed
from tokenglass.runtime.causes.records import Attribution, Circuit, Sweep
from tokenglass.runtime.causes.requests import AttributeRequest, Cell, Cells, Kind, Method, Patching
from tokenglass.runtime.requests import Bos, HeadPairs, Mode
from tokenglass.service.services import services
from tokenglass.ui.framework.state import AsGiven, Index, Origin, Owners, ResultId
from tokenglass.ui.tabs.causes.steering_state import SteeringState

MLP = -1  # in place of a head's number


class CausesForm(Schema):
    clean: str = Field("", title="Prompt")
    corrupt: str = Field("", title="Second prompt")
    right: str = Field("", max_length=200, title="Right token")
    wrong: str = Field("", max_length=200, title="Wrong token")
    more: str = Field("", title="More pairs, one on each line: prompt | second prompt | right | wrong")
    mode: Mode = Field("raw", title="Mode")
    thinking: bool = Field(False, title="Thinking")
    bos: Bos = None
    ablate: HeadPairs = Field(default_factory=list, title="Ablated heads")


class PatchingForm(Patching):
    method: Method = Field("auto", title="Method")


class Part(Schema):
    layer: Index = 0
    head: int = Field(0, ge=MLP, lt=2**31)


class Spot(Schema):
    layer: Index = 0
    position: Index = 0


class CausesState(SteeringState):
    needed_by: ClassVar = {"swept": ("patching",), "tested": ("circuit",), **SteeringState.needed_by}
    owners = SteeringState.owners | Owners(
        drafts=("form.clean", "form.corrupt", "form.right", "form.wrong", "form.more"),
        results=("shown", "origin", "maker", "attribution", "unavailable", "detail_id", "swept", "checked", "tested"),
        selection=("part", "spot"),
        folds=("pairs",),
    )

    form: CausesForm = Field(default_factory=CausesForm)
    shown: Annotated[Annotated[AttributeRequest, AsGiven] | None, Role.RECIPE] = (
        None  # the question that the results answer
    )
    origin: Origin[CausesForm] | None = None
    maker: str = ""
    attribution: Attribution | None = None
    unavailable: str = ""  # why this model has no attribution
    detail_id: ResultId = None
    part: Part | None = None
    patching: PatchingForm = Field(default_factory=PatchingForm)
    swept: Sweep | None = None
    spot: Spot | None = None
    checked: Circuit | None = None  # one cell of an estimated sweep
    circuit: Cells = Field(default_factory=list)
    circuit_kind: Kind = Field("zero", title="Replace them with")
    tested: Circuit | None = None

    @property
    def holds_its_numbers(self) -> bool:
        return True

    @property
    def pair_count(self) -> int:
        """How many pairs the results are a mean of."""
        return len(self.shown.pairs) if self.shown else 1

    def described_by_note(self) -> set[str]:
        return {"maker"}

    def inputs(self) -> Origin[CausesForm]:
        return Origin[CausesForm](form=self.form.model_copy(), bar=self.bar.model_copy())

    def detail(self) -> Attributed | None:
        return services.store.find(self.detail_id or "", Attributed)

    def chosen_part(self) -> Part | None:
        """The selected head or MLP, or else the head that writes most toward the right token."""
        found = self.attribution
        part = self.part
        if found is None:
            return part
        if part and part.layer < len(found.heads) and part.head < len(found.heads[part.layer]):
            return part
        heads = [(value, layer, head) for layer, row in enumerate(found.heads) for head, value in enumerate(row)]
        _, layer, head = max(heads or [(value, layer, MLP) for layer, value in enumerate(found.mlp)])
        return Part(layer=layer, head=head)

    def swept_cell(self) -> Cell | None:
        """The selected cell of the sweep, or else its strongest."""
        if self.swept is None:
            return None
        site = self.swept.site
        grid = self.swept.effect
        place = (self.part and (self.part.layer, self.part.head)) if site == "head" else None
        if site != "head" and self.spot:
            place = self.spot.layer, self.spot.position
        if not (place and place[0] < len(grid) and 0 <= place[1] < len(grid[place[0]])):
            cells = [(abs(value), layer, at) for layer, row in enumerate(grid) for at, value in enumerate(row)]
            place = max(cells)[1:] if cells else None
        return Cell(site=site, layer=place[0], index=place[1]) if place else None
