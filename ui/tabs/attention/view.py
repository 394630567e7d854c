"""Draws the Attention tab."""

from collections.abc import Iterator
from typing import Any

from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.models.vision import image_token_id
from tokenglass.runtime.requests import AppendRequest
from tokenglass.service import inspecting
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Button, Slot
from tokenglass.ui.framework.blocks import Child, caption, fold, quoted
from tokenglass.ui.framework.cards import result_card, result_fold
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.tabs import inputs, results
from tokenglass.ui.tabs.attention import actions, effects, lens_figures, map_figures
from tokenglass.ui.tabs.attention.head_figures import MEANINGS, head_grid
from tokenglass.ui.tabs.attention.map_figures import Focus
from tokenglass.ui.tabs.attention.state import AttentionState, focus_of, followed_token, spellings, window_of
from tokenglass.ui.tabs.results import guarded

_ZOOMED_TOKENS = 32
_WHY = Button("Why this token?", "why_this_token", style="quiet", hint="Finds the heads that write the followed token")
_HALVED = "A run this long is kept in float16, so a weight may be off by about 0.003."


def draw(state: AttentionState) -> Iterator[Child]:
    yield blocks.box(
        "inputs",
        inputs.prompt_box(state, "form.text", "Analyze"),
        blocks.row(
            *inputs.template_controls(state),
            inputs.first_token_control(state, state.form.mode),
            controls.number(state, "form.max_new_tokens"),
            Slot("size"),
            inputs.example_buttons("attention"),
        ),
    )
    if state.run_id:
        yield from guarded(lambda: _result(state, focus_of(state)))
    elif state.shown:
        yield results.pending()


def hints(state: AttentionState) -> Hints:
    has_run = services.store.find(state.run_id or "", Run)
    return {
        "size": [inputs.token_count(state.bar, state.form)],
        "outdated": results.outdated(results.changed_since(state, state.origin, state.shown), "Analyze"),
        "typed": guarded(lambda: _typed_tokens(state)) if state.typed and has_run else [],
    }


def _result(state: AttentionState, focus: Focus) -> Iterator[Child]:
    run = focus.run
    queries, keys = window_of(state, focus)
    maker = inputs.with_zeroed(results.made_by(state, run.model, state.shown), run.ablated)
    yield results.provenance(maker, state.current_note(), _HALVED if run.halved else "")
    yield result_card("text", "Where this token looks", *_text(state, focus))
    if run.encoded.pictures:
        image_token = image_token_id(services.catalogue.model(run.model))
        yield result_card(
            "image", "Attention over the image", *guarded(lambda: map_figures.picture_overlays(focus, image_token))
        )
    yield blocks.box(
        "columns wide-left",
        result_card(
            "map",
            "The whole map",
            _map_controls(state, focus),
            *guarded(lambda: map_figures.attention_map(focus, queries, keys)),
        ),
        result_card(
            "next",
            "Next token",
            *guarded(lambda: lens_figures.next_tokens(focus, followed_token(state, focus))),
            _appending(state),
            Slot("typed"),
            blocks.row(_WHY),
        ),
    )
    yield result_card("heads", "All heads", *guarded(lambda: _all_heads(state, focus)), style="card more")
    yield blocks.box(
        "columns more",
        result_card("layers", "Through the layers", *guarded(lambda: map_figures.through_layers(focus))),
        result_card("lens", "Logit lens", *guarded(lambda: _lens(state, focus))),
    )
    yield result_fold(
        "pair", "From q and k to one weight", state.open, lambda: guarded(lambda: map_figures.pair_detail(focus))
    )
    yield result_fold(
        "grid",
        "The lens by layer and position",
        state.open,
        lambda: guarded(lambda: lens_figures.lens_grid(focus, queries)),
    )
    yield fold("display", _display_title(state), state.open, lambda: _display(state))


def _text(state: AttentionState, focus: Focus) -> Iterator[Child]:
    yield map_figures.text_strip(focus, shaded=state.colour == "attention")
    if focus.layer in focus.run.mapped_layers:
        yield caption(map_figures.reading(focus))


def subject(state: AttentionState) -> Subject | None:
    if state.shown is None or state.origin is None:
        return None
    maker = results.made_by(state, state.shown.model or "", state.shown)
    return Subject(state.origin.form.text, inputs.with_zeroed(maker, state.shown.ablate))


def drivers(state: AttentionState, card: str) -> Iterator[Child]:
    focus = focus_of(state)
    if card in ("text", "layers", "pair", "image"):
        yield blocks.row(*_place_controls(state, focus))
    if card != "text":
        yield from _text(state, focus)


def _lens(state: AttentionState, focus: Focus) -> Iterator[Child]:
    followed = followed_token(state, focus)
    yield from lens_figures.lens_table(focus, followed)
    vocabulary = services.catalogue.model(focus.run.model).vocabulary
    offers: list[Child] = []
    for ids in spellings(focus, state.sought):
        tokens = [vocabulary.candidate(token_id, 0).token for token_id in ids]
        if ids[0] != followed:
            offers.append(Button(f"Follow {quoted(tokens[0])}", assign={"followed": ids[0]}, style="quiet"))
        elif len(ids) > 1:
            offers.append(caption(f"That is {len(ids)} tokens, and the first, {quoted(tokens[0])}, is followed."))
    yield blocks.row(controls.text(state, "sought", assign={"followed": None}), *offers)


def _place_controls(state: AttentionState, focus: Focus) -> list[Child]:
    run = focus.run
    layer = focus.layer
    mixed = len({other.kind for other in run.layers}) > 1
    layers = {other.index: f"{other.index} ({other.kind})" if mixed else str(other.index) for other in run.layers}
    head_names: dict[Any, str] = {"mean": "mean"} | {head: str(head) for head in range(layer.heads)}
    return [
        controls.select(state, "layer", layers, fallback=layer.index),
        controls.select(state, "head", head_names, fallback=focus.head),
    ]


def _map_controls(state: AttentionState, focus: Focus) -> Child:
    """A control that does not apply is disabled, not removed, so that no other takes its place under the pointer."""
    run = focus.run
    layer = focus.layer
    start = max(0, min(focus.query - _ZOOMED_TOKENS * 3 // 4, len(run.tokens) - _ZOOMED_TOKENS))
    around = {"window": [start, start + _ZOOMED_TOKENS] * 2, "follow": True}
    can_ablate = focus.head != "mean" and (layer.index, focus.head) not in run.ablated
    baseline = "unablated" if run.ablated else "base"
    return blocks.row(
        *_place_controls(state, focus),
        Button("Zoom to token", assign=around, style="quiet") if len(run.tokens) > _ZOOMED_TOKENS else None,
        Button("Whole text", assign={"window": None}, style="quiet", disabled=not state.window),
        Button(
            "Ablate this head",
            "ablate",
            {"layer": layer.index, "head": focus.head},
            style="quiet",
            hint="Zero its output" if focus.head != "mean" else "Choose one head first",
            disabled=not can_ablate,
        ),
        controls.check(state, "difference", label=f"Difference from {baseline}") if run.baseline else None,
        *(
            Button(f"Ablated {index}.{head} ✕", "ablate", {"layer": index, "head": head, "on": False}, style="chip")
            for index, head in run.ablated
        ),
    )


def _appending(state: AttentionState) -> Child:
    return blocks.box(
        "compose",
        controls.text(state, "typed", bare=True, placeholder="Your own text", submit="append_typed"),
        Button("Append text", "append_typed"),
        Button("Append predicted", "append"),
    )


def _typed_tokens(state: AttentionState) -> Iterator[Child]:
    text = actions.spaced(state)
    request = parse(AppendRequest, {"run_id": state.run_id, "text": text, "at": focus_of(state).query + 1})
    tokens, total, most = inspecting.appended_tokens(request)
    yield blocks.strip(tokens, "Tokens to append", marks=["manual"] * len(tokens))
    verdict = "fits" if total <= most else "too long"
    yield caption(f"{len(tokens)} more after the selected token, {total:,} of {most:,}: {verdict}.")
    if text != state.typed:
        yield blocks.row(Button("Append it without the space", "append_typed", {"joined": True}, style="quiet"))


def _all_heads(state: AttentionState, focus: Focus) -> Iterator[Child]:
    yield blocks.row(
        *(
            Button(
                name.replace("_", " ").capitalize(), assign={"score": name}, style="chip", pressed=name == state.score
            )
            for name in (*MEANINGS, "effect")
        )
    )
    if state.score == "effect":
        yield from effects.effect_grid(state, focus)
    else:
        yield from head_grid(focus, state.score, focus.run.ablated)


def _display_title(state: AttentionState) -> str:
    changed = [] if state.skip_first else ["the first token is in the colour scale"]
    if state.colour == "source":
        changed.append("the text is coloured by where it came from")
    return f"Display: {blocks.listed(changed)}" if changed else "Display"


def _display(state: AttentionState) -> Iterator[Child]:
    yield blocks.row(
        controls.check(state, "skip_first"),
        controls.select(state, "colour", {"attention": "Attention", "source": "Where it came from"}),
    )
    yield caption(
        "A solid underline marks a predicted token, and a dotted one a token that you added. A dashed frame holds "
        "part of a character. In a quoted token, · is a space and ↵ a line break."
    )
