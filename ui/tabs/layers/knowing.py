"""What each layer already knows: a lens's reading as a sentence and a picture."""

from collections.abc import Sequence

import numpy as np

from tokenglass.runtime.layers.lens import Fit
from tokenglass.runtime.layers.reading import LISTED, PREDICTED, Guess, Reading, Track
from tokenglass.runtime.text.tokens import Token
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Pick, Text
from tokenglass.ui.framework.blocks import caption, chip, percent
from tokenglass.ui.tabs import certainty

# A few percent is much among tens of thousands of tokens, so the shade rises steeply at first.
_SHADES = [
    [prob, f"rgba(37,122,235,{shade})"] for prob, shade in ((0, 0), (0.02, 0.2), (0.1, 0.5), (0.4, 0.85), (1, 1))
]
_ROW_PIXELS = 34
_LEAST_RISE = 0.05
_CONTENDING = 0.1  # of the likeliest token's final probability


def _word(label: str) -> str:
    return f"“{label.removeprefix('·') if label.strip('·') else label}”"


def largest_rise(reading: Reading) -> tuple[Track, int] | None:
    """Of one of the model's likeliest tokens, with the layer at which it ends. None if all are small."""
    least = _CONTENDING * reading.tracks[0].probs[-1]
    predicted = [track for track in reading.tracks[:PREDICTED] if track.probs[-1] >= least]
    rises = np.diff([track.probs for track in predicted]).T  # [layers - 1, tokens]
    if rises.max(initial=0) < _LEAST_RISE:
        return None
    before, token = np.unravel_index(rises.argmax(), rises.shape)
    return predicted[token], int(before) + 1


def finding(reading: Reading) -> str:
    rise = largest_rise(reading)
    if rise is None:
        return (
            f"No layer stands out: none adds {_LEAST_RISE * 100:.0f} percentage points to any of the model's "
            f"final favourites. {_in_the_end(reading, reading.tracks[0])}"
        )
    track, layer = rise
    change = f"from {percent(track.probs[layer - 1])} to {percent(track.probs[layer])}"
    ending = _as_large(track, layer) + _in_the_end(reading, track)
    earlier = {guess.label for guess in reading.guesses[layer - 1]}
    new = [guess.label for guess in reading.guesses[layer] if guess.label not in earlier]
    if track.label not in new:
        return f"{_word(track.label)} gains most at layer {layer}, {change}. {ending}"
    others = [_word(label) for label in new if label != track.label]
    company = f", and {certainty.some(others)} {'appears' if len(others) == 1 else 'appear'} with it" if others else ""
    return f"{_word(track.label)} appears at layer {layer}: it goes {change}{company}. {ending}"


def _as_large(track: Track, layer: int) -> str:
    """A sentence on the other layers whose rise could not be told from this one's, as the page prints them."""
    rises = np.diff(track.probs, prepend=1)
    others = [str(at) for at, rise in enumerate(rises) if at != layer and rises[layer] - rise < certainty.LEAST_SHOWN]
    if not others:
        return ""
    return f"Layer {others[0]} adds as much. " if len(others) == 1 else f"Layers {certainty.some(others)} add as much. "


def _in_the_end(reading: Reading, track: Track) -> str:
    rival = next(other for other in reading.tracks if other is not track)
    place = "behind" if rival.probs[-1] > track.probs[-1] else "ahead of"
    if percent(rival.probs[-1]) == percent(track.probs[-1]):
        place = "about level with"
    return (
        f"In the end the model gives {_word(track.label)} {percent(track.probs[-1])}, {place} {_word(rival.label)} "
        f"at {percent(rival.probs[-1])}."
    )


def picture(reading: Reading, after: Token, layer: int, fit: Fit | None) -> list[Block]:
    """A row for each token, in the order of the layers at which they are likeliest."""
    tracks = sorted(reading.tracks, key=lambda track: int(np.argmax(track.probs)))
    probs = np.array([track.probs for track in tracks])
    cells = figures.heatmap(probs, "layer %{x}<br>%{y}<br>%{z:.1%}", top=1, colorscale=_SHADES, xgap=1, ygap=3)
    cells["colorbar"] |= {"tickformat": ".0%"}
    rows, layers = np.nonzero(np.array([track.ranks for track in tracks]) == 1)
    dot = {"size": 6, "color": "white", "line": {"color": "#1f2937", "width": 1}}
    dots = figures.line(layers.tolist(), rows, mode="markers", marker=dot, hoverinfo="skip")
    scale = (
        "Stronger blue is likelier, and a white dot marks a layer's first guess if that is among the rows. In a token, "
        "· is a space."
    )
    how = f"a lens fitted on {fit.tokens:,} tokens of the model's own text" if fit else "the plain logit lens"
    about = About(
        "guesses",
        f"What each layer would say after {blocks.quoted(after)}",
        f"Each layer's output, read as a next token through {how}. The rows are the tokens that get most in any layer.",
        scale,
    )
    count = probs.shape[1]
    labels = {row: track.label for row, track in enumerate(tracks)}
    figure = figures.figure(
        "Each layer's guesses",
        [cells, dots],
        figures.index_axis(
            "layer, from first to last", count, showgrid=False, zeroline=False, range=[-0.5, count - 0.5]
        ),
        figures.labelled_axis(
            "", labels, range=[-0.5, len(tracks) - 0.5], tickfont={"size": 14}, ticks="", ticklabelstandoff=6
        ),
        _ROW_PIXELS * len(tracks) + 56,
        shapes=[figures.outline((layer, layer), (0, len(tracks) - 1))],
        pick=Pick(x="layer"),
        about=about,
    )
    stages = (
        f"The model works in {blocks.counted(count, 'stage')}, called layers and numbered from 0. Each column is one "
        "layer's guess after the framed token. The last is the model's real prediction, and the others are estimates, "
        "which can be too sure."
    )
    counted = (
        f"The sentence above names the largest rise among the model's final favourites: its {PREDICTED} likeliest "
        f"tokens, without any that ends below {_CONTENDING:.0%} of the first one's probability. A token appears "
        f"when it enters a layer's {LISTED} likeliest."
    )
    return [figure, caption(f"{stages} {scale} {counted}")]


def guesses(title: str, listed: Sequence[Guess]) -> Block:
    chips = (chip(f"{guess.label} {percent(guess.prob)}", guess.prob**0.5) for guess in listed)
    return blocks.box("row tokens", Text(title, "heading"), *chips)


def quality(fit: Fit, layer: int) -> str:
    if layer >= len(fit.kl) - 1:
        return "The last layer needs no lens, so both give the model's own prediction."
    return (
        f"At layer {layer} the fitted lens is {fit.kl[layer]:.2f} nats from the model's final prediction, and the "
        f"plain one {fit.plain_kl[layer]:.2f}. That is the mean KL divergence, where 0 is the same prediction, on "
        f"{fit.held_out_tokens:,} tokens that the lens was not fitted on."
    )


def closeness(fit: Fit) -> list[Block]:
    layers = range(len(fit.kl))
    lines = [
        figures.line(layers, fit.kl, name="fitted lens"),
        figures.line(layers, fit.plain_kl, figures.GREY, "dot", name="plain lens"),
    ]
    method = (
        f"The mean KL divergence on {fit.held_out_tokens:,} tokens that the model wrote. The lens was fitted on "
        f"{fit.tokens:,} others."
    )
    about = About("closeness", "How far each lens is from the model's final prediction", method, "Lower is closer.")
    x = figures.index_axis("layer", len(layers))
    return [figures.figure("KL by layer", lines, x, figures.axis("KL (nats)"), about=about), caption(method)]
