"""The circuit's card: its finding, the slider, the picture, and what is chosen in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenglass.runtime.causes.records import Faithfulness, ScoredEdge
from tokenglass.ui.framework import blocks, controls, figures, prices
from tokenglass.ui.framework.block_types import About, Block, Button, Slot, Text
from tokenglass.ui.framework.blocks import Child, caption, percent
from tokenglass.ui.tabs.causes.graph import close_up, names, sentences
from tokenglass.ui.tabs.causes.graph.picture import picture
from tokenglass.ui.tabs.causes.graph.records import DrawnCircuit
from tokenglass.ui.tabs.causes.metrics import METRICS
from tokenglass.ui.tabs.causes.state import CausesState
from tokenglass.ui.tabs.causes.writers import next_tokens

_LISTED_EDGES = 6
_SCORING = "Edges are ranked by attribution patching with integrated gradients (EAP-IG)"


def draw(state: CausesState, found: DrawnCircuit) -> Iterator[Child]:
    place = found.place(state.size)
    point = found.curve[place]
    edges = found.edges[: point.edges]
    yield blocks.takeaway(sentences.verdict(found, point))
    yield from warnings(found)
    yield blocks.box(
        "row sizing",
        controls.stops(state, "size", [f"{each.edges:,}" for each in found.curve], fallback=place),
        Text("Faithfulness, measured", "setting"),
        replace(blocks.meter(point.faithfulness), fraction=min(max(point.faithfulness, 0), 1)),
    )
    beside = blocks.box("stack close-up", *close_up.draw(state, found, edges), *_chosen(state, found))
    yield blocks.box("circuit", replace(picture(found, edges), about=_about(state, found, point)), beside)
    yield caption(_answers(state) + sentences.how_measured(found, point, state.pair_count))
    yield blocks.fold("sizes", "Faithfulness at every size", state.open, lambda: _curve(state, found, point))


def warnings(found: DrawnCircuit) -> list[Block]:
    return [blocks.warning(sentence) for sentence in (*found.notes, sentences.slight_gap(found)) if sentence]


def _about(state: CausesState, found: DrawnCircuit, point: Faithfulness) -> About:
    return About(
        "circuit",
        f"A circuit of {blocks.counted(point.edges, 'edge')}, with a faithfulness of {percent(point.faithfulness)}",
        f"{_SCORING} on the {METRICS[found.metric].name}, over {blocks.counted(state.pair_count, 'pair')} of prompts. "
        f"Faithfulness is measured with the other {found.total_edges - point.edges:,} edges patched.",
        f"{_answers(state)}Information flows upwards. The thickest edge has a score of {found.edges[0].score:+.3g}.",
    )


def _answers(state: CausesState) -> str:
    """A file or a download has no boxes that name them. As typed, since a link may lack the attribution."""
    typed = state.origin.form if state.origin else None
    named = typed if typed and typed.right and typed.wrong else state.attribution
    if not (named and named.right and named.wrong):
        return ""
    subject = "In the first pair, the right answer" if state.pair_count > 1 else "The right answer"
    return f"{subject} is {blocks.excerpt(named.right)} and the wrong one {blocks.excerpt(named.wrong)}. "


def _chosen(state: CausesState, found: DrawnCircuit) -> Iterator[Child]:
    edges = state.chosen_edges()
    if not edges:
        return
    is_one = len(edges) == 1
    test = state.edge_test if state.edge_test and state.edge_test.ids == list(map(names.edge_id, edges)) else None
    yield blocks.box(
        "stack chosen-edges",
        Text(f"{blocks.counted(len(edges), 'edge')} chosen", "subtitle"),
        _listed(state, edges),
        caption(sentences.estimate(found, edges)),
        blocks.box(
            "row actions",
            Button(
                "Patch it" if is_one else "Patch them",
                "patch_edges",
                hint="Run the first prompt, with the second prompt's values on these edges",
            ),
            Button(
                "Keep only it" if is_one else "Keep only them",
                "keep_edges",
                hint="Run the first prompt, with the second prompt's values on all other edges",
            ),
            prices.slot("patch_edges"),
            Button("Clear", assign={"chosen": []}, style="quiet", hint="Choose no edge"),
            Slot("earlier"),
        ),
        Text(sentences.patched(test), "verdict") if test else None,
        next_tokens(test.next, "It would then write") if test else None,
    )


def _listed(state: CausesState, edges: Sequence[ScoredEdge]) -> Block:
    more = len(edges) - _LISTED_EDGES
    chips = (close_up.edge_button(state, edge, f"{names.edge_label(edge)} ✕") for edge in edges[:_LISTED_EDGES])
    return blocks.box("row choices", *chips, caption(f"and {more:,} more") if more > 0 else None)


def _curve(state: CausesState, found: DrawnCircuit, point: Faithfulness) -> Iterator[Block]:
    sizes = [each.edges for each in found.curve]
    shares = [each.faithfulness for each in found.curve]
    line = figures.line(sizes, shares, hovertemplate="%{x} edges: %{y:.0%}<extra></extra>")
    mark = {"type": "line", "x0": point.edges, "x1": point.edges, "y0": 0, "y1": 1, "line": {"color": figures.GREY}}
    about = About(
        "faithfulness",
        "Faithfulness by the number of edges",
        f"{_SCORING}. Each point is a run on {blocks.counted(state.pair_count, 'pair')} with all other edges patched.",
        "100% is the first prompt's answer, and 0% the second's. The upright line marks the circuit that is drawn.",
    )
    y = figures.axis("faithfulness", tickformat=".0%")
    yield figures.figure("Faithfulness", [line], figures.axis("edges"), y, 240, shapes=[mark], about=about)
    yield caption(f"{about.method} {about.scale}")
