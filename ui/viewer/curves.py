"""The curves of up to four logs as one figure: the reward, and below it a panel for each other quantity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from tokenglass.rl.logs.digest import Digest
from tokenglass.rl.logs.findings import Finding
from tokenglass.rl.logs.metrics import Metric
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.ui.framework import figures
from tokenglass.ui.framework.block_types import About, Assign, Figure, Pick, Zoom
from tokenglass.ui.framework.figures import BLUE, GREY, ORANGE, PURPLE, Spec
from tokenglass.ui.viewer import smoothing
from tokenglass.ui.viewer.quantities import GROUPS, ON_TOP, Quantity, evidence, quantities

KIND_NAMES = {"mixed": "mixed", "all_high": "all high", "all_low": "all low"}

_GREEN = "rgb(30,150,120)"
_RED = "rgb(214,48,49)"
PENS = ((BLUE, "solid"), (PURPLE, "dash"), (_GREEN, "dot"), (GREY, "dashdot"))  # one for each run
_KIND_COLOURS = (BLUE, _GREEN, GREY)
# In pixels:
_LARGE = 230
_NEARLY_ALONE = 290  # with at most two small panels
_SMALL = 62
_TITLE = 28
_AXIS = 44


@dataclass(frozen=True)
class Plotted:
    name: str
    log: Log
    summed: Digest | None = None
    step_field: str | None = "view.step"  # in the tab's state, which a click on a step sets
    on_step: Assign | None = None  # what else that click sets

    @property
    def evaluations(self) -> Sequence[Evaluation]:
        return self.log.run.evaluations if self.log.run else []

    @cached_property
    def offered(self) -> dict[str, Quantity]:
        return quantities(self.log, self.summed.weights if self.summed else None)


@dataclass(frozen=True)
class Look:
    """How the curves are drawn."""

    strength: str = smoothing.USUAL
    span: tuple[int, int] | None = None  # the first and last step, if not all are shown
    step: int | None = None
    findings: Sequence[Finding] = ()
    marked: str | None = None  # the kind of finding that was asked for
    zoom: Zoom | None = None

    def inside(self, curve: Metric) -> slice:
        if self.span is None:
            return slice(None)
        return slice(*np.searchsorted(curve.steps, [self.span[0], self.span[1] + 1]))


def told_apart(name: str, other: str, letters: int = 36) -> str:
    """A long name is cut so that the place where it differs from the other one stays."""
    if len(name) <= letters:
        return name
    alike = next((at for at, (ours, theirs) in enumerate(zip(name, other, strict=False)) if ours != theirs), len(other))
    start = min(max(alike - letters // 3, 0), len(name) - letters + 1)
    return f"…{name[start:]}" if start else name


def stack(runs: Sequence[Plotted], keys: Sequence[str], look: Look, about: About | None) -> Figure:
    """`keys` name the panels below the reward's. All share one step axis, and one cursor."""
    run = runs[0]
    has_reward = any(each.offered.keys() & ON_TOP or each.evaluations for each in runs)
    panels = ["reward", *keys] if has_reward or not keys else list(keys)
    heights = [_LARGE if len(panels) > 3 else _NEARLY_ALONE, *[_SMALL] * (len(panels) - 1)]
    whole = sum(heights) + _TITLE * len(panels)
    data: list[Spec] = []
    shapes, annotations = _stage_marks(run, look)
    axes: dict[str, Spec] = {}
    top = whole
    for place, (key, height) in enumerate(zip(panels, heights, strict=True)):
        number = str(place + 1) if place else ""
        top -= _TITLE
        data += [trace | {"yaxis": f"y{number}"} for trace in _panel(runs, key, look)]
        axes[f"yaxis{number}"] = _y_axis(runs, key, height) | {"domain": [(top - height) / whole, top / whole]}
        annotations.append(_title(runs, key, f"y{number} domain"))
        top -= height
    first = min((trace["x"][0] for trace in data if trace["x"]), default=0)
    last = max((max(trace["x"]) for trace in data if trace["x"]), default=0)
    for place, key in enumerate(panels):
        bars, labels = _finding_marks(run, key, f"y{place + 1 if place else ''} domain", look, (first, last))
        shapes += bars
        annotations += labels
    if look.step is not None and first <= look.step <= last:
        shapes.append(_upright(look.step, "solid"))
    margin = max(0.5, (last - first) / 100)
    cursor = {"showspikes": True, "spikemode": "across", "spikethickness": 1, "spikedash": "dot", "spikecolor": GREY}
    x = figures.index_axis("step", last - first, anchor="free", position=0, zeroline=False, **cursor)
    x["range"] = [first - margin, last + margin]
    pick = Pick(x=run.step_field, assign=run.on_step) if run.step_field else None
    figure = figures.figure("reward", data, x, {}, whole + _AXIS, about=about, shapes=shapes, pick=pick, zoom=look.zoom)
    named = sum(trace.get("showlegend", True) for trace in data)
    layout = {name: figure.layout["yaxis"] | axis for name, axis in axes.items()} | {
        "annotations": annotations,
        "showlegend": named > 1,
        "legend": figure.layout["legend"] | {"traceorder": "normal"},
        "hovermode": "x",
        "hoversubplots": "axis",
    }
    return replace(figure, layout={**figure.layout, **layout})


def _quantity(runs: Sequence[Plotted], key: str) -> Quantity | None:
    return next((run.offered[key] for run in runs if key in run.offered), None)


def _y_axis(runs: Sequence[Plotted], key: str, height: int) -> Spec:
    quantity = _quantity(runs, key)
    axis = {"anchor": "x", "fixedrange": True, "nticks": 3 if height == _SMALL else 6, "exponentformat": "e"}
    if quantity and quantity.is_share:
        return axis | {"tickformat": ".3~%", "rangemode": "tozero"} | ({"range": [0, 1]} if key == GROUPS else {})
    return axis | ({} if key == "reward" else {"rangemode": "tozero"})


def _title(runs: Sequence[Plotted], key: str, yref: str) -> Spec:
    quantity = _quantity(runs, key)
    text = f"<b>{figures.escaped(quantity.title, 48) if quantity else 'Reward'}</b>"
    if key == GROUPS:
        pairs = zip(_KIND_COLOURS, KIND_NAMES.values(), strict=True)
        text = "<b>Rewards in a group</b>: " + " ".join(
            f'<span style="color:{ink}">■</span> {name}' for ink, name in pairs
        )
    elif quantity and quantity.source and quantity.source != key and len(quantity.title + quantity.source) < 42:
        text += f"  {figures.escaped(quantity.source, 48)}"
    place = {"xref": "paper", "x": 0, "xanchor": "left", "yref": yref, "y": 1, "yanchor": "bottom"}
    return {"text": text, "showarrow": False, "font": {"size": 12}} | place


def _panel(runs: Sequence[Plotted], key: str, look: Look) -> Iterator[Spec]:
    quantity = _quantity(runs, key)
    for run, (colour, dash) in zip(runs, PENS, strict=False):
        beside = next((other for other in runs if other is not run), None)
        prefix = f"{figures.escaped(told_apart(run.name, beside.name), 36)}: " if beside else ""
        own = run.offered.get(key)
        if key == GROUPS:
            yield from _kinds(run, look) if own and run is runs[0] else ()
        elif own and quantity and own.title == quantity.title:  # a length in tokens is not laid over one in characters
            name = prefix + ("training" if key == "reward" else figures.escaped(own.title, 48))
            style: Spec = {"name": name, "showlegend": key == "reward"}
            if key == "reward" and run.evaluations:  # the held-out reward is what the sentence speaks of
                style["opacity"] = 0.45
            yield from _lines(
                own.curve, replace(look, strength="none") if key == "learning_rate" else look, colour, dash, style
            )
        if key == "reward":
            yield from _held_out(run, look, colour, dash, prefix)


def _trace(steps: np.ndarray, values: np.ndarray, colour: str, dash: str = "solid", **settings: object) -> Spec:
    heights = [float(f"{value:.5g}") if np.isfinite(value) else None for value in values.tolist()]
    return figures.line(steps.tolist(), [], colour, dash, **settings) | {"y": heights}


def _lines(curve: Metric, look: Look, colour: str, dash: str, style: Spec) -> Iterator[Spec]:
    steps = curve.steps[look.inside(curve)]
    values = curve.values[look.inside(curve)].astype(float)
    raw = smoothing.extremes(values)
    if (size := smoothing.window(values, look.strength)) > 1:
        faint: Spec = {"name": f"{style['name']} (raw)", "showlegend": False, "hoverinfo": "skip", "opacity": 0.25}
        yield _trace(steps[raw], values[raw], colour, mode="lines", line={"color": colour, "width": 1}, **faint)
        at = smoothing.evenly(len(values))
        line = _trace(steps[at], smoothing.smoothed(values, size)[at], colour, dash, mode="lines", **style)
        logged = [f"{value:.4g}" for value in values[at].tolist()]
        yield line | {"text": logged, "hovertemplate": "%{y:.3g}, raw %{text}<extra></extra>"}
    else:
        mode = "lines+markers" if len(raw) <= 40 else "lines"
        yield _trace(steps[raw], values[raw], colour, dash, mode=mode, hovertemplate="%{y:.4g}<extra></extra>", **style)
    if len(broken := smoothing.not_finite(values)):
        height = np.full(len(broken), values[np.isfinite(values)].max(initial=0))
        cross = {"symbol": "x", "size": 9, "color": _RED}
        about: Spec = {"name": f"{style['name']} (not finite)", "showlegend": False, "hoverinfo": "skip"}
        yield _trace(steps[broken], height, _RED, mode="markers", marker=cross, cliponaxis=False, **about)


def _kinds(run: Plotted, look: Look) -> Iterator[Spec]:
    assert run.summed is not None
    inside = look.inside(run.offered[GROUPS].curve)
    counts = run.summed.counts[inside]
    shares = counts / counts.sum(axis=1, keepdims=True)
    at = smoothing.evenly(len(shares))
    # Shares have no raw line behind them, so a long run is averaged even where nothing else is.
    strength = "light" if look.strength == "none" and len(at) < len(shares) else look.strength
    size = max(smoothing.window(share, strength) for share in shares.T)
    for share, colour, name in zip(shares.T, _KIND_COLOURS, KIND_NAMES.values(), strict=True):
        area: Spec = {
            "stackgroup": "kinds",
            "mode": "lines",
            "line": {"width": 0, "color": colour},
            "showlegend": False,
        }
        hover = {"hovertemplate": "%{y:.0%} mixed<extra></extra>"} if name == "mixed" else {"hoverinfo": "skip"}
        heights = smoothing.smoothed(share, size)[at]
        yield _trace(run.log.steps[inside][at], heights, colour, name=name, **area, **hover)


def _held_out(run: Plotted, look: Look, colour: str, dash: str, prefix: str) -> Iterator[Spec]:
    """A line is broken where a stage changed what is measured."""

    def points(steps: Sequence[int], values: Sequence[float], name: str, symbol: str, is_first: bool = True) -> Spec:
        style: Spec = {
            "line": {"color": colour, "width": 2.5 if symbol == "diamond" else 1, "dash": dash},
            "marker": {"size": 8, "symbol": symbol},
            "showlegend": is_first,
        }
        hover = f"{name} %{{y:.3g}} at step %{{x}}<extra></extra>"
        return _trace(np.array(steps), np.array(values), colour, name=prefix + name, hovertemplate=hover, **style)

    if logged := run.offered.get("evaluation"):
        inside = look.inside(logged.curve)
        at = smoothing.extremes(logged.curve.values[inside])
        yield points(
            logged.curve.steps[inside][at].tolist(), logged.curve.values[inside][at].tolist(), "evaluation", "diamond"
        )
    shown = [each for each in run.evaluations if look.span is None or look.span[0] <= each.step <= look.span[1]]
    for number, (_, series) in enumerate(groupby(shown, lambda each: each.series)):
        found = list(series)
        steps = [each.step for each in found]
        lows = [each.low for each in found]
        yield figures.between(steps, lows, [each.high for each in found], colour, f"{prefix}held out")
        yield points(steps, [each.reward for each in found], "held out", "diamond", not number)
        if checks := {each.step: each.check for each in found if each.check is not None}:
            yield points(list(checks), list(checks.values()), "held-out check", "circle-open", not number)


def _upright(step: float, dash: str) -> Spec:
    line = {"color": GREY, "width": 1, "dash": dash}
    return {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": step, "x1": step, "line": line}


def _stage_marks(run: Plotted, look: Look) -> tuple[list[Spec], list[Spec]]:
    """A line where each later stage begins, with its method."""
    stages = run.log.run.stages[1:] if run.log.run else []
    begun = {stage.first_step - 1: stage.method for stage in stages}
    shown = {step: method for step, method in begun.items() if not look.span or look.span[0] <= step <= look.span[1]}
    place = {"xanchor": "left", "yref": "y domain", "y": 0, "yanchor": "bottom", "showarrow": False}
    labels = [place | {"x": step, "text": f"then {figures.escaped(method, 24)}"} for step, method in shown.items()]
    return [_upright(step, "dash") for step in shown], labels


def _finding_marks(
    run: Plotted, key: str, yref: str, look: Look, ends: tuple[int, int]
) -> tuple[list[Spec], list[Spec]]:
    """A bar over each finding's steps, with its number. Only a brief one, or the one asked for, is shaded."""
    shapes = []
    numbers: dict[int, list[str]] = {}
    length = max(ends[1] - ends[0], 1)
    for number, finding in enumerate(look.findings, 1):
        if key not in ("reward" if name in ON_TOP else name for name in evidence(finding, run.offered)):
            continue
        first = ends[0] if finding.first_step is None else max(finding.first_step, ends[0])
        last = ends[1] if finding.last_step is None else min(finding.last_step, ends[1])
        if first > last:
            continue
        room = max(0.5, length / 400)
        edges = {"x0": first - room, "x1": last + room, "yref": yref, "y1": 1}
        shapes.append({"type": "line", "y0": 1, "line": {"color": ORANGE, "width": 3, "dash": "dot"}} | edges)
        if finding.kind == look.marked or last - first < length / 10:
            shade = "rgba(230,120,20,0.22)" if finding.kind == look.marked else "rgba(230,120,20,0.1)"
            shapes.append({"type": "rect", "y0": 0, "line": {"width": 0}, "fillcolor": shade, "layer": "below"} | edges)
        near = next((step for step in numbers if abs(step - last) < length / 12), last)
        numbers.setdefault(near, []).append(str(number))
    style = {"yref": yref, "y": 1, "yanchor": "top", "showarrow": False, "bgcolor": "rgba(230,120,20,0.45)"}
    labels = [
        style
        | {
            "x": step,
            "xanchor": "right" if step - ends[0] > length / 12 else "left",
            "text": f"<b>{', '.join(listed)}</b>",
        }
        for step, listed in numbers.items()
    ]
    return shapes, labels
