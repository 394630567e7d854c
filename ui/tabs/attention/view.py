"""Draws the Attention tab."""

from collections.abc import Iterator
from typing import Any

from runtime import analysis
from runtime.catalogue import catalogue
from runtime.requests import AppendRequest
from runtime.schema import parse
from runtime.views import attention, blocks
from runtime.views import lens as lens_views
from runtime.views.attention import Focus
from runtime.views.blocks import Child, button, card, fold
from runtime.views.heads import MEANINGS, head_grid
from runtime.vision import image_token_id
from ui.tab import guarded
from ui.tabs import common
from ui.tabs.attention.state import AttentionState, focus_of

_ZOOMED_TOKENS = 32


def draw(state: AttentionState) -> Iterator[Child]:
    yield blocks.box(
        "inputs",
        common.prompt_box("form.text", "Text to look inside", "Analyze"),
        blocks.row(
            *common.template_controls(state.bar),
            common.generate_control(),
            common.token_count(state.bar, state.form),
            blocks.box("examples", *common.example_buttons("attention")),
        ),
    )
    if state.run_id:
        yield from guarded(lambda: _result(state, focus_of(state)))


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
