"""Runs side by side: what each gained on held-out problems, and how far it moved for that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import About, Figure
from tokenglass.ui.framework.blocks import Child, caption, counted
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.framework.figures import Spec
from tokenglass.ui.viewer.curves import PENS

Runs = Mapping[str, Sequence[Evaluation]]  # by name

INCOMPARABLE = "These runs were measured on other problems, or in another way, so their rewards cannot be compared."

_FEW_PROBLEMS = 8
_SYMBOLS = ("diamond", "circle", "square", "triangle-up")  # one for each run
_ACROSS = {"x": "step", "x2": "kl"}  # each axis, and the field of an evaluation that it shows
_UP = {"y": "reward", "y2": "forgetting"}
_HEIGHT = 480
_SCALE = (
    "Left: the runs step by step. Right: the same points by how far the model has moved, as its KL from the base model "
    "in nats for each token. Below: forgetting, as the rise in loss on four short texts that have nothing to do with "
    "the task. A bar is the 95% interval of the last reward."
)


def draw(runs: Runs, opened: Mapping[str, bool]) -> Child:
    measured = {
        name: kept for name, found in runs.items() if (kept := [each for each in found if each.scored_problems])
    }
    if len(measured) < 2:
        return None
    about = About(
        "compared",
        f"{blocks.listed([f'“{name}”' for name in measured])} compared",
        "Each point is one evaluation, on problems that the run did not train on. Each run is one seed.",
        _SCALE,
    )
    header = ["Run", "Steps", "Held-out reward", "95% interval", "KL", "Forgetting"]
    table = blocks.table("Last evaluations", header, [_row(name, found[-1]) for name, found in measured.items()])
    return result_card(
        "methods",
        "The runs compared",
        blocks.takeaway(sentence(measured)),
        _figure(measured, about),
        caption(f"{_SCALE} Each run is one seed."),
        blocks.fold("ends", "The numbers at the end of each run", opened, lambda: [table]),
    )


def sentence(runs: Runs) -> str:
    last = {name: found[-1] for name, found in runs.items()}
    if len({each.series for each in last.values()}) > 1:
        return INCOMPARABLE
    best, *others = sorted(last, key=lambda name: -last[name].reward)
    count = last[best].scored_problems
    ends = blocks.listed([f"“{name}” at {last[name].reward:.2f}" for name in (best, *others)])
    said = f"On the same {counted(count, 'held-out problem')}, the reward ends for {ends}."
    behind = [f"“{name}”" for name in others if last[name].high < last[best].low]
    if count < _FEW_PROBLEMS:
        return f"{said} So few problems name no winner."
    if len(behind) == len(others):
        return f"{said} The interval of “{best}” lies above {'the other' if len(others) == 1 else 'all the others'}."
    rest = f", but it lies above that of {blocks.listed(behind)}" if behind else ""
    return f"{said} There is no winner: the best one's interval overlaps another's{rest}."


def _figure(runs: Runs, about: About) -> Figure:
    """Four panels: the reward and forgetting, each against the step and against the KL."""
    data = []
    for (name, found), (colour, dash), symbol in zip(runs.items(), PENS, _SYMBOLS, strict=False):
        for (x, across), (y, up) in product(_ACROSS.items(), _UP.items()):
            known = [each for each in found if None not in (getattr(each, across), getattr(each, up))]
            trace = figures.line(
                [getattr(each, across) for each in known],
                [getattr(each, up) for each in known],
                colour,
                dash,
                name=figures.escaped(name, 40),
                legendgroup=name,
                showlegend=(x, y) == ("x", "y"),
                marker={"size": 7, "symbol": symbol},
                text=[f"step {each.step}" for each in known],
                hovertemplate="%{y:.3g} at %{text}",
                xaxis=x,
                yaxis=y,
            )
            data.append(trace)
            if (x, y) == ("x", "y"):
                data.append(_last_interval(found[-1], colour) | {"legendgroup": name})
    last = max(found[-1].step for found in runs.values())
    foot = {"anchor": "free", "position": 0, "zeroline": False, "exponentformat": "e"}
    step = figures.index_axis("step", 2 * last, domain=[0, 0.48], **foot)
    reward = figures.axis("held-out reward", domain=[0.34, 1], rangemode="tozero", exponentformat="e")
    figure = figures.figure("methods compared", data, step, reward, _HEIGHT, about=about)
    axes = {
        "xaxis2": figure.layout["xaxis"] | figures.axis("KL from the base", domain=[0.54, 1], dtick=None),
        "yaxis2": figure.layout["yaxis"] | figures.axis("forgetting", domain=[0, 0.26], nticks=4),
    }
    return replace(figure, layout={**figure.layout, **axes})


def _last_interval(last: Evaluation, colour: str) -> Spec:
    bar = {"mode": "lines", "line": {"color": colour, "width": 6}, "opacity": 0.35}
    return figures.line([last.step] * 2, [last.low, last.high], showlegend=False, hoverinfo="skip") | bar


def _row(name: str, last: Evaluation) -> list[str]:
    kl = "not measured" if last.kl is None else f"{last.kl:.3f}"
    forgetting = "not measured" if last.forgetting is None else f"{last.forgetting:+.3f}"
    return [name, str(last.step), f"{last.reward:.2f}", f"{last.low:.2f} to {last.high:.2f}", kl, forgetting]
