"""The card about where in the network one token's change lies."""

from collections.abc import Iterator

from tokenglass.runtime.changes.records import ChangedReply, ChangedToken, Inside
from tokenglass.ui.framework import blocks, controls, figures, prices
from tokenglass.ui.framework.block_types import About, Block, Button, Text
from tokenglass.ui.framework.blocks import Child, caption, fold
from tokenglass.ui.tabs.changes import asking, sentences
from tokenglass.ui.tabs.changes.behaviour import naming_the_prompt
from tokenglass.ui.tabs.changes.state import Asked, ChangesState, Findings
from tokenglass.ui.tabs.model_grid import model_grid, ranked


def draw(state: ChangesState, found: Findings, asked: Asked, reply: ChangedReply) -> Iterator[Child]:
    if not reply.is_alike:
        yield Text(reply.note, "lead")
        return
    position = state.chosen(reply)
    token = reply.tokens[position]
    inside = state.inside_of(found)
    is_located = bool(token.recovered) and token.can_be_located
    yield Text(sentences.about_layers(token), "lead") if token.recovered else blocks.warning(reply.note)
    plots = blocks.columns(_layers(asked, token) if is_located else None, _lens(token, inside) if inside else None)
    yield naming_the_prompt(found, asked, plots)
    if inside:
        heads = fold("heads", "Which heads look somewhere else now?", state.open, lambda: _heads(state, token, inside))
        yield naming_the_prompt(found, asked, heads)
    else:
        yield blocks.row(
            caption("The heads and the lens for this token are not at hand."), Button("Compute them", "look_inside")
        )
    yield from _weights(reply) if asked.has_two_models else _switching_off(state, found, token, position)
    yield blocks.row(
        Button(f"Why “{token.label}”? Open it in Causes", "open_causes", style="quiet"),
        Button("Find its circuit", "open_circuit", style="quiet"),
    )


def _weights(reply: ChangedReply) -> Iterator[Child]:
    if not reply.weights_moved:
        yield caption(reply.weights_note)
        return
    yield Text(sentences.about_weights(reply.weights_moved), "subtitle")
    x = figures.index_axis("layer", len(reply.weights_moved))
    y = figures.axis("relative distance", tickformat=".2~%", rangemode="tozero")
    about = About(
        "weights",
        "How far each layer's weights moved",
        "The models' own weights are compared, so this does not depend on the token.",
        "A bar is the size of the difference, as a share of the size of the weights before.",
    )
    yield figures.figure(about.subject, [figures.bars(reply.weights_moved)], x, y, 170, about=about)
    yield caption(f"{about.scale} {about.method}")


def _layers(asked: Asked, token: ChangedToken) -> Block:
    if asked.has_two_models:
        patching = f"in {asked.after.name} is written into {asked.before.name}. Layer 0 includes the embeddings"
    else:
        patching = "with the adapter is written into the model without it"
    layers = range(len(token.recovered))
    carrying = sentences.carrying_layers(token)
    data = [
        figures.bars(sentences.steps_of(token), name="added by this layer"),
        figures.line(layers, token.recovered, figures.GREY, name="recovered so far"),
    ]
    x = figures.index_axis("layer", len(layers))
    y = figures.axis("share of the change", tickformat=".0%")
    shapes = [figures.band(carrying[0] - 0.5, carrying[-1] + 0.5)] if carrying else []
    about = About(
        "layers",
        f"Which layers carry the change in “{token.label}”",
        f"Patching: one layer's output {patching}.",
        "The line is how much of the change that brings back, and a bar is what one layer adds to it."
        + (" The grey stretch adds most of it." if carrying else ""),
    )
    return blocks.box(
        "stack",
        figures.figure("The change by layer", data, x, y, 240, about=about, shapes=shapes),
        caption(f"{about.method} {about.scale}"),
    )


def _lens(token: ChangedToken, inside: Inside) -> Block:
    if not inside.lens:
        return caption("This model has no logit lens.")
    layers = range(len(inside.lens))

    def line(side: str, colour: str, dash: str) -> figures.Spec:
        tops = [figures.escaped(getattr(each, f"top_{side}")) for each in inside.lens]
        hover = "layer %{x}: %{y:.1%}<br>its top guess: %{text}"
        chances = [getattr(each, side) for each in inside.lens]
        return figures.line(layers, chances, colour, dash, name=side, text=tops, hovertemplate=hover)

    data = [line("before", figures.GREY, "dot"), line("after", figures.BLUE, "solid")]
    x = figures.index_axis("layer", len(layers))
    y = figures.axis("probability", tickformat=".0%", rangemode="tozero")
    last = inside.lens[-1]
    guess = "is still" if last.top_before == last.top_after else f"was “{last.top_before}”, and is"
    about = About(
        "lens",
        f"From which layer “{token.label}” is predicted",
        "The logit lens reads a prediction from each layer, as if it were the last.",
        f"A line is the probability of “{token.label}”.",
    )
    return blocks.box(
        "stack",
        figures.figure("The lens of both", data, x, y, 240, about=about),
        caption(f"{about.method} {about.scale} The last layer's top guess {guess} “{last.top_after}”."),
    )


def _heads(state: ChangesState, token: ChangedToken, inside: Inside) -> Iterator[Child]:
    order = ranked(inside.heads)
    if not order or order[0][0] < inside.heads_error:
        least = blocks.percent(inside.heads_error)
        still = f"No head moved as much as {least} of its attention; less is too small to tell."
        yield caption(still if order else "This model has no attention maps.")
        return
    chosen = (cell for cell in order if state.part and cell[1:] == (state.part.layer, state.part.head))
    value, layer, head = next(chosen, order[0])
    most = blocks.listed(
        [f"head {number} of layer {at}" for moved, at, number in order[:3] if moved >= inside.heads_error]
    )
    yield Text(f"The heads whose attention moved most: {most}.", "subtitle")
    about = About(
        "heads",
        f"How far each head's attention moved, where “{token.label}” is predicted",
        "The total variation between the head's attention before and after.",
        "A cell is the share of a head's attention that went to other tokens.",
    )
    yield model_grid("How far each head's attention moved", inside.heads, "part", (layer, head), about=about)
    yield blocks.row(
        caption(
            f"Head {layer}.{head} moved {blocks.percent(value)} of its attention to other tokens"
            + ("." if value >= inside.heads_error else ", which is too small to tell from rounding.")
        ),
        Button("Open it in Attention", "open_attention", {"layer": layer, "head": head}, style="quiet"),
    )


def _switching_off(state: ChangesState, found: Findings, token: ChangedToken, position: int) -> Iterator[Child]:
    carrying = list(sentences.carrying_layers(token))
    others = [layer for layer in range(len(token.recovered)) if layer not in carrying]
    offers = {"Those that carry it": carrying, "All others": others} if carrying and others else {}
    yield blocks.box(
        "row actions",
        controls.text(state, "off", placeholder="0-9, 12", submit="switch_off"),
        Button("See what is left", "switch_off"),
        prices.slot("switch_off"),
        *(
            Button(label, "switch_off", assign={"off": asking.as_ranges(layers)}, style="chip")
            for label, layers in offers.items()
        ),
    )
    if (left := found.remainder) and position < len(left.logp):
        yield Text(f"{sentences.about_remainder(left, token, position)} The reply is then:")
        yield blocks.box("bubble assistant", Text(left.text.strip() or "(empty)", "message"))
