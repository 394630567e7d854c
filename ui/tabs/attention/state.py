"""What the browser holds for the Attention tab."""

from typing import Annotated, Literal

from pydantic import Field

from tokenglass.runtime.attention import maps
from tokenglass.runtime.base.roles import Role
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.causes.records import Error, Grid
from tokenglass.runtime.requests import AnalyzeRequest, Head
from tokenglass.service import lens, stored
from tokenglass.service.services import services
from tokenglass.ui.framework.state import AsGiven, Index, Origin, Owners, ResultId, State
from tokenglass.ui.tabs.attention.map_figures import Focus
from tokenglass.ui.tabs.inputs import TextForm
from tokenglass.ui.tabs.results import within


class AttentionForm(TextForm):
    text: str = Field("", title="Text to look inside")


class HeadEffects(Schema):
    grid: Grid
    method: Literal["exact", "gradient"]
    basis: str  # a digest of the question that it answers
    error: Error = 0


class AttentionState(State):
    owners = Owners(
        drafts=("form.text", "typed"),
        results=("shown", "run_id", "origin", "effects"),
        selection=(
            *("layer", "head", "query", "key", "window", "follow", "followed", "sought"),
            *("skip_first", "colour", "score", "difference", "plain_lens"),
        ),
        folds=("options", "heads", "layers", "lens", "pair", "grid", "display"),
    )

    form: AttentionForm = Field(default_factory=AttentionForm)
    shown: Annotated[Annotated[AnalyzeRequest, AsGiven] | None, Role.RECIPE] = (
        None  # the request that gives the run again
    )
    run_id: ResultId = None
    origin: Origin[AttentionForm] | None = None
    find: Literal["induction", "previous_token", "copy"] | None = None  # the head to open once the run is there
    layer: Index | None = Field(None, title="Layer")
    head: Head = Field("mean", title="Head")
    query: Index | None = None
    key: Index | None = None
    window: Annotated[list[Index], Field(min_length=4, max_length=4)] | None = None  # keys, then queries
    follow: bool = False  # the window moves to hold the selection, until another is dragged
    skip_first: bool = Field(True, title="Leave the first token out of the colour scale")
    colour: Literal["attention", "source"] = Field("attention", title="Colour the text by")
    score: Literal["thumbnails", "previous_token", "first_token", "induction", "entropy", "effect"] = "thumbnails"
    effects: HeadEffects | None = None
    followed: Index | None = None
    sought: str = Field("", max_length=200, title="Or type one")  # followed unless a token was clicked
    plain_lens: bool = False
    difference: bool = Field(False, title="Difference")
    typed: str = Field("", title="Text to append")

    def described_by_note(self) -> set[str]:
        return {"layer", "head", "query", "key", "followed", "sought"}

    def inputs(self) -> Origin[AttentionForm]:
        return Origin[AttentionForm](form=self.form.model_copy(), bar=self.bar.model_copy())


def focus_of(state: AttentionState) -> Focus:
    run = stored.get_run(state.run_id or "")
    layer = run.layers[len(run.layers) // 2 if state.layer is None else within(state.layer, len(run.layers))]
    head: maps.Head = "mean" if state.head == "mean" or state.head >= layer.heads else state.head
    key = None if state.key is None else within(state.key, len(run.tokens))
    query = within(state.query, len(run.tokens))
    difference = state.difference and run.baseline is not None
    return Focus(run, layer, head, query=query, key=key, skip_first=state.skip_first, difference=difference)


def spellings(focus: Focus, word: str) -> list[tuple[int, ...]]:
    """A word's ids with and without a space before it, the likelier first."""
    vocabulary = services.catalogue.model(focus.run.model).vocabulary
    texts = [word.lstrip(" "), " " + word.lstrip(" ")] if word.strip() else [word]
    spelled = dict.fromkeys(ids for text in texts if (ids := vocabulary.encode_continuation(text)))
    probabilities = lens.distribution(focus.run, focus.query)
    return sorted(spelled, key=lambda ids: -probabilities[ids[0]])


def followed_token(state: AttentionState, focus: Focus) -> int:
    """What the lens, Effect and "Why this token?" are all about: the token clicked, or typed, or else predicted."""
    if state.followed is not None and state.followed < len(focus.run.last_logits):
        return state.followed
    if typed := spellings(focus, state.sought):
        return typed[0][0]
    return lens.candidates(focus.run, focus.query, count=1)[0].token.id


def window_of(state: AttentionState, focus: Focus) -> tuple[range, range]:
    """The visible queries and keys."""
    whole = range(len(focus.run.tokens))
    left, right, top, bottom = state.window or [0, len(whole), 0, len(whole)]
    queries = whole[top:bottom] or whole
    keys = whole[left:right] or whole
    if state.window and state.follow and focus.layer in focus.run.mapped_layers:
        return _holding(queries, focus.query, len(whole)), _holding(keys, focus.target(), len(whole))
    return queries, keys


def _holding(span: range, position: int, count: int) -> range:
    if position in span:
        return span
    start = max(0, min(position - len(span) // 2, count - len(span)))
    return range(start, start + len(span))
