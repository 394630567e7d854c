"""A run's attention: the shaded text, the map, one token through the layers, and one pair in detail."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenglass.runtime.attention import maps
from tokenglass.runtime.attention.record import Layer, Run, SoftmaxFactors
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Button, Pick, Text, Zoom
from tokenglass.ui.framework.blocks import caption, percent, quoted

_ARCS = 6
_LEAST_WEIGHT = 0.01  # of a token's whole attention, for an arc or a claim
_LEAST_TOP = 0.1  # the text's shades and arcs are never at their fullest for less
_LEAST_CHANGE = 5e-5  # anything smaller is printed as 0.0000
_ALIKE = 1e-6
_MOST = 0.5  # of a token's attention
_POOLED_HOVER = "the largest weight here: %{z:.4f}"


@dataclass(frozen=True)
class Focus:
    """What is selected in a run, with every index in range."""

    run: Run
    layer: Layer
    head: maps.Head
    query: int
    key: int | None
    skip_first: bool  # leave the first token out of the colour scale
    difference: bool  # show the run minus its baseline

    @property
    def signed(self) -> bool:
        return self.difference or self.layer.kind == "linear"

    @property
    def method(self) -> str:
        """For a figure that stands alone."""
        kind = "signed weights of a linear layer" if self.layer.kind == "linear" else "attention weights"
        mean = ", and averaged over the heads" if self.head == "mean" else ""
        less = f", minus those of {self.baseline_name}" if self.difference else ""
        return f"The {kind}, rebuilt from the model's queries and keys{mean}{less}."

    @property
    def baseline_name(self) -> str:
        return "the run with no ablation" if self.run.ablated else "the base model"

    @property
    def colours(self) -> str:
        return "Blue is above zero and orange below." if self.signed else "A stronger blue means more attention."

    @property
    def place(self) -> str:
        return f"layer {self.layer.index}, " + ("mean of heads" if self.head == "mean" else f"head {self.head}")

    def rows(self, queries: np.ndarray) -> np.ndarray:
        weights = maps.rows(self.layer, self.head, queries)
        if self.difference and self.run.baseline:
            weights -= maps.rows(self.run.baseline.layers[self.layer.index], self.head, queries)
        return weights

    def weights(self) -> np.ndarray:
        return self._row

    @cached_property
    def _row(self) -> np.ndarray:
        return self.rows(np.array([self.query]))[0]

    def target(self) -> int:
        """The key that the sentence is about."""
        return self.strongest(self.weights()) if self.key is None else self.key

    def strongest(self, weights: np.ndarray) -> int:
        start = int(self.skip_first and self.query > 0)
        return start + int(np.abs(weights[start : max(self.query, start) + 1]).argmax())

    def whole(self, weights: np.ndarray) -> float:
        """What one row's weights are shares of. A linear layer's have no fixed sum."""
        return float(np.abs(weights).sum()) if self.layer.kind == "linear" else 1

    def top(self, values: np.ndarray, has_first: bool = True) -> float:
        """Where the colour scale ends."""
        return float(np.abs(values[..., int(self.skip_first and has_first) :]).max(initial=0))


def text_strip(focus: Focus, shaded: bool) -> Block:
    run = focus.run
    shades = None
    numbers = None
    arcs = None
    about = None
    if shaded and focus.layer in run.mapped_layers:
        weights = focus.weights()
        top = max(focus.top(weights), _LEAST_TOP * focus.whole(weights))
        shades = blocks.scaled(weights, top)
        numbers = {"weight": weights}
        arcs = arcs_of(focus, weights, top)
        subject = f"Where {quoted(run.tokens[focus.query])} looks, in {focus.place}"
        about = About("tokens", subject, focus.method, strip_key(focus), top)
    marks = ["" if token.source == "input" else token.source for token in run.tokens]
    strip = blocks.strip(
        run.tokens,
        "Tokens",
        shades,
        field="query",
        selected=focus.query,
        assign={"key": None, "follow": True},
        marks=marks,
        tinted=not shaded,
        numbers=numbers,
        about=about,
    )
    return replace(strip, arcs=arcs)


def strip_key(focus: Focus) -> str:
    first = ", apart from the first token" if focus.skip_first else ""
    return f"Arcs lead from the framed token to those that it looks at most{first}. {focus.colours}"


def arcs_of(focus: Focus, weights: np.ndarray, top: float) -> list[tuple[int, float]]:
    """The keys that get most, each with its share of `top`."""
    sizes = np.abs(weights)
    sizes[focus.query] = 0
    if focus.skip_first:
        sizes[0] = 0
    least = max(_LEAST_WEIGHT * focus.whole(weights), 0.1 * top)
    keys = [key for key in np.argsort(-sizes)[:_ARCS].tolist() if sizes[key] > least]
    return [(key, round(min(float(sizes[key]) / top, 1), 2)) for key in keys]


def attention_map(focus: Focus, queries: range, keys: range) -> list[Block]:
    run = focus.run
    values = maps.window(run, focus.layer.index, focus.head, queries, keys, focus.difference)
    tall = maps.cell_size(len(queries))
    wide = maps.cell_size(len(keys))
    pooling = _pooling(tall, wide, maps.pictured_queries(focus.layer, focus.head, queries).shape[1])
    pair = f"{figures.token_at('y', len(queries))} looks at {figures.token_at('x', len(keys))}"
    trace = figures.heatmap(
        values,
        pair + "<br>weight %{z:.4f}" if tall * wide == 1 else _POOLED_HOVER,
        top=focus.top(values, keys.start == 0),
        signed=focus.signed,
        **figures.cells("x", keys.start, wide),
        **figures.cells("y", queries.start, tall),
    )
    here = (focus.query, focus.query)
    shapes = [figures.outline((keys.start, keys.stop - 1), here, figures.GREY)]
    if focus.key is not None:
        shapes.append(figures.outline((focus.key, focus.key), here))
    x = figures.token_axis("token looked at", run.tokens, keys)
    y = figures.token_axis("token that looks", run.tokens, queries, down=True)
    key = f"Each row shows where one token looks. {focus.colours}{pooling}"
    figure = figures.figure(
        "Attention map",
        [trace],
        x,
        y,
        380,
        shapes=shapes,
        pick=Pick(action="pick_pair"),
        zoom=Zoom("window", {"follow": False}),
        about=About("map", f"Where each token looks, in {focus.place}", focus.method, key),
    )
    hint = "Click a cell to select it, or drag to zoom in." if pooling else "Click a cell to select it."
    if not focus.signed and wide == 1 and keys.start == 0 and len(queries) > 2 and np.median(values[1:, 0]) > _MOST:
        key += " Most tokens here rest on the first, as is common when a head has nothing to find."
    return [figure, caption(f"{key} {hint}"), *_before_the_ablation(focus)]


def _pooling(tall: int, wide: int, taken: int) -> str:
    """Of a map whose cells cover `tall` queries and `wide` keys, of which `taken` queries are computed."""
    if taken < tall:
        return (
            f" Each cell covers {tall} × {wide} weights. To be quick, it shows the largest in {taken} of those {tall} "
            "rows, so a lone weight may appear only as you zoom in."
        )
    return f" Each cell shows the largest of {tall} × {wide} weights." if tall * wide > 1 else ""


def _before_the_ablation(focus: Focus) -> list[Block]:
    """Why a difference is blank."""
    if not (focus.difference and focus.run.ablated):
        return []
    first = min(layer for layer, _ in focus.run.ablated)
    if focus.layer.index > first:
        return []
    later = [layer.index for layer in focus.run.mapped_layers if layer.index > first]
    sentence = f"An ablation changes what a head writes, so only the maps after layer {first} can differ."
    if not later:
        return [blocks.warning(f"{sentence} There are none: the next token shows its effect.")]
    return [blocks.box("notice", Text(sentence), Button(f"Open layer {later[0]}", assign={"layer": later[0]}))]


def reading(focus: Focus) -> str:
    weights = focus.weights()
    tokens = focus.run.tokens
    key = focus.target()
    source = quoted(tokens[focus.query])
    target = f"{quoted(tokens[key])} at position {key}"
    compared = f"Compared with {focus.baseline_name}"
    if focus.difference and np.abs(weights).max() < _LEAST_CHANGE:
        return f"{compared}, no weight from {source} changes by as much as 0.0001 ({focus.place})."
    if focus.difference:
        change = f"changes by {weights[key]:+z.4f} ({focus.place})"
        return f"{compared}, the weight from {source} to {target} {change}."
    if focus.layer.kind == "linear":
        return (
            f"{source} reads {target} with weight {weights[key]:+.3g}. A linear layer's weights are signed and "
            "need not add up to 1."
        )
    sentence = f"{source} gives {percent(weights[key])} of its attention to {target} ({focus.place})."
    if focus.key is None and key and weights[key] < _LEAST_WEIGHT <= weights[0]:
        sentence = f"{source} gives <{_LEAST_WEIGHT:.0%} of its attention to each token but the first ({focus.place})."
    elif focus.key is None and (level := np.count_nonzero(np.abs(weights - weights[key]) <= _ALIKE) - 1):
        sentence += f" It gives as much to {blocks.counted(int(level), 'other token')}."
    else:
        sentence += _relation(focus, key, weights[key])
    if weights[0] > weights[key] + _ALIKE:
        sentence += f" More, {percent(weights[0])}, rests on the first token, {quoted(tokens[0])}."
    if isinstance(focus.layer.factors, SoftmaxFactors) and focus.layer.factors.sinks is not None:
        sentence += f" A sink that belongs to no token takes {percent(1 - weights.sum())}."
    return sentence


def _relation(focus: Focus, key: int, weight: float) -> str:
    """How the token that is looked at stands to the one that looks."""
    ids = focus.run.encoded.ids
    query = focus.query
    if key == query:
        return " That is the token itself."
    if key > query:
        return " That token comes later in the text."
    if key == query - 1:
        return " That is the token just before it."
    if ids[key] == ids[query]:
        return " That is an earlier copy of the same token."
    if key and ids[key - 1] == ids[query]:
        name = ", which is where an induction head looks" if weight > _MOST and focus.head != "mean" else ""
        return f" That token followed an earlier {quoted(focus.run.tokens[query])}{name}."
    return ""


def weights_by_layer(focus: Focus) -> np.ndarray:
    values = maps.through_layers(focus.run, focus.head, focus.query)
    if focus.difference and focus.run.baseline:
        return values - maps.through_layers(focus.run.baseline, focus.head, focus.query)
    return values


def through_layers(focus: Focus) -> list[Block]:
    run = focus.run
    layers = maps.layers_with(run, focus.head)
    values = weights_by_layer(focus)
    indices = [layer.index for layer in layers]
    keys = range(len(run.tokens))
    wide = maps.cell_size(len(keys))
    trace = figures.heatmap(
        maps.pool(values, 1, wide),
        figures.token_at("x", len(keys)) + "<br>weight %{z:.4f}" if wide == 1 else _POOLED_HOVER,
        top=focus.top(values),
        signed=focus.difference or any(layer.kind == "linear" for layer in layers),
        **figures.cells("x", 0, wide),
    )
    here = [indices.index(focus.layer.index)] if focus.layer.index in indices else []
    head = "the mean of its heads" if focus.head == "mean" else f"its head {focus.head}"
    source = quoted(run.tokens[focus.query])
    key = f"Each row shows where {source} looks in one layer, through {head}. {focus.colours}{_pooling(1, wide, 1)}"
    figure = figures.figure(
        "Attention through the layers",
        [trace],
        figures.token_axis("token looked at", run.tokens, keys),
        figures.layer_axis(indices),
        340,
        shapes=[figures.outline((0, len(keys) - 1), (at, at), figures.GREY) for at in here],
        pick=Pick(action="pick_layer"),
        about=About("layers", f"Where {source} looks, layer by layer", focus.method, key),
    )
    return [figure, caption(f"{key} Click a row to open that layer.")]


def pair_detail(focus: Focus) -> list[Block]:
    if focus.head == "mean":
        return [caption("Choose one head: a mean of heads has no single query and key.")]
    key = focus.strongest(maps.row(focus.layer, focus.head, focus.query)) if focus.key is None else focus.key
    pair = maps.pair(focus.layer, focus.head, focus.query, key)
    factors = focus.layer.factors
    steps = [("q · k", f"the sum of the {len(pair.query)} bars", f"{pair.dot:.4f}")]
    if not pair.visible:
        steps.append(("weight", "the mask hides this key from this query", "0"))
    elif isinstance(factors, SoftmaxFactors):
        capped = f", capped softly at {factors.cap:g}" if factors.cap else ""
        steps += [
            ("score", f"q · k × {factors.scale:.4g}{capped}", f"{pair.score:.4f}"),
            ("log total", "the log of the sum of exp(score) over the row", f"{pair.log_total:.4f}"),
            ("weight", "exp(score − log total)", f"{pair.weight:.4f}"),
        ]
    else:
        steps += [
            ("decay", "what is left at the query of a write at the key", f"{pair.decay:.4f}"),
            ("weight", "q · k × decay × write strength, less what later writes erased", f"{pair.weight:.4f}"),
        ]
    dimensions = range(len(pair.query))
    data = [
        figures.bars(pair.query * pair.key, name="q × k"),
        figures.line(dimensions, pair.query, figures.GREY, name="q", mode="lines"),
        figures.line(dimensions, pair.key, figures.PURPLE, "dot", name="k", mode="lines"),
    ]
    source = quoted(focus.run.tokens[focus.query])
    target = quoted(focus.run.tokens[key])
    about = About(
        "vectors",
        f"The query of {source} and the key of {target}, in {focus.place}",
        "The head's own vectors, as they are multiplied.",
        "The lines are the query q and the key k. The bars are their products, which add up to q · k.",
    )
    return [
        blocks.columns(
            figures.figure("Query and key by dimension", data, figures.axis("dimension"), {}, 240, about=about),
            blocks.table("From q and k to the weight", ["Step", "How", "Value"], steps),
        ),
        caption(
            f"The token that looks, {source}, has a vector called its query, q. The token looked at, {target}, has a "
            f"key, k, which head {focus.head} takes from key-value head {pair.kv_head}. The better the two agree, the "
            "larger the weight. Click a cell of the map for another pair."
        ),
    ]


def picture_overlays(focus: Focus, image_token: int) -> list[Block]:
    weights = focus.weights()[np.array(focus.run.encoded.ids) == image_token]
    shades = np.abs(blocks.scaled(weights))
    pictures = []
    start = 0
    for number, picture in enumerate(focus.run.encoded.pictures, 1):
        patches = shades[start : start + picture.tokens]
        start += picture.tokens
        pictures.append(
            blocks.picture(picture.pixels, f"Image {number}", patches.reshape(picture.grid) if picture.grid else None)
        )
    sentence = f"The weights from {quoted(focus.run.tokens[focus.query])} to these patches "
    if not weights.any():
        sentence += "do not change." if focus.difference else "are all 0."
    elif focus.difference:
        sentence += f"change by {weights.sum():+z.3f} in all; the brightest change the most."
    else:
        sentence += f"add up to {weights.sum():.3f}; the brightest get the most."
    if not all(picture.grid for picture in focus.run.encoded.pictures):
        sentence += " This model's patch layout is not known, so nothing is laid over the image."
    subject = f"Where {quoted(focus.run.tokens[focus.query])} looks in the image, in {focus.place}"
    about = About("patches", subject, focus.method, "A brighter patch has a larger weight.")
    return [blocks.box("row", *pictures, about=about), caption(sentence)]
