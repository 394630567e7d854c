"""What the page says of a circuit, of its heads, and of edges that were patched."""

from collections.abc import Sequence

from tokenglass.runtime.causes.nodes import EMBED, LOGITS
from tokenglass.runtime.causes.records import CircuitHead, Faithfulness, FoundCircuit, PatchedEdges, ScoredEdge
from tokenglass.ui.framework.blocks import counted, listed, percent
from tokenglass.ui.tabs import certainty
from tokenglass.ui.tabs.causes.graph import names
from tokenglass.ui.tabs.causes.graph.layout import depth
from tokenglass.ui.tabs.causes.graph.records import ENOUGH
from tokenglass.ui.tabs.causes.metrics import METRICS
from tokenglass.ui.tabs.causes.verdicts import token_at

_LITTLE = 0.5
_OVERSHOOT = 1.1
_SETBACK = 0.15
_NOISY = 0.1  # of the gap
_NOTABLE_SHARE = 0.1


def _least_share(found: FoundCircuit) -> float:
    """From which a share of the gap is worth a claim."""
    gap = abs(found.clean - found.corrupt)
    return certainty.least(found.error / gap) if gap else float("inf")


def is_connected(edges: Sequence[ScoredEdge]) -> bool:
    """Whether they hold a path from the embedding to the logits."""
    reached = {EMBED}
    for edge in sorted(edges, key=lambda edge: depth(names.node_of(edge.source))):
        if names.node_of(edge.source) in reached:
            reached.add(names.node_of(edge.reader).owner)
    return LOGITS in reached


def verdict(found: FoundCircuit, point: Faithfulness) -> str:
    share = point.faithfulness
    low, high = sorted((found.clean, found.corrupt))
    change = "flips" if low < -found.error and high > found.error else "shifts"
    subject = f"The second prompt {change} the answer. These {point.edges:,} of the model's {found.total_edges:,} edges"
    if abs(share) < _least_share(found):
        why = "" if is_connected(found.edges[: point.edges]) else ": no path in them leads from the input to the answer"
        return f"{subject} bring back none of that swing{why}.{_at_larger_sizes(found, point)}"
    if share < 0:
        sentence = f"{subject} push it further the same way, by {percent(-share)} of that swing."
        return f"{sentence} This circuit does not explain it.{_at_larger_sizes(found, point)}"
    sentence = f"{subject} alone bring back {percent(share)} of that swing."
    if share < _LITTLE:
        sentence += " That is under half, so this circuit explains little of it."
        return sentence + _at_larger_sizes(found, point)
    if share > _OVERSHOOT:
        return f"{sentence} They overshoot, because the edges that are left out work against them."
    worst = min((other for other in found.curve if other.edges >= point.edges), key=lambda other: other.faithfulness)
    if min(share, 1) - worst.faithfulness > _SETBACK:
        return f"{sentence} That is fragile: with {worst.edges:,} edges it falls to {percent(worst.faithfulness)}."
    return sentence if share >= ENOUGH else f"{sentence} The rest needs edges that are left out."


def _at_larger_sizes(found: FoundCircuit, point: Faithfulness) -> str:
    larger = [other for other in found.curve if other.edges > point.edges]
    if enough := next((other for other in larger if other.faithfulness >= _LITTLE), None):
        return f" With {enough.edges:,} edges it is {percent(enough.faithfulness)}."
    return f" No circuit of up to {larger[-1].edges:,} edges that was tried reaches half." if larger else ""


def slight_gap(found: FoundCircuit) -> str:
    gap = abs(found.clean - found.corrupt)
    metric = METRICS[found.metric]
    if gap >= max(metric.slight, found.error / _NOISY):
        return ""
    return (
        f"The two prompts get nearly the same answer: they are only {gap:.2g} {metric.unit} apart. Shares of so small "
        "a difference say little about the model. Try a second prompt that changes the answer."
    )


def how_measured(found: FoundCircuit, point: Faithfulness, pairs: int) -> str:
    metric = METRICS[found.metric]
    sentence = (
        f"An edge is one part's output being read by a later part. The {metric.name}, {metric.meaning}, is "
        f"{found.clean:+.2f} on the first prompt and {found.corrupt:+.2f} on the second. With the second prompt's "
        f"values on every edge but these {point.edges:,}, it is {point.value:+z.2f}."
    )
    return sentence + certainty.over_pairs(pairs) + certainty.rounding(found.error, metric.unit)


def behaviour(head: CircuitHead) -> str:
    if head.behaviour:
        share = head.shares.get(head.behaviour)
        looks = "It looks at" if share is None else f"{percent(share)} of its attention goes to"
        return f"{looks} {names.BEHAVIOURS[head.behaviour].looks_at}."
    notable = [f"{name} {percent(share)}" for name, share in head.shares.items() if share >= _NOTABLE_SHARE]
    shares = f" The shares of its attention: {listed(notable)}." if notable else ""
    return f"It has no name, as no one behaviour is clear.{shares}"


def attention(head: CircuitHead, tokens: Sequence[str]) -> str:
    def most(start: int) -> str:
        top = max(head.attention[start:], key=abs)
        looked_at = [at for at, weight in enumerate(head.attention) if weight == top and at >= start]
        keys = ["itself" if at == head.position else token_at(tokens, at) for at in looked_at]
        return f"{percent(top)} of its attention to {'each of ' * (len(keys) > 1)}{certainty.some(keys)}"

    sentence = f"It matters most at {token_at(tokens, head.position)}. From there it gives {most(0)}."
    first, *others = map(abs, head.attention)
    if others and first > max(others):
        sentence += f" Heads often rest on the first token. Next it gives {most(1)}."
    return sentence


def estimate(found: FoundCircuit, edges: Sequence[ScoredEdge]) -> str:
    total = sum(edge.score for edge in edges)
    scores = "Its score estimates that patching it" if len(edges) == 1 else "Their scores estimate that patching them"
    return f"{scores} would {'lower' if total >= 0 else 'raise'} the {METRICS[found.metric].name} by {abs(total):.2g}."


def patched(test: PatchedEdges) -> str:
    metric = METRICS[test.metric].name
    edges = "this edge" if test.edges == 1 else f"these {counted(test.edges, 'edge')}"
    start = test.corrupt if test.keep else test.clean
    side = "second" if test.keep else "first"
    doing = f"keeping only {edges}" if test.keep else f"patching {edges}"
    if abs(test.value - start) < (least := certainty.least(test.error)):
        return f"Measured: {doing} leaves the {metric} within {least:.2g} of the {side} prompt's, {start:+.2f}."
    change = f"{'lowers' if test.value < start else 'raises'} the {metric} by {abs(test.value - start):.2f}"
    sentence = f"Measured: {doing} {change}, from the {side} prompt's {start:+.2f} to {test.value:+z.2f}."
    if test.keep and test.faithfulness is not None:
        sentence += f" That is a faithfulness of {percent(test.faithfulness)}."
    return sentence
