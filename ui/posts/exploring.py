"""Draws a card for each selection that a reader can reach in it, the likeliest first."""

import heapq
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from itertools import count, product
from typing import Any

from pydantic import ValidationError

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import finish
from tokenglass.ui.framework import cards, framing
from tokenglass.ui.framework.block_types import Assign, Block, Figure, Fold, Pick
from tokenglass.ui.framework.events import as_text
from tokenglass.ui.framework.fields import facts_of, value_at
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Tab
from tokenglass.ui.posts.offers import CELL, Offer, Point, offer_of, places
from tokenglass.ui.posts.trimming import CELL_CLICKS, Trimming

Selection = Json  # the fields that differ from the author's, by dotted path

_LONGEST_ODDS = 30_000  # a token, a layer and a head are within these, and a token and two options are not
_MOST_CELLS = 2000
_CELL_SECONDS = 3  # for all of one figure's, during which the job cannot be stopped
_MOST_IN_ORDER = 64


@dataclass(frozen=True, order=True)
class _Waiting:
    """An offer whose choices are yet to be drawn."""

    is_combination: bool  # those come after every offer as it is first met
    odds: int  # the product of those of the offers on the way
    number: int
    selection: Selection = field(compare=False)
    offer: Offer = field(compare=False)


class Exploration:
    def __init__(self, tab: Tab[Any], state: State, card: str | None) -> None:
        self.start: Json = {}  # the author's value of each field that can be chosen
        self.own: dict[str, str] = {}  # as in `Trimming`
        self.cells: dict[str, list[tuple[Point, Assign]]] = {}  # what a figure's action sets for each cell
        self.left_out: set[str] = set()
        self._tab = tab
        self._state = state.without_drafts()
        self._card = card
        self._unfolded = {card: True} if card in state.owners.folds else {}
        self._first_met: dict[frozenset[str], tuple[Selection, Offer]] = {}  # by the fields that it sets
        self._dead: set[frozenset[str]] = set()
        self._numbers: dict[str, int] = {}  # of each selection's drawing
        self._is_exhausted = False

    def drawings(self) -> Iterator[tuple[Selection, list[Block]]]:
        """The author's own comes first."""
        queue = [_Waiting(False, 1, 0, {}, Offer("", [{}]))]
        queued = set()
        numbers = count(1)
        while queue:
            waiting = heapq.heappop(queue)
            for assign in _spread(waiting.offer.assigns):
                selection = self._after(waiting.selection, assign)
                if _key(selection) in self._numbers:
                    continue
                if waiting.is_combination and waiting.odds > _LONGEST_ODDS:
                    return
                if (drawn := self._drawn(selection)) is None:
                    continue
                view, offers = self._trimmed(selection, *drawn)
                self._numbers[_key(selection)] = len(self._numbers)
                yield selection, view
                for offer in offers:
                    others = {path: value for path, value in selection.items() if path not in offer.fields}
                    if (signature := hash((_key(others), repr(offer.assigns)))) not in queued:
                        queued.add(signature)
                        odds = waiting.odds * offer.odds
                        is_combination = self._first_met[offer.fields][0] is not selection
                        heapq.heappush(queue, _Waiting(is_combination, odds, next(numbers), selection, offer))
        self._is_exhausted = True

    def is_whole(self, kept: int) -> bool:
        """Whether the first `kept` drawings are all that there are."""
        return self._is_exhausted and kept == len(self._numbers)

    def coverage(self, kept: int) -> Iterator[tuple[str, int, int]]:
        """For each offer where it was first met: its noun, its choices among those drawings, and all its choices."""
        for selection, offer in self._first_met.values():
            keys = {_key(self._after(selection, assign)) for assign in offer.assigns}
            if self._numbers[_key(selection)] < kept:
                yield offer.noun, sum(self._numbers.get(key, kept) < kept for key in keys), len(keys)

    def _after(self, selection: Selection, assign: Assign) -> Selection:
        for path in assign.keys() - self.start.keys():
            self.start[path] = value_at(self._state, path)
        return {path: value for path, value in sorted({**selection, **assign}.items()) if value != self.start[path]}

    def _drawn(self, selection: Selection) -> tuple[State, list[Block]] | None:
        """None if the tab would not take the selection, or would no longer show the card."""
        changed = self._state.model_dump(include={path.partition(".")[0] for path in selection})
        for path, value in selection.items():
            _write(changed, path, value)
        state = self._state.model_copy()
        try:
            for name, value in changed.items():
                state.__pydantic_validator__.validate_assignment(state, name, value)
        except ValidationError:
            return None
        view = self._view(state)
        return (state, view) if self._card is None or self._card in cards.named(view) else None

    def _view(self, state: State) -> list[Block]:
        """The folds inside cards are drawn open, and the browser closes them."""
        while True:
            opened = state.model_copy(update={"open": state.open | self._unfolded})
            view = framing.view_of(self._tab, opened, self._card)
            folds = (block for block in cards.walk(cards.named(view).values()) if isinstance(block, Fold))
            closed = {fold.field.removeprefix("open.") for fold in folds if not fold.children} - self._unfolded.keys()
            if not closed:
                return view
            self._unfolded |= dict.fromkeys(closed, True)

    def _trimmed(self, selection: Selection, state: State, view: list[Block]) -> tuple[list[Block], list[Offer]]:
        while True:
            trimming = Trimming(state, lambda block: self._answered(block, state))
            trimmed = trimming.of(view)
            new = [offer for fields, offer in trimming.offers.items() if fields not in self._first_met]
            if not new:
                break
            for offer in new:
                if self._changes(view, selection, offer):
                    self._first_met[offer.fields] = (selection, offer)
                else:
                    self._dead.add(offer.fields)
        self.left_out |= trimming.left_out
        self.own |= trimming.own
        self.start |= {path: value_at(self._state, path) for path in trimming.own.keys() - self.start.keys()}
        return trimmed, list(trimming.offers.values())

    def _changes(self, view: list[Block], selection: Selection, offer: Offer) -> bool:
        """A click that only changes another card would do nothing here. A few of its choices are tried."""
        assigns = offer.assigns
        tried = (self._after(selection, assigns[at]) for at in {0, len(assigns) // 2, len(assigns) - 1})
        drawn = filter(None, (self._drawn(other) for other in tried if other != selection))
        shown = as_text({"view": view})
        return any(as_text({"view": other}) != shown for _, other in drawn)

    def _answered(self, block: Block, state: State) -> Offer | None:
        match block:
            case Figure(pick=Pick(action=str(action))):
                offer = self._offer_of_cells(block, action, state)
            case _:
                offer = offer_of(block)
        if offer and offer.fields not in self._dead and _only_looks(type(state), offer.fields):
            return offer
        return None

    def _offer_of_cells(self, figure: Figure, action: str, state: State) -> Offer | None:
        """The action is run once for each cell, where the figure is first met."""
        xs = places(figure, "x")
        ys = places(figure, "y")
        if len(xs) * len(ys) > _MOST_CELLS:
            self.left_out.add(CELL_CLICKS)
            return None
        points = list(product(xs, ys))
        if action not in self.cells:
            self.cells[action] = self._pressed(action, state, points)
        cells = self.cells[action]
        if not cells or [point for point, _ in cells] != points:
            return None
        return Offer(CELL, [assign for _, assign in cells])

    def _pressed(self, action: str, state: State, points: Sequence[Point]) -> list[tuple[Point, Assign]]:
        if self._tab.actions[action].is_job:
            return []
        names = {path.partition(".")[0] for path in state.owners.selection}
        before = state.model_dump(include=names)
        results = []
        deadline = time.monotonic() + _CELL_SECONDS
        for x, y in points:
            if time.monotonic() > deadline:
                self.left_out.add(CELL_CLICKS)
                return []
            trial = state.model_copy(update={name: deepcopy(getattr(state, name)) for name in names})
            with suppress(Refusal):  # the cell then keeps the selection, as it does in the app
                finish(self._tab.actions[action].run(trial, {"x": x, "y": y}))
            results.append(trial.model_dump(include=names))
        changed = [name for name in before if any(result[name] != before[name] for result in results)]
        assigns = ({name: result[name] for name in changed} for result in results)
        return list(zip(points, assigns, strict=True)) if changed else []


def _key(selection: Selection) -> str:
    return json.dumps(selection)


def _write(holder: Json, path: str, value: Any) -> None:
    name, _, rest = path.partition(".")
    if rest:
        holder[name] = dict(holder.get(name) or {})
        _write(holder[name], rest, value)
    else:
        holder[name] = value


@cache
def _only_looks(kind: type[State], fields: frozenset[str]) -> bool:
    """Whether they all say where the visitor looks. One with a role names a result that the author did not choose."""
    holders = tuple(f"{path}." for path in (*kind.owners.selection, "open"))
    return all(
        f"{path}.".startswith(holders) and not any(isinstance(note, Role) for note in facts_of(kind, path).notes)
        for path in fields
    )


def _spread(assigns: Sequence[Assign]) -> Sequence[Assign]:
    """Of many, the ends and the middle come first, so that a file with room for only some has them evenly."""
    if len(assigns) <= _MOST_IN_ORDER:
        return assigns
    order = sorted(range(1, len(assigns) - 1), key=lambda at: -(at & -at))
    return [assigns[at] for at in (0, -1, *order)]
