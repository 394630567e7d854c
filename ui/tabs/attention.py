"""The Attention tab."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from runtime import analysis, heads, lens, maps
from runtime.catalogue import catalogue
from runtime.config import limits
from runtime.memo import Kept
from runtime.requests import AnalyzeRequest, AppendRequest, ContinueRequest, Head, HeadPairs
from runtime.run import Run
from runtime.schema import parse
from runtime.tasks import Task
from runtime.views import attention, blocks
from runtime.views import lens as lens_views
from runtime.views.attention import Focus
from runtime.views.blocks import Child, button, card, fold
from runtime.views.heads import MEANINGS, head_grid
from runtime.vision import image_token_id
from ui.assets import examples
from ui.tab import Form, State, Tab, filled, guarded
from ui.tabs import common

_ZOOMED_TOKENS = 32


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


def draw(state: AttentionState) -> Iterator[Child]:
    yield blocks.box(
        "inputs",
        common.prompt_box("form.text", "Text to look inside", "Analyze"),
        blocks.row(
            *common.template_controls(state.bar),
            blocks.number(
                "form.max_new_tokens", "Generate", min=0, max=limits().inspect_new_tokens, hint="Tokens to add greedily"
            ),
            common.token_count(state.bar, state.form),
            blocks.box("examples", *common.example_buttons("attention")),
        ),
    )
    if state.run_id:
        yield from guarded(lambda: _result(state, _focus(state)))


def _focus(state: AttentionState) -> Focus:
    run = analysis.get_run(state.run_id or "")
    layer = run.layers[len(run.layers) // 2 if state.layer is None else common.within(state.layer, len(run.layers))]
    head: maps.Head = "mean" if state.head == "mean" or state.head >= layer.heads else state.head
    key = None if state.key is None else common.within(state.key, len(run.tokens))
    query = common.within(state.query, len(run.tokens))
    return Focus(run, layer, head, query, key, state.skip_first, state.difference and run.baseline is not None)


def _window(state: AttentionState, count: int) -> tuple[range, range]:
    """The visible queries and keys."""
    left, right, top, bottom = state.window or [0, count, 0, count]
    return range(count)[top:bottom] or range(count), range(count)[left:right] or range(count)


def _result(state: AttentionState, focus: Focus) -> Iterator[Child]:
    run = focus.run
    queries, keys = _window(state, len(run.tokens))
    halved = "A run this long is kept in float16, so a weight may be off by about 0.003." * run.halved
    yield common.provenance(run.model, state.shown or {}, state.note, halved)
    yield attention.text_strip(focus, shaded=state.colour == "attention")
    if run.encoded.pictures:
        image_token = image_token_id(catalogue().model(run.model))
        yield card("Attention over the image", *guarded(lambda: attention.picture_overlays(focus, image_token)))
    yield blocks.box(
        "columns wide-left",
        blocks.box(
            "card", _map_controls(state, focus), *guarded(lambda: attention.attention_map(focus, queries, keys))
        ),
        card("Next token", *guarded(lambda: lens_views.next_tokens(focus)), *_appending(state, focus)),
    )
    yield blocks.box(
        "columns more",
        card("Through the layers", *guarded(lambda: attention.through_layers(focus))),
        card("Logit lens", *guarded(lambda: _lens(state, focus))),
    )
    yield fold("heads", "All heads at a glance", state.open, lambda: guarded(lambda: _all_heads(state, focus)))
    yield fold("pair", "From q and k to one weight", state.open, lambda: guarded(lambda: attention.pair_detail(focus)))
    yield fold(
        "grid",
        "The lens by layer and position",
        state.open,
        lambda: guarded(lambda: lens_views.lens_grid(focus, queries)),
    )
    yield fold("display", "Display", state.open, _display)


def _lens(state: AttentionState, focus: Focus) -> Iterator[Child]:
    typed = catalogue().model(focus.run.model).vocabulary.encode_continuation(state.sought) if state.sought else [None]
    yield from lens_views.lens_table(focus, next(iter(typed), None) if state.followed is None else state.followed)
    hint = "Its first token is followed. Most words begin with a space."
    yield blocks.control("text", "sought", "Or type one", assign={"followed": None}, hint=hint, maxlength=200)


def _map_controls(state: AttentionState, focus: Focus) -> Child:
    run, layer = focus.run, focus.layer
    mixed = len({own.kind for own in run.layers}) > 1
    layers = {own.index: f"{own.index} ({own.kind})" if mixed else str(own.index) for own in run.layers}
    head_names: dict[Any, str] = {"mean": "mean"} | {head: str(head) for head in range(layer.heads)}
    start = max(0, min(focus.query - _ZOOMED_TOKENS * 3 // 4, len(run.tokens) - _ZOOMED_TOKENS))
    around = [start, start + _ZOOMED_TOKENS] * 2
    ablated = [list(pair) for pair in run.ablated]
    own = [layer.index, focus.head]
    can_ablate = focus.head != "mean" and own not in ablated
    return blocks.row(
        blocks.select("layer", "Layer", layers, fallback=layer.index),
        blocks.select("head", "Head", head_names, fallback=focus.head),
        button("Zoom to token", assign={"window": around}, style="quiet") if len(run.tokens) > _ZOOMED_TOKENS else None,
        button("Whole text", assign={"window": None}, style="quiet") if state.window else None,
        button("Ablate this head", "ablate", args={"heads": [*ablated, own]}, style="quiet", hint="Zero its output")
        if can_ablate
        else None,
        *(
            button(
                f"Ablated {pair[0]}.{pair[1]} ✕",
                "ablate",
                args={"heads": [other for other in ablated if other != pair]},
                style="chip",
            )
            for pair in ablated
        ),
        blocks.check("difference", "Difference from " + ("unablated" if ablated else "base")) if run.baseline else None,
    )


def _appending(state: AttentionState, focus: Focus) -> Iterator[Child]:
    yield blocks.box(
        "compose",
        blocks.control("text", "typed", "Text to append", bare=True, placeholder="Your own text", submit="append"),
        button("Append text" if state.typed else "Append predicted", "append"),
    )
    if state.typed:
        yield from guarded(lambda: _typed_tokens(state, focus))


def _typed_tokens(state: AttentionState, focus: Focus) -> Iterator[Child]:
    request = parse(AppendRequest, {"run_id": state.run_id, "text": state.typed, "at": focus.query + 1})
    tokens, total, most = analysis.appended_tokens(request)
    yield blocks.strip(tokens, "Tokens to append", marks=["manual"] * len(tokens))
    yield blocks.caption(
        f"{len(tokens)} more after the selected token, {total:,} of {most:,}: "
        f"{'fits' if total <= most else 'too long'}."
    )


def _all_heads(state: AttentionState, focus: Focus) -> Iterator[Child]:
    names = {name: name.replace("_", " ").capitalize() for name in MEANINGS}
    yield blocks.row(
        *(
            button(label, assign={"score": name}, style="chip", pressed=name == state.score)
            for name, label in names.items()
        )
    )
    yield from head_grid(focus, state.score, focus.run.ablated)


def _display() -> Iterator[Child]:
    yield blocks.row(
        blocks.check("skip_first", "Leave the first token out of the colour scale"),
        blocks.select("colour", "Colour the text by", {"attention": "Attention", "source": "Where it came from"}),
    )
    yield blocks.caption(
        "A solid underline marks a predicted token, and a dotted one a token that you added. A dashed frame holds "
        "part of a character. · is a space and ↵ a line break."
    )


def _show(state: AttentionState, kept: Kept[Run], recipe: Form) -> None:
    run = kept.record
    state.run_id = kept.id
    state.shown = {name: recipe[name] for name in ("adapters", "compare") if name in recipe} | {
        "model": run.model,
        "token_ids": list(run.encoded.ids),
        "sources": [token.source for token in run.tokens],
        "ablate": [list(pair) for pair in run.ablated],
        **({"messages": recipe["messages"]} if run.encoded.pictures else {}),
    }
    if state.find and run.mapped_layers:
        state.layer, state.head = _find_head(run, state.find)
    state.find = None


def _find_head(run: Run, kind: str) -> tuple[int, int]:
    survey = heads.survey(run)
    if kind != "copy":
        return survey.heads[int(survey.scores[kind].argmax())]
    last = len(run.tokens) - 1
    predicted = np.array(run.encoded.ids) == lens.distribution(run, last).argmax()
    return max(survey.heads, key=lambda own: maps.row(run.layers[own[0]], own[1], last)[predicted].sum())


def _analyze(state: AttentionState, recipe: Form) -> Task[None]:
    _show(state, (yield from analysis.analyze(parse(AnalyzeRequest, recipe))), recipe)


def restore(state: AttentionState, _: Form) -> Task[None]:
    if state.shown:
        yield from _analyze(state, state.shown)


def run(state: AttentionState, _: Form) -> Task[None]:
    yield from _analyze(state, filled(state.form) | state.bar.policy() | {"compare": True})
    state.query = state.key = state.window = state.followed = None
    state.note = ""


def append(state: AttentionState, args: Form) -> Task[None]:
    addition = args or ({"text": state.typed} if state.typed else {})
    request = parse(ContinueRequest, addition | {"run_id": state.run_id, "at": _focus(state).query + 1})
    _show(state, (yield from analysis.continue_run(request)), state.shown or {})
    state.query = state.key = state.window = state.followed = None
    state.typed, state.note = state.typed if args else "", ""


def ablate(state: AttentionState, args: Form) -> Task[None]:
    pairs: HeadPairs = args.get("heads", [])
    yield from _analyze(state, (state.shown or {}) | {"ablate": pairs})


def _load_example(state: AttentionState, example: Mapping[str, Any]) -> None:
    state.form = state.form | {"mode": "raw", "text": example["text"], "max_new_tokens": 0}
    state.find = example.get("find")


def example(state: AttentionState, args: Form) -> Task[None]:
    chosen = common.chosen_example("attention", args)
    _load_example(state, chosen)
    yield from run(state, {})
    state.note = chosen["note"]


def first_view(model: str) -> AttentionState:
    chosen = examples("attention")[0]
    state = AttentionState(note=f"Example. {chosen['note']}")
    _load_example(state, chosen)
    state.shown = state.form | {"model": model}
    return state


def from_link(state: AttentionState, parameters: Mapping[str, Any]) -> None:
    if parameters.keys() & {"text", "mode", "model"}:
        state.form = common.linked_prompt(state.form, parameters)
        state.shown, state.note, state.find = state.form | state.bar.policy(), "", None
    for name in parameters.keys() & {"layer", "head", "query"}:
        setattr(state, name, parameters[name])
        if name != "query":
            state.find, state.note = None, ""


TAB = Tab(
    "attention",
    "Attention",
    AttentionState,
    draw,
    {action.__name__: action for action in (run, restore, append, ablate, example)},
    first_view,
    from_link,
)
