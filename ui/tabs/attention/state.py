"""What the browser holds for the Attention tab."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from runtime import analysis, maps
from runtime.requests import Head
from runtime.views.attention import Focus
from ui.tab import Form, State
from ui.tabs import common


class AttentionState(State):
    form: Form = Field(default_factory=lambda: {"mode": "raw", "text": "", "thinking": False, "max_new_tokens": 0})
    shown: Form | None = None  # the request that gives the run again
    run_id: str | None = None
    find: Literal["induction", "previous_token", "copy"] | None = None  # the head to open once the run is there
    layer: NonNegativeInt | None = None
    head: Head = "mean"
    query: NonNegativeInt | None = None
    key: NonNegativeInt | None = None
    window: Annotated[list[NonNegativeInt], Field(min_length=4, max_length=4)] | None = None  # keys, then queries
    skip_first: bool = True
    colour: Literal["attention", "source"] = "attention"
    score: Literal["thumbnails", "previous_token", "first_token", "induction", "entropy"] = "thumbnails"
    followed: NonNegativeInt | None = None
    sought: Annotated[str, Field(max_length=200)] = ""  # text whose first token is followed, unless one was clicked
    difference: bool = False
    typed: str = ""


def focus_of(state: AttentionState) -> Focus:
    run = analysis.get_run(state.run_id or "")
    layer = run.layers[len(run.layers) // 2 if state.layer is None else common.within(state.layer, len(run.layers))]
    head: maps.Head = "mean" if state.head == "mean" or state.head >= layer.heads else state.head
    key = None if state.key is None else common.within(state.key, len(run.tokens))
    query = common.within(state.query, len(run.tokens))
    return Focus(run, layer, head, query, key, state.skip_first, state.difference and run.baseline is not None)
