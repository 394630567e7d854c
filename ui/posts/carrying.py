"""One card as a file carries it: as many of its drawings as fit, and a note on what they leave out."""

import time
from typing import Any

from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks
from tokenglass.ui.framework.state import State
from tokenglass.ui.framework.tab import Tab
from tokenglass.ui.posts.columns import Columns, packed, shortened
from tokenglass.ui.posts.exploring import Exploration
from tokenglass.ui.posts.offers import OPTION

_FIRST_WEIGHING = 4


def carried(tab: Tab[Any], state: State, card: str | None) -> Task[Json]:
    most = 1000 * services.limits.post_card_kb
    seconds = services.limits.post_card_seconds
    began = time.monotonic()
    exploration = Exploration(tab, state, card)
    selections = Columns()
    drawings = Columns()

    def data(count: int) -> Json:
        return {
            "start": shortened(exploration.start),
            "own": sorted(exploration.own),
            "cells": exploration.cells,
            "selections": selections.first(count),
            "drawings": drawings.first(count),
        }

    size = 0
    weighing = _FIRST_WEIGHING
    for selection, view in exploration.drawings():
        selections.add(selection)
        drawings.add(blocks.box("stack", *view))
        if len(drawings) == weighing:
            size = len(packed(data(weighing)))
            weighing = 1 + int(weighing * min(2, 1.03 * most / size))
        spent = max(size / most, (time.monotonic() - began) / seconds)
        if spent >= 1:
            break
        yield Progress(f"{blocks.counted(len(drawings), 'view')} drawn", spent)
    kept = len(drawings)
    while kept > 1 and (size := len(packed(data(kept)))) > most:
        kept = max(1, int(0.98 * kept * most / size))
    return data(kept) | {"note": _note(exploration, kept)}


def _note(exploration: Exploration, kept: int) -> str:
    """What can be chosen, and what was left out."""
    least: dict[str, tuple[int, int]] = {}  # a thing may be offered in several ways
    for noun, held, offered in exploration.coverage(kept):
        least[noun] = max(least.get(noun, (0, 0)), (held, offered), key=lambda pair: (pair[1] - pair[0], pair[1]))
    whole = [noun for noun, (held, offered) in least.items() if held == offered and noun != OPTION]
    whole += sorted(set(exploration.own.values()) - {OPTION})
    lacking = [
        f"{offered - held:,} of {blocks.counted(offered, noun)}"
        for noun, (held, offered) in least.items()
        if held < offered
    ]
    lacks_combinations = not exploration.is_whole(kept) and (whole or not lacking)
    lacking += sorted(exploration.left_out)
    if lacks_combinations:
        lacking.append("some combinations of choices")
    sentences = [f"You can choose any {blocks.listed(whole, 'or')} here."] if whole else []
    if lacking:
        sentences.append(f"To stay small, this file leaves out {blocks.listed(lacking)}.")
    return " ".join(sentences)
