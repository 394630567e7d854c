"""Draws the Attention tab."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.models.vision import image_token_id
from tokenglass.runtime.requests import AppendRequest
from tokenglass.service import inspecting
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, controls
from tokenglass.ui.framework.block_types import Block, Button, Slot
from tokenglass.ui.framework.blocks import Child, caption, fold, quoted
from tokenglass.ui.framework.cards import result_card, result_fold
from tokenglass.ui.framework.tab import Hints, Subject
from tokenglass.ui.server.assets import examples
from tokenglass.ui.tabs import inputs, lens_choice, results
from tokenglass.ui.tabs.attention import actions, effects, lens_figures, map_figures
from tokenglass.ui.tabs.attention.head_figures import MEANINGS, head_grid
from tokenglass.ui.tabs.attention.map_figures import Focus
from tokenglass.ui.tabs.attention.state import AttentionState, focus_of, followed_token, spellings, window_of
from tokenglass.ui.tabs.results import guarded

_ZOOMED_TOKENS = 32
_LARGE_TOKENS = 24  # a text of no more is set in large type
_WHY = Button("Why this token?", "why_this_token", style="quiet", hint="Opens Causes, to find the heads behind it")
_HALVED = "A run this long is kept in float16, so a weight may be off by about 0.003."


def draw(state: AttentionState) -> Iterator[Child]:
    is_open = bool(state.open.get("options"))
    changed = results.off_default(state, "form", ignored={"text"})
    label = f"Options: {', '.join(changed)}" if changed and not is_open else "Options"
    reveals = {example["title"]: example["reveals"] for example in examples("attention") if "reveals" in example}
    yield blocks.box(
        "inputs",
        inputs.prompt_box(state, "form.text", "Analyze"),
        blocks.row(
            Button(label, assign={"open.options": not is_open}, style="quiet", pressed=is_open),
            Slot("size"),
            inputs.example_buttons("attention", reveals),
        ),
        _options(state) if is_open else None,
    )
    if state.run_id:
        yield from guarded(lambda: _result(state, focus_of(state)))
    elif state.shown:
        yield results.pending()


def _options(state: AttentionState) -> Child:
    return blocks.row(
        *inputs.template_controls(state),
        inputs.first_token_control(state, state.form.mode),
        controls.number(state, "form.max_new_tokens"),
    )


def hints(state: AttentionState) -> Hints:
    has_run = services.store.find(state.run_id or "", Run)
    return {
        "size": [inputs.token_count(state.bar, state.form)],
        "outdated": results.outdated(results.changed_since(state, state.origin, state.shown), "Analyze"),
        "typed": guarded(lambda: _typed_tokens(state)) if state.typed and has_run else [],
    }


def _result(state: AttentionState, focus: Focus) -> Iterator[Child]:
    run = focus.run
    maker = inputs.with_zeroed(results.made_by(state, run.model, state.shown), run.ablated)
    yield results.provenance(maker, state.current_note(), _HALVED if run.halved else "")
    yield _card(state, focus, "text", "card opener")
    if run.encoded.pictures:
        yield _card(state, focus, "image")
    yield blocks.box("columns wide-left", _card(state, focus, "map"), _card(state, focus, "next"))
    for name in _FOLDED:
        yield result_fold(name, _CARDS[name].title, state.open, partial(_content, state, focus, name))
    yield fold("display", _display_title(state), state.open, lambda: _display(state))


def card(state: AttentionState, name: str) -> Child:
    run = services.store.find(state.run_id or "", Run)
    if run is None or name not in _CARDS or (name == "image" and not run.encoded.pictures):
        return None
    return _card(state, focus_of(state), name)


def _card(state: AttentionState, focus: Focus, name: str, style: str = "card") -> Child:
    return result_card(name, _CARDS[name].title, *_content(state, focus, name), style=style)


def _content(state: AttentionState, focus: Focus, name: str) -> list[Child]:
    return guarded(lambda: _CARDS[name].content(state, focus))


def _text(state: AttentionState, focus: Focus) -> Iterator[Child]:
    has_map = focus.layer in focus.run.mapped_layers
    is_shaded = state.colour == "attention"
    yield blocks.takeaway(map_figures.reading(focus)) if has_map else None
    size = "headline-text" if len(focus.run.tokens) <= _LARGE_TOKENS else "stack"
    yield blocks.box(size, map_figures.text_strip(focus, shaded=is_shaded))
    yield _head_controls(state, focus)
    if has_map and is_shaded:
        yield caption(
            f"The model works in {blocks.counted(len(focus.run.layers), 'stage')}, called layers, and each has its own "
            f"attention heads. Choose one, or click a token. {map_figures.strip_key(focus)} A · stands for a space."
        )


def _image(_: AttentionState, focus: Focus) -> list[Block]:
    return map_figures.picture_overlays(focus, image_token_id(services.catalogue.model(focus.run.model)))


def _map(state: AttentionState, focus: Focus) -> Iterator[Child]:
    yield _zoom_controls(state, focus)
    yield from map_figures.attention_map(focus, *window_of(state, focus))


def _next(state: AttentionState, focus: Focus) -> Iterator[Child]:
    yield from guarded(lambda: lens_figures.next_tokens(focus, followed_token(state, focus)))
    yield _appending(state)
    yield Slot("typed")
    yield blocks.row(_WHY)


def _grid(state: AttentionState, focus: Focus) -> list[Block]:
    return lens_figures.lens_grid(focus, window_of(state, focus)[0], _lens_id(state, focus))


def subject(state: AttentionState) -> Subject | None:
    if state.shown is None or state.origin is None:
        return None
    maker = results.made_by(state, state.shown.model or "", state.shown)
    return Subject(state.origin.form.text, inputs.with_zeroed(maker, state.shown.ablate))


def drivers(state: AttentionState, name: str) -> Iterator[Child]:
    if name == "text":
        return
    focus = focus_of(state)
    yield map_figures.text_strip(focus, shaded=state.colour == "attention")
    yield caption(map_figures.reading(focus)) if focus.layer in focus.run.mapped_layers else None
    yield _head_controls(state, focus) if name not in ("heads", "lens", "grid") else None


def _lens_id(state: AttentionState, focus: Focus) -> str | None:
    return lens_choice.id_for(focus.run.model, is_plain=state.plain_lens)


def _lens(state: AttentionState, focus: Focus) -> Iterator[Child]:
    followed = followed_token(state, focus)
    yield from lens_figures.lens_table(focus, followed, _lens_id(state, focus))
    vocabulary = services.catalogue.model(focus.run.model).vocabulary
    offers: list[Child] = []
    for ids in spellings(focus, state.sought):
        tokens = [vocabulary.candidate(token_id, 0).token for token_id in ids]
        if ids[0] != followed:
            offers.append(Button(f"Follow {quoted(tokens[0])}", assign={"followed": ids[0]}, style="quiet"))
        elif len(ids) > 1:
            offers.append(caption(f"That is {len(ids)} tokens, and the first, {quoted(tokens[0])}, is followed."))
    yield blocks.row(controls.text(state, "sought", assign={"followed": None}), *offers)
    yield from lens_figures.which_lens(focus, is_plain=state.plain_lens)


def _head_controls(state: AttentionState, focus: Focus) -> Child:
    """A control that does not apply is disabled, not removed, so that no other takes its place under the pointer."""
    run = focus.run
    layer = focus.layer
    mixed = len({other.kind for other in run.layers}) > 1
    layers = {other.index: f"{other.index} ({other.kind})" if mixed else str(other.index) for other in run.layers}
    head_names: dict[Any, str] = {"mean": "mean"} | {head: str(head) for head in range(layer.heads)}
    return blocks.row(
        controls.select(state, "layer", layers, fallback=layer.index),
        controls.select(state, "head", head_names, fallback=focus.head),
        Button(
            "Switch this head off",
            "ablate",
            {"layer": layer.index, "head": focus.head},
            style="quiet",
            hint="An ablation: its output is set to zero" if focus.head != "mean" else "Choose one head first",
            disabled=focus.head == "mean" or (layer.index, focus.head) in run.ablated,
        ),
        controls.check(state, "difference", label=f"Difference from {focus.baseline_name}") if run.baseline else None,
        *(
            Button(f"Ablated {index}.{head} ✕", "ablate", {"layer": index, "head": head, "on": False}, style="chip")
            for index, head in run.ablated
        ),
    )


def _zoom_controls(state: AttentionState, focus: Focus) -> Child:
    count = len(focus.run.tokens)
    if count <= _ZOOMED_TOKENS and not state.window:
        return None
    start = max(0, min(focus.query - _ZOOMED_TOKENS * 3 // 4, count - _ZOOMED_TOKENS))
    around = {"window": [start, start + _ZOOMED_TOKENS] * 2, "follow": True}
    return blocks.row(
        Button("Zoom to token", assign=around, style="quiet") if count > _ZOOMED_TOKENS else None,
        Button("Whole text", assign={"window": None}, style="quiet", disabled=not state.window),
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
        "Many heads rest on the first token when they have nothing to do, and its colour would outshine the others. "
        "A solid underline marks a predicted token, and a dotted one a token that you added. A dashed frame holds "
        "part of a character."
    )


class _Card(NamedTuple):
    title: str
    content: Callable[[AttentionState, Focus], Iterable[Child]]


_CARDS = {
    "text": _Card("Where this token looks", _text),
    "image": _Card("Where it looks in the image", _image),
    "map": _Card("Where every token looks", _map),
    "next": _Card("What comes next", _next),
    "heads": _Card("Which head does what?", _all_heads),
    "layers": _Card("Where does this token look in the other layers?", lambda _, at: map_figures.through_layers(at)),
    "pair": _Card("How is one weight computed?", lambda _, at: map_figures.pair_detail(at)),
    "lens": _Card("In which layer does the next token appear? The logit lens", _lens),
    "grid": _Card("What does each layer predict at each position?", _grid),
}
_FOLDED = ("heads", "layers", "pair", "lens", "grid")
