"""A trace, and embeddings."""

import math
from collections.abc import Sequence
from itertools import combinations, takewhile

import numpy as np

from tokenglass.runtime.attention import maps
from tokenglass.runtime.layers.record import Backward, Stats, Trace
from tokenglass.runtime.text.tokens import Token, visible
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Pick
from tokenglass.ui.framework.blocks import caption, chip, percent, quoted
from tokenglass.ui.tabs import certainty

SIZE = "A state's size is its RMS: the root of the mean of its squared numbers."
_LOSS = "The loss is how surprised the model is by the prompt: the mean of −log p over its tokens."
_STATS = ["Shape", "RMS", "Mean"]
_COLOUR = "The colour is log₁₀ of the RMS, so one more on its scale is ten times as large."
_ON_A_LOG_SCALE = "The scale is logarithmic, and the large dot is the selected layer."
_ALL_ALIKE = 0.95
_ALIKE = 1e-6
_COUNTED = "In these layers each token goes to a few small networks, called experts. The map counts each one's tokens."


def _cells(stats: Stats) -> list[str]:
    return [" × ".join(map(str, stats.shape)), f"{stats.rms:.4g}", f"{stats.mean:.4g}"]


def _by_layer(name: str, label: str, stats: Sequence[Stats], layer: int, height: int, about: About) -> Block:
    sizes = [layer_stats.rms for layer_stats in stats]
    data = [
        figures.line(range(len(sizes)), sizes, hovertemplate="layer %{x}: %{y:.4g}<extra></extra>"),
        figures.line([layer], [sizes[layer]], figures.ORANGE, marker={"size": 10}, hoverinfo="skip"),
    ]
    return figures.figure(
        name,
        data,
        figures.index_axis("layer", len(stats)),
        figures.axis(label, type="log", dtick="D2", minorloglabels="complete", exponentformat="e"),
        height,
        pick=Pick(x="layer"),
        about=about,
    )


def token_map(trace: Trace, layer: int, position: int) -> list[Block]:
    sizes = np.stack([stats.by_token for stats in trace.layers])
    wide = maps.cell_size(len(trace.tokens))
    logs = np.log10(np.maximum(maps.pool(sizes, 1, wide), 1e-12))
    scale: figures.Spec = {"zmin": float(logs.min()), "zmax": float(logs.max())} | figures.cells("x", 0, wide)
    figure = figures.figure(
        "RMS by layer and token",
        [
            figures.heatmap(
                logs, f"layer %{{y}}<br>{'%{x}' if wide == 1 else 'the largest here'}<br>log₁₀ RMS %{{z:.2f}}", **scale
            )
        ],
        figures.token_axis("token", trace.tokens, range(len(trace.tokens))),
        figures.index_axis("layer", len(trace.layers), showgrid=False, zeroline=False),
        340,
        shapes=[figures.outline((position, position), (layer, layer))],
        pick=Pick(action="pick_token"),
        about=About("map", "How large each token's state is in each layer", SIZE, _COLOUR),
    )
    sentence = (
        f"After layer {layer}, the state of {quoted(trace.tokens[position])} has an RMS of "
        f"{sizes[layer, position]:.4g}."
    )
    return [figure, caption(f"{sentence} {_COLOUR}")]


def forward_sizes(trace: Trace, layer: int) -> list[Block]:
    stats = trace.layers[layer]
    top = trace.next[0]
    about = About("sizes", "How large each layer's output is, over all tokens", SIZE, _ON_A_LOG_SCALE)
    return [
        _by_layer("RMS by layer", "RMS", trace.layers, layer, 340, about),
        caption(
            f"Layer {layer} puts out an RMS of {stats.rms:.4g} and a mean of {stats.mean:.3g} over all tokens. "
            f"The logits, which are the model's scores for the next token, have an RMS of {trace.logits.rms:.4g}. "
            f"After the last token, {quoted(trace.tokens[-1])}, they give {quoted(top.token)} {percent(top.prob)}."
        ),
    ]


def backward(trace: Trace, result: Backward, layer: int, position: int) -> list[Block]:
    tokens = trace.tokens[: len(result.saliency)]
    if position < len(tokens) - 1:
        sentence = f"Gradient × input for {quoted(tokens[position])} is {result.saliency[position]:+.3g}."
    else:
        sentence = (
            f"No token of the prompt is predicted from {quoted(trace.tokens[position])}, so it has no gradient. "
            + most_salient(tokens, result.saliency)
        )
    selected = position if position < len(tokens) else None
    colours = (
        "Slightly strengthening an orange token would make the text less surprising to the model; a blue one, more."
    )
    method = f"Each token's embedding times the gradient of the loss at it. {_LOSS}"
    top = float(np.abs(result.saliency).max())
    by_token = About("saliency", "Which tokens the loss depends on", method, colours, top)
    method = f"The RMS of the loss's gradient at each layer's output. {_LOSS}"
    by_layer = About("gradients", "How large the gradient is in each layer", method, _ON_A_LOG_SCALE)
    return [
        blocks.strip(
            tokens,
            "Saliency",
            blocks.scaled(result.saliency),
            field="position",
            selected=selected,
            numbers={"saliency": result.saliency},
            about=by_token,
        ),
        caption(f"{sentence} {colours}"),
        _by_layer("Gradient by layer", "gradient RMS", result.gradients, layer, 200, by_layer),
        caption(
            f"{_LOSS} Here it is {trace.loss:.4f}. Its gradient says how much a small change would move it, and at "
            f"the output of layer {layer} has an RMS of {result.gradients[layer].rms:.3g}."
        ),
    ]


def most_salient(tokens: Sequence[Token], saliency: np.ndarray) -> str:
    sizes = np.abs(saliency)
    if not sizes.any():
        return "Gradient × input is 0 for every token."
    ranking = [(float(sizes[at]), f"{quoted(tokens[at])} at position {at}") for at in np.argsort(-sizes, kind="stable")]
    size, name = ranking[0]
    return f"{name} has the largest gradient × input in size.{certainty.tie(ranking, _ALIKE * size)}"


def layer_table(trace: Trace, kinds: Sequence[str], layer: int) -> Block:
    rows = [[str(index), kinds[index], *_cells(stats)] for index, stats in enumerate(trace.layers)]
    rows.append(["logits", "", *_cells(trace.logits)])
    header = ["Layer", "Kind", *_STATS]
    if trace.backward:
        header.append("Gradient RMS")
        for cells, size in zip(rows, [*(f"{stats.rms:.4g}" for stats in trace.backward.gradients), ""], strict=True):
            cells.append(size)
    return blocks.table("Layers", header, rows, layer)


def routing(trace: Trace, layer: int, position: int) -> list[Block]:
    indices = list(trace.routing)
    layer = min(indices, key=lambda index: abs(index - layer))
    load = figures.heatmap(np.stack([routing.load for routing in trace.routing.values()]), "expert %{x}<br>%{z} tokens")
    rows: blocks.Rows = [
        [
            str(index),
            *(
                chip(f"{expert}: {weight:.3f}", weight)
                for expert, weight in zip(routing.experts[position], routing.weights[position], strict=True)
            ),
            f"{routing.output.by_token[position]:.4g}",
        ]
        for index, routing in trace.routing.items()
    ]
    chosen = [f"Choice {rank + 1}" for rank in range(trace.routing[layer].experts.shape[1])]
    experts = figures.index_axis("expert", len(trace.routing[layer].load), showgrid=False, zeroline=False)
    return [
        blocks.columns(
            figures.figure(
                "Load per expert",
                [load],
                experts,
                figures.layer_axis(indices),
                260,
                pick=Pick(y="layer", rows=indices),
                about=About("load", "How many tokens each expert gets", _COUNTED, "Stronger blue is more tokens."),
            ),
            blocks.table("Routing", ["Layer", *chosen, "Mixture RMS"], rows, indices.index(layer)),
        ),
        caption(
            f"{_COUNTED} The table gives the experts of "
            f"{quoted(trace.tokens[position])} with the weights applied to them, and the size of their weighted sum."
        ),
    ]


def named_stats(name: str, stats: dict[str, Stats], sentence: str) -> list[Block]:
    return [
        blocks.table(name, ["", *_STATS], [[label, *_cells(measured)] for label, measured in stats.items()]),
        caption(sentence),
    ]


def further_tokens(trace: Trace) -> list[Block]:
    rows: blocks.Rows = [
        [
            f"+{depth}",
            *(chip(f"{candidate.token.label} {percent(candidate.prob)}", candidate.prob) for candidate in candidates),
        ]
        for depth, candidates in enumerate(trace.mtp, 2)
    ]
    return [
        blocks.table("Multi-token prediction", ["Ahead", *"12345"], rows),
        caption("An extra head guesses the tokens after the next one, assuming that the likeliest next one is taken."),
    ]


def similarities(texts: Sequence[str], vectors: np.ndarray) -> list[Block]:
    cosines = vectors @ vectors.T
    lowest = min(float(cosines.min()), 0.99999)
    digits = max(2, 1 - math.floor(math.log10(1 - lowest)))  # enough to tell the cells apart
    cosine = f"%{{z:.{digits}f}}"
    trace = figures.heatmap(cosines, f"%{{y}}<br>%{{x}}<br>cosine {cosine}", top=1, zmin=lowest, texttemplate=cosine)
    labels = dict(enumerate(_distinct_labels(texts)))
    x = figures.labelled_axis("", labels, 24)
    y = figures.labelled_axis("", labels, 24, autorange="reversed")
    method = "Each text is its tokens' mean state after the last layer. A cosine of 1 means the same direction."
    about = About("similarity", "How alike the model finds these texts", method, "Stronger blue is more alike.")
    sentence = method + closest(texts, cosines, digits + 1)
    if len(texts) > 2 and lowest > _ALL_ALIKE:
        sentence += f" Every pair is above {_ALL_ALIKE}, so read their order rather than their size."
    return [figures.figure("Cosine similarity", [trace], x, y, 280, about=about), caption(sentence)]


def closest(texts: Sequence[str], cosines: np.ndarray, digits: int) -> str:
    pairs = sorted(combinations(range(len(texts)), 2), key=lambda pair: -cosines[pair])
    if not pairs:
        return " Add a second text to compare this one with."
    first, second = pairs[0]
    cosine = f"{cosines[first, second]:.{digits}f}"
    if len(pairs) == 1:
        return f" These two are at {cosine}. That says little without a third text to compare them with."
    ranking = [(float(cosines[one, other]), f"the pair ({one + 1}, {other + 1})") for one, other in pairs]
    return (
        f" The closest are {first + 1}, {blocks.excerpt(texts[first])}, and {second + 1}, "
        f"{blocks.excerpt(texts[second])}, at {cosine}.{certainty.tie(ranking, _ALIKE)}"
    )


def _distinct_labels(texts: Sequence[str]) -> list[str]:
    """Numbered, and without the words that all of the texts begin with."""
    shared = _shared_words(texts) if len(texts) > 1 else 0
    return [
        f"{number} {'…' if shared else ''}{visible(text[shared:]).replace('·', ' ')}"
        for number, text in enumerate(texts, 1)
    ]


def _shared_words(texts: Sequence[str]) -> int:
    """How many characters the common first words take."""
    alike = list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False)))
    return texts[0][: len(alike)].rfind(" ") + 1
