"""What a run predicts: the next token, and the lens through the layers."""

import numpy as np

from tokenglass.runtime.attention.record import Run
from tokenglass.service import lens
from tokenglass.service.services import services
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Block, Button, Pick
from tokenglass.ui.framework.blocks import Cell, Child, caption, chip, percent, quoted
from tokenglass.ui.tabs import certainty, lens_choice
from tokenglass.ui.tabs.attention.map_figures import Focus

_GRID_POSITIONS = 12


def next_tokens(focus: Focus, followed: int) -> list[Block]:
    run = focus.run
    query = focus.query
    candidates = lens.candidates(run, query, count=8)
    is_last = query == len(run.tokens) - 1
    before = lens.distribution(run.baseline, query) if run.baseline else None
    if run.baseline:  # what the baseline wanted most stays in view, however far it has fallen
        now = lens.distribution(run, query)
        listed = {candidate.token.id for candidate in candidates[:6]}
        fallen = [old.token for old in lens.candidates(run.baseline, query, count=2) if old.token.id not in listed]
        vocabulary = services.catalogue.model(run.model).vocabulary
        candidates = candidates[:6] + [vocabulary.candidate(token.id, float(now[token.id])) for token in fallen]
    if not is_last and all(candidate.token.id != run.tokens[query + 1].id for candidate in candidates):
        actual = run.tokens[query + 1].id  # what the text goes on with is listed too, however unlikely
        probability = float(lens.distribution(run, query)[actual])
        candidates = [*candidates[:7], services.catalogue.model(run.model).vocabulary.candidate(actual, probability)]
    rows = []
    for candidate in candidates:
        token = candidate.token
        cells: list[Cell] = [chip(token.label, assign={"followed": token.id}, hint="Follow it through the layers")]
        if before is not None:
            cells.append(blocks.meter(before[token.id]))
        take = Button("Append" if is_last else "Branch", "append", args={"token_id": token.id}, style="quiet")
        rows.append([*cells, blocks.meter(candidate.prob), take])
    header = ["Probability"] if before is None else ["Before ablation", "After"] if run.ablated else ["Base", "Adapted"]
    sentence = (
        f"After {quoted(run.tokens[query])} the model gives {quoted(candidates[0].token)} "
        f"{percent(candidates[0].prob)}."
    )
    if run.baseline:
        sentence += _changes(run, run.baseline, query, followed)
    if not is_last:
        sentence += " Branch cuts the text there and takes that token."
    return [blocks.table("Next token", ["Token", *header, ""], rows), caption(sentence)]


def _changes(run: Run, baseline: Run, query: int, followed: int) -> str:
    """What the ablation, or else the adapters, did to the token that led without them, and to the followed one."""
    before = lens.distribution(baseline, query)
    after = lens.distribution(run, query)
    vocabulary = services.catalogue.model(run.model).vocabulary
    moves = [
        moved(quoted(vocabulary.candidate(token_id, 0).token), float(before[token_id]), float(after[token_id]))
        for token_id in dict.fromkeys([int(before.argmax()), followed])
    ]
    heads = certainty.some([f"{layer}.{head}" for layer, head in run.ablated])
    return f" {f'Zeroing {heads}' if run.ablated else 'Adapting the model'} {', and '.join(moves)}."


def moved(name: str, before: float, after: float) -> str:
    """With as many digits as it takes to show a change, up to three."""
    for digits in (2, 3):
        then, now = (
            f"{np.format_float_positional(100 * prob, digits, fractional=False, trim='-')}%" for prob in (before, after)
        )
        if then != now:
            return f"{'raises' if after > before else 'lowers'} {name} from {then} to {now}"
    return f"leaves {name} at {now}"


def lens_table(focus: Focus, followed: int, lens_id: str | None = None) -> list[Block]:
    run = focus.run
    vocabulary = services.catalogue.model(run.model).vocabulary
    column = lens.column(run, focus.query, followed, lens_id)
    base = lens.column(run.baseline, focus.query, column.followed, lens_id) if run.baseline else None
    token = vocabulary.candidate(column.followed, 0).token

    def top(source: lens.Column, layer: int, count: int) -> list[Cell]:
        pairs = zip(source.top_ids[layer, :count].tolist(), source.top_probs[layer].tolist(), strict=False)
        return [
            chip(f"{vocabulary.candidate(token_id, prob).token.label} {percent(prob)}", prob, {"followed": token_id})
            for token_id, prob in pairs
        ]

    rows = [
        [
            str(layer),
            *top(column, layer, 1 if base else 3),
            *([*top(base, layer, 1), f"{column.probs[layer] - base.probs[layer]:+z.2%}"] if base else []),
            f"{column.ranks[layer]:,}",
        ]
        for layer in reversed(range(len(run.layers)))
    ]
    header = ["Top", "Baseline's top", f"Change for {quoted(token)}"] if base else ["Top", "Second", "Third"]
    layers = range(len(run.layers))
    lines = [figures.line(layers, column.ranks, name="this run")]
    if base:
        lines.append(figures.line(layers, base.ranks, figures.GREY, "dot", name="baseline"))
    rank = figures.axis("rank", type="log", autorange="reversed", dtick=1)
    behind = np.flatnonzero(column.ranks > 1)
    settled = int(behind[-1]) + 1 if len(behind) else 0
    fate = f"leads from layer {settled} on" if settled < len(layers) else f"ends at rank {column.ranks[-1]:,}"
    method = f"Each layer's output is read as a next token through {'a fitted' if lens_id else 'the plain'} lens."
    subject = f"The rank of {quoted(token)} after {quoted(run.tokens[focus.query])}, layer by layer"
    about = About("rank", subject, method, "Rank 1, at the top, is the likeliest token.")
    x = figures.index_axis("layer", len(layers))
    return [
        blocks.table("Logit lens", ["Layer", *header, "Rank"], rows, len(layers) - 1 - focus.layer.index),
        figures.figure("Rank through the layers", lines, x, rank, 140, pick=Pick(x="layer"), about=about),
        caption(
            f"What the model would say if it stopped at each layer: {quoted(token)} {fate}. Click a token to follow it."
        ),
    ]


def which_lens(focus: Focus, *, is_plain: bool) -> list[Child]:
    run = focus.run
    has_one = lens_choice.id_for(run.model) is not None
    is_changed = bool(run.interventions) or not run.adapter.is_base
    return [
        lens_choice.switch(is_plain) if has_one else lens_choice.offer(run.model),
        lens_choice.explanation(is_fitted=has_one and not is_plain, is_changed=is_changed, is_first=focus.query == 0),
    ]


def lens_grid(focus: Focus, visible: range, lens_id: str | None = None) -> list[Block]:
    run = focus.run
    start = max(visible.start, min(focus.query - _GRID_POSITIONS // 2, visible.stop - _GRID_POSITIONS))
    positions = range(start, min(start + _GRID_POSITIONS, visible.stop))
    by_position = [_grid_column(run, position, lens_id) for position in positions]
    rows: blocks.Rows = [
        [str(layer), *(cells[layer] for cells in by_position)] for layer in reversed(range(len(run.layers)))
    ]
    span = f"positions {positions[0]} to {positions[-1]}" if len(positions) > 1 else f"position {start}"
    return [
        blocks.table("Lens grid", ["Layer", *(run.tokens[position].label for position in positions)], rows),
        caption(
            f"Each layer's top guess for the token after {span}, shaded by its "
            f"probability under the {'fitted' if lens_id else 'plain'} lens. The columns follow the map's window and "
            "the selected token."
        ),
    ]


def _grid_column(run: Run, position: int, lens_id: str | None) -> list[Block]:
    column = lens.column(run, position, None, lens_id)
    vocabulary = services.catalogue.model(run.model).vocabulary
    tops = map(vocabulary.candidate, column.top_ids[:, 0].tolist(), column.top_probs[:, 0].tolist())
    return [
        chip(
            top.token.label,
            top.prob,
            {"layer": layer, "query": position, "key": None, "follow": True},
            percent(top.prob),
        )
        for layer, top in enumerate(tops)
    ]
