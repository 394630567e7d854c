"""What a reader can choose in a block, as the assignments that the browser would make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from tokenglass.ui.framework.block_types import Assign, Block, Button, Chip, Control, Figure, Graph, Heads, Pick, Strip

Point = tuple[float, float]

_MOST_STOPS = 200
OPTION = "option"
CELL = "cell"
# What a field is called for the reader, by the last word of its path. Any other is an option.
_NOUNS = {"position": "token"} | {name: name for name in ("layer", "head", "step", "rollout", "checkpoint", "size")}


@dataclass(frozen=True)
class Offer:
    noun: str  # for the reader, such as "token"
    assigns: Sequence[Assign]

    @property
    def odds(self) -> int:
        """Against a reader's making any one of these choices. Options and cells are chosen less often than the rest."""
        choices = max(len(self.assigns), 3)  # or a lone button would count as certain to be pressed
        if self.noun == OPTION:
            return 10 * min(choices, 30)
        return 10 * choices if self.noun == CELL else choices

    @property
    def fields(self) -> frozenset[str]:
        return frozenset(self.assigns[0])


def offer_of(block: Block) -> Offer | None:
    """None for a block that sets nothing, or whose choices cannot be listed."""
    assigns: list[Assign] = []
    noun = OPTION
    match block:
        case Strip(field=str(field)):
            noun = "token"
            assigns = [{**(block.assign or {}), field: position} for position in range(len(block.labels))]
        case Heads(field=field):
            noun = "head"
            places = [{"layer": layer, "head": head} for layer, head in block.heads]
            assigns = [{field: place} if field else place for place in places]
        case Graph():
            noun = "head"
            assigns = [{block.node_field: name} for name in (None, *(node.id for node in block.nodes))]
        case Control(on_change=None) if not block.disabled:
            noun = _noun(block.field)
            assigns = [{**(block.assign or {}), block.field: value} for value in _values(block)]
        case Chip() | Button(action=None, command=None, disabled=None | False) if block.assign:
            assigns = [block.assign]
        case Figure(pick=Pick(action=None) as pick):
            named = [field for field in (pick.x, pick.y, *(pick.custom or ())) if field]
            noun = _noun(named[0]) if len(named) == 1 else "point"
            assigns = [{**(pick.assign or {}), **picked} for picked in _picks(block, pick)]
    return Offer(noun, assigns) if assigns else None


def _noun(field: str) -> str:
    return _NOUNS.get(field.rpartition(".")[2], OPTION)


def _values(control: Control) -> Sequence[Any]:
    if control.options:
        return [value for value, _ in control.options]
    if control.kind == "check":
        return [False, True]
    if control.kind == "slider" and isinstance(control.min, int) and isinstance(control.max, int):
        stops = range(control.min, control.max + 1, control.step) if isinstance(control.step, int) else ()
        return stops if len(stops) <= _MOST_STOPS else ()
    return ()


def _picks(figure: Figure, pick: Pick) -> Iterator[Assign]:
    """As `choose` in assets/web/picking.js reads a point."""
    if pick.custom:
        for trace in figure.data:
            yield from (dict(zip(pick.custom, row, strict=False)) for row in trace.get("customdata", ()))
        return
    axes = {}
    if pick.x:
        axes[pick.x] = _whole(places(figure, "x"))
    if pick.y:
        axes[pick.y] = pick.rows or _whole(places(figure, "y"))
    yield from (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _whole(values: Sequence[float]) -> Sequence[int]:
    return list(dict.fromkeys(int((value + 0.5) // 1) for value in values))  # a half goes up, as in JavaScript


def places(figure: Figure, axis: str) -> list[float]:
    """Where a figure's points, or the middles of its cells, lie along "x" or "y"."""
    found: set[float] = set()
    for trace in figure.data:
        if trace["type"] == "heatmap":
            count = int(trace["z"]["shape"].split(",")[axis == "x"])
            found.update(trace.get(f"{axis}0", 0) + at * trace.get(f"d{axis}", 1) for at in range(count))
        elif trace.get("hoverinfo") != "skip":
            found.update(value for value in trace[axis] if value is not None)
    return sorted(found)
