"""What the browser holds for the Causes tab. Its results are small, so it holds their numbers too."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json, Schema
from tokenglass.runtime.causes.attribution import Attributed
from tokenglass.runtime.causes.records import Attribution, Circuit, ScoredEdge, Sweep
from tokenglass.runtime.causes.requests import HEAD_SITES, AttributeRequest, Cell, Cells, Kind, Method, Metric, Site
from tokenglass.runtime.requests import Bos, HeadPairs, Mode
from tokenglass.service.services import services
from tokenglass.ui.framework.state import AsGiven, Index, Origin, Owners, ResultId
from tokenglass.ui.tabs.causes.graph.names import edge_id
from tokenglass.ui.tabs.causes.graph.records import DrawnCircuit, EdgeIds, EdgeTest
from tokenglass.ui.tabs.causes.recordings import RecordingName, recorded
from tokenglass.ui.tabs.causes.steering_state import SteeringState

MLP = -1  # in place of a head's number


class CausesForm(Schema):
    clean: str = Field("", title="Prompt")
    corrupt: str = Field("", title="Second prompt")
    right: str = Field("", max_length=200, title="Right token")
    wrong: str = Field("", max_length=200, title="Wrong token")
    more: str = Field("", title="More pairs, one on each line: prompt | second prompt | right | wrong")
    metric: Metric = Field("logit_diff", title="Compare by")
    mode: Mode = Field("raw", title="Mode")
    thinking: bool = Field(False, title="Thinking")
    bos: Bos = None
    ablate: HeadPairs = Field(default_factory=list, title="Ablated heads")


class PatchingForm(Schema):
    site: Site | Literal["one head"] = Field("head", title="Patch", description="What is replaced")
    kind: Kind = Field("denoise", title="With", description="What is written in, and into which run")
    method: Method = Field("auto", title="Method")
    layer: Index = Field(0, title="Layer")  # with `head`, the one that is swept by position
    head: Index = Field(0, title="Head")

    def as_request(self) -> Json:
        fields = self.model_dump(include={"site", "kind", "method"})
        return fields | ({"site": "head", "head": [self.layer, self.head]} if self.site == "one head" else {})


class Part(Schema):
    layer: Index = 0
    head: int = Field(0, ge=MLP, lt=2**31)


class Spot(Schema):
    layer: Index = 0
    position: Index = 0


class CausesState(SteeringState):
    needed_by: ClassVar = {
        "found": ("graph",),
        "edge_test": ("graph",),
        "swept": ("patching",),
        "tested": ("circuit",),
        **SteeringState.needed_by,
    }
    owners = SteeringState.owners | Owners(
        drafts=("form.clean", "form.corrupt", "form.right", "form.wrong", "form.more"),
        results=(
            *("shown", "origin", "maker", "found", "recording", "edge_test"),
            *("attribution", "unavailable", "detail_id", "swept", "checked", "tested"),
        ),
        selection=("size", "node", "chosen", "part", "spot"),
        folds=("pairs", "sizes", "attribution", "patching", "circuit"),
    )

    form: CausesForm = Field(default_factory=CausesForm)
    shown: Annotated[Annotated[AttributeRequest, AsGiven] | None, Role.RECIPE] = (
        None  # the question that the results answer
    )
    origin: Origin[CausesForm] | None = None
    maker: str = ""
    found: DrawnCircuit | None = None
    recording: RecordingName | None = None  # in place of `found`, which keeps a link short
    size: Index | None = Field(None, title="Edges")  # a place on the circuit's curve
    node: Annotated[str, Field(max_length=60)] | None = None
    chosen: EdgeIds = Field(default_factory=list)
    edge_test: EdgeTest | None = None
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

    def drawn_circuit(self) -> DrawnCircuit | None:
        return recorded(self.recording).found if self.recording else self.found

    def chosen_edges(self) -> list[ScoredEdge]:
        """Those that are in the picture, the strongest first."""
        found = self.drawn_circuit()
        chosen = set(self.chosen)
        return [edge for edge in found.edges_at(self.size) if edge_id(edge) in chosen] if found else []

    def forget_circuit(self) -> None:
        self.found = self.recording = self.edge_test = None
        self.size = self.node = None
        self.chosen = []

    def forget_parts(self) -> None:
        """The results about single heads and blocks."""
        self.attribution = self.detail_id = self.swept = self.checked = self.tested = None
        self.unavailable = ""
        self.part = self.spot = None

    def abridged(self) -> Iterator[tuple[Json, str]]:
        if self.found:
            for smaller, lost in self.found.ever_smaller(self.size, self.node):
                yield {"found": smaller.packed()}, lost
            others = dict.fromkeys(("attribution", "swept", "checked", "tested"))
            yield {"found": smaller.packed()} | others, f"{lost}, or the results below the circuit"
            yield {"found": None, "edge_test": None} | others, "the results (the question fits)"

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

    def swept_place(self) -> tuple[int, int] | None:
        """The row and the column that are selected in the sweep, or else those of its strongest cell."""
        if self.swept is None:
            return None
        grid = self.swept.effect
        place = (self.spot.layer, self.spot.position) if self.spot else None
        if self.swept.site in HEAD_SITES and not self.swept.head:
            place = (self.part.layer, self.part.head) if self.part else None
        if place and place[0] < len(grid) and 0 <= place[1] < len(grid[place[0]]):
            return place
        cells = [(abs(value), row, column) for row, values in enumerate(grid) for column, value in enumerate(values)]
        return max(cells)[1:] if cells else None

    def swept_cell(self) -> Cell | None:
        """None for a sweep of one head, whose places are no cells."""
        place = self.swept_place()
        if place is None or self.swept is None or self.swept.head:
            return None
        return Cell(site=self.swept.site, layer=place[0], index=place[1])
