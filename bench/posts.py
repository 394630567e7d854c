"""The interactive file of each card of each tab's opening example: its size, its drawings, and the time to make it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.measure import Row, timed
from tests.posts import data_of
from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.runtime.base.tasks import finish
from tokenglass.ui.framework import cards, framing
from tokenglass.ui.framework.blocks import counted
from tokenglass.ui.framework.tab import Tab
from tokenglass.ui.posts import writing
from tokenglass.ui.posts.trimming import is_waiting
from tokenglass.ui.server.visits import as_visitor
from tokenglass.ui.tabs.registry import TABS

_MOST_KB = 500


def _rows(tab: Tab[Any]) -> Iterator[Row]:
    state = tab.recorded() if tab.recorded else tab.example(SMALL_MODEL) if tab.example else tab.state()
    finish(as_visitor(tab.actions["restore"].run(state, {}), visit="local", may_spend=False))
    opened = state.model_copy(update={"open": dict.fromkeys(state.owners.folds, True)})
    for name, card in cards.named(framing.view_of(tab, opened)).items():
        if is_waiting(card):
            continue
        post = writing.Post(cards=[writing.PostedCard(tab=tab.name, state=state.model_dump(), card=name)])
        seconds, file = timed(partial(finish, writing.write(post)))
        carried = data_of(file.content)["parts"][0]["card"]
        size = len(file.content) / 1000
        drawings = counted(len(carried["drawings"]["shape_of"]), "drawing")
        measured = f"{size:.0f} kB, {drawings} in {seconds:.1f} s"
        yield Row(f"{tab.title}, `{name}`", measured, "", f"{_MOST_KB} kB", size <= _MOST_KB)


def run() -> Iterator[Row]:
    for tab in TABS.values():
        yield from _rows(tab)
