"""A log's curves, with another log's laid over them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from rl.logs.digest import Digest, mean_of, means
from rl.logs.record import Log
from rl.logs.run_file import Evaluation
from ui.framework import blocks, figures
from ui.framework.block_types import Block, Figure, Pick
from ui.framework.figures import BLUE, GREY, ORANGE, PURPLE, Spec

KIND_NAMES = {"mixed": "mixed", "all_high": "all high", "all_low": "all low"}

_MOST_POINTS = 400
_MOST_PARTS = 8
_FEW_PROBLEMS = 8
_GREEN = "rgb(30,150,120)"


@dataclass(frozen=True)
class Plotted:
    name: str
    log: Log
    summed: Digest

    @property
    def evaluations(self) -> Sequence[Evaluation]:
        return self.log.run.evaluations if self.log.run else []

    def measured(self, name: str) -> np.ndarray | None:
        """KL or entropy, which only our own runs have."""
        steps = sorted(self.log.run.steps, key=lambda step: step.step) if self.log.run else []
        values = {step.step: getattr(step, name) for step in steps}
        return np.array([values[step] for step in self.log.steps.tolist()]) if values else None

    def line(self, values: np.ndarray, colour: str, dash: str = "solid", **settings: object) -> Spec:
        """Of a long run, a point is the mean of several steps, and stands at the first of them."""
        size = steps_per_point(self.log)
        pooled = means(values.astype(float), np.arange(len(values)) // size, -(-len(values) // size))
        heights = [None if np.isnan(height) else float(f"{height:.5g}") for height in pooled.tolist()]
        mode = "lines+markers" if len(heights) <= 40 else "lines"
        return figures.line(self.log.steps[::size].tolist(), [], colour, dash, mode=mode, **settings) | {"y": heights}


def steps_per_point(log: Log) -> int:
    return max(1, -(-len(log.steps) // _MOST_POINTS))


def _by_step(name: str, data: Sequence[Spec], step: int | None, height: int = 170, **y: object) -> Figure:
    last = max((x for trace in data for x in trace["x"]), default=0)
    first = min((x for trace in data for x in trace["x"]), default=0)
    marker = [] if step is None or not first <= step <= last else [figures.band(step - 0.5, step + 0.5)]
    x = figures.index_axis("step", (last - first) * (1 if height > 200 else 3))
    return figures.figure(name, data, x, figures.axis(name) | y, height, shapes=marker, pick=Pick(x="view.step"))


def _held_out(run: Plotted, colour: str, prefix: str) -> Iterator[Spec]:
    found = run.evaluations
    steps = [each.step for each in found]
    yield figures.between(
        steps, [each.low for each in found], [each.high for each in found], colour, f"{prefix}held out"
    )
    yield figures.line(steps, [each.reward for each in found], colour, name=f"{prefix}held out")
    if checked := [each for each in found if each.check is not None]:
        values = [each.check or 0.0 for each in checked]
        yield figures.line([each.step for each in checked], values, colour, "dash", name=f"{prefix}held-out check")


def reward_curve(run: Plotted, other: Plotted | None, step: int | None) -> Figure:
    data = []
    for plotted, colour in ((run, BLUE), (other, ORANGE)):
        if plotted:
            prefix = f"{figures.escaped(plotted.name, 36)}: " if other else ""
            dash = "dot" if plotted.evaluations else "solid"
            data.append(plotted.line(plotted.summed.step_reward, colour, dash, name=f"{prefix}training"))
            data += _held_out(plotted, colour, prefix) if plotted.evaluations else []
    return _by_step("reward", data, step, 280)


def small_curves(run: Plotted, other: Plotted | None, step: int | None) -> Block:
    def both(name: str, ours: np.ndarray | None, theirs: np.ndarray | None) -> Figure | None:
        if ours is None:
            return None
        overlay = [other.line(theirs, ORANGE)] if other and theirs is not None else []
        return _by_step(name, [run.line(ours, BLUE), *overlay], step, rangemode="tozero")

    def several(name: str, named: Mapping[str, np.ndarray]) -> Figure | None:
        pairs = zip(list(named.items())[:_MOST_PARTS], cycle((BLUE, ORANGE, PURPLE, _GREEN, GREY)), strict=False)
        data = [run.line(values, colour, name=figures.escaped(label, 20)) for (label, values), colour in pairs]
        title = name if len(data) != 1 else f"{name}: {data[0]['name']}"
        return _by_step(title, data, step) if data else None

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
        _by_step("groups", kinds, step, tickformat=".0%", range=[0, 1]),
        several("parts", run.summed.parts) if has_own_parts else None,
        several("check", run.summed.checks),
        both(
            f"length in {run.log.length_unit}", run.summed.length, other.summed.length if other and same_unit else None
        ),
        both("KL from base", run.measured("kl"), other.measured("kl") if other else None),
        both("entropy", run.measured("entropy"), other.measured("entropy") if other else None),
    )


def outcome(run: Plotted) -> str:
    """The run in one sentence."""
    if len(run.evaluations) > 1:
        first, *_, last = run.evaluations
        sentence = (
            f"On {blocks.counted(len(last.rows), 'problem')} that it never trained on, the reward went from "
            f"{first.reward:.2f} to "
            f"{last.reward:.2f} (95% interval {last.low:.2f} to {last.high:.2f}) in "
            f"{blocks.counted(last.step - first.step, 'step')}."
        )
        if len(last.rows) < _FEW_PROBLEMS:
            sentence += " So few problems say little, and make the interval too narrow."
        elif last.reward != first.reward and last.low <= first.high and first.low <= last.high:
            sentence += (
                f" That overlaps the interval at the start, {first.low:.2f} to {first.high:.2f}, so it may be chance."
            )
        if first.check is not None and last.check is not None:
            sentence += f" The check went from {first.check:.2f} to {last.check:.2f}."
        return sentence
    rewards, third = run.summed.reward, len(run.log.steps) // 3
    if np.isnan(rewards).all():
        return "No rollout has a reward."
    if not third:
        return f"The mean reward is {mean_of(rewards):.3g}."
    early, late = mean_of(run.summed.step_reward[:third]), mean_of(run.summed.step_reward[-third:])
    return f"The mean reward was {early:.3g} in the first third of the steps, and {late:.3g} in the last."
