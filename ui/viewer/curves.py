"""A log's curves, with another log's laid over them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby

import numpy as np

from tokenglass.rl.logs.digest import Digest, means
from tokenglass.rl.logs.record import Log
from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import Block, Figure, Pick
from tokenglass.ui.framework.figures import BLUE, GREY, ORANGE, PURPLE, Spec

KIND_NAMES = {"mixed": "mixed", "all_high": "all high", "all_low": "all low"}

_MOST_POINTS = 400
_MOST_PARTS = 8
_GREEN = "rgb(30,150,120)"


@dataclass(frozen=True)
class Plotted:
    name: str
    log: Log
    summed: Digest
    step_field: str = "view.step"  # in the tab's state, which a click on a step sets

    @property
    def evaluations(self) -> Sequence[Evaluation]:
        return self.log.run.evaluations if self.log.run else []

    def line(self, values: np.ndarray, colour: str, dash: str = "solid", **settings: object) -> Spec:
        """Of a long run, a point is the mean of several steps, and stands at the first of them."""
        size = steps_per_point(self.log)
        pooled = means(values.astype(float), np.arange(len(values)) // size, -(-len(values) // size))
        heights = [None if np.isnan(height) else float(f"{height:.5g}") for height in pooled.tolist()]
        mode = "lines+markers" if len(heights) <= 40 else "lines"
        return figures.line(self.log.steps[::size].tolist(), [], colour, dash, mode=mode, **settings) | {"y": heights}


def steps_per_point(log: Log) -> int:
    return max(1, -(-len(log.steps) // _MOST_POINTS))


def _by_step(run: Plotted, name: str, data: Sequence[Spec], step: int | None, height: int = 170, **y: object) -> Figure:
    last = max((x for trace in data for x in trace["x"]), default=0)
    first = min((x for trace in data for x in trace["x"]), default=0)
    marker = [] if step is None or not first <= step <= last else [figures.band(step - 0.5, step + 0.5)]
    x = figures.index_axis("step", (last - first) * (1 if height > 200 else 3))
    return figures.figure(name, data, x, figures.axis(name) | y, height, shapes=marker, pick=Pick(x=run.step_field))


def _held_out(run: Plotted, colour: str, prefix: str) -> Iterator[Spec]:
    """A line is broken where a stage changed what is measured."""
    for number, (_, series) in enumerate(groupby(run.evaluations, lambda each: each.series)):
        found = list(series)
        steps = [each.step for each in found]
        legend: Spec = {"showlegend": False} if number else {}
        name = f"{prefix}held out"
        yield figures.between(steps, [each.low for each in found], [each.high for each in found], colour, name)
        yield figures.line(steps, [each.reward for each in found], colour, name=name, **legend)
        if checks := {each.step: each.check for each in found if each.check is not None}:
            name = f"{prefix}held-out check"
            yield figures.line(list(checks), list(checks.values()), colour, "dash", name=name, **legend)


def told_apart(name: str, other: str, letters: int = 36) -> str:
    """A long name is cut so that the place where it differs from the other one stays."""
    if len(name) <= letters:
        return name
    alike = next((at for at, (ours, theirs) in enumerate(zip(name, other, strict=False)) if ours != theirs), len(other))
    start = min(max(alike - letters // 3, 0), len(name) - letters + 1)
    return f"…{name[start:]}" if start else name


def _stage_marks(run: Plotted) -> list[Spec]:
    stages = run.log.run.stages[1:] if run.log.run else []
    style = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": GREY, "width": 1, "dash": "dash"}}
    return [style | {"x0": stage.first_step - 1, "x1": stage.first_step - 1} for stage in stages]


def reward_curve(run: Plotted, other: Plotted | None, step: int | None) -> Figure:
    data = []
    for plotted, beside, colour in ((run, other, BLUE), (other, run, ORANGE)):
        if plotted:
            prefix = f"{figures.escaped(told_apart(plotted.name, beside.name), 36)}: " if beside else ""
            dash = "dot" if plotted.evaluations else "solid"
            data.append(plotted.line(plotted.summed.step_reward, colour, dash, name=f"{prefix}training"))
            data += _held_out(plotted, colour, prefix)
    figure = _by_step(run, "reward", data, step, 280)
    figure.layout["shapes"].extend(_stage_marks(run))
    return figure


def small_curves(run: Plotted, other: Plotted | None, step: int | None) -> Block:
    def both(name: str, ours: np.ndarray | None, theirs: np.ndarray | None) -> Figure | None:
        if ours is None:
            return None
        overlay = [other.line(theirs, ORANGE)] if other and theirs is not None else []
        return _by_step(run, name, [run.line(ours, BLUE), *overlay], step, rangemode="tozero")

    def several(name: str, named: Mapping[str, np.ndarray]) -> Figure | None:
        pairs = zip(list(named.items())[:_MOST_PARTS], cycle((BLUE, ORANGE, PURPLE, _GREEN, GREY)), strict=False)
        data = [run.line(values, colour, name=figures.escaped(label, 20)) for (label, values), colour in pairs]
        title = name if len(data) != 1 else f"{name}: {data[0]['name']}"
        return _by_step(run, title, data, step) if data else None

    shares = run.summed.counts / np.maximum(run.summed.counts.sum(axis=1, keepdims=True), 1)
    kinds = [
        run.line(share, colour, name=name, stackgroup="kinds")
        | {"mode": "lines", "line": {"width": 0, "color": colour}}
        for share, colour, name in zip(shares.T, (BLUE, _GREEN, ORANGE), KIND_NAMES.values(), strict=True)
    ]
    same_unit = other is not None and other.log.length_unit == run.log.length_unit
    has_own_parts = len(run.summed.parts) > 1 or run.log.total is not None
    return blocks.box(
        "curves wide",
        _by_step(run, "groups", kinds, step, tickformat=".0%", range=[0, 1]),
        several("parts", run.summed.parts) if has_own_parts else None,
        several("check", run.summed.checks),
        both(
            f"length in {run.log.length_unit}", run.summed.length, other.summed.length if other and same_unit else None
        ),
        *(both(name, ours, other.log.measures.get(name) if other else None) for name, ours in run.log.measures.items()),
    )
