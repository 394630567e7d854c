"""Runs side by side: what each gained on held-out problems, and how far it moved for that."""

from collections.abc import Callable, Mapping, Sequence

from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.ui.framework import blocks, figures
from tokenglass.ui.framework.block_types import Block, Text
from tokenglass.ui.framework.blocks import Child, caption, counted
from tokenglass.ui.framework.cards import result_card
from tokenglass.ui.viewer.curves import PENS

Runs = Mapping[str, Sequence[Evaluation]]  # by name

_FEW_PROBLEMS = 8
_KL = "KL from the base model"


def draw(runs: Runs) -> Child:
    measured = {
        name: kept for name, found in runs.items() if (kept := [each for each in found if each.scored_problems])
    }
    if len(measured) < 2:
        return None
    drifted = {name: [each for each in found if each.kl is not None] for name, found in measured.items()}
    return result_card(
        "methods",
        "The runs compared",
        Text(sentence(measured), "lead"),
        blocks.columns(
            _figure("by step", measured, "step", "held-out reward", lambda each: (each.step, each.reward)),
            _figure("by KL", drifted, _KL, "held-out reward", lambda each: (each.kl, each.reward)),
            _figure(
                "forgetting", drifted, _KL, "rise in loss on unrelated text", lambda each: (each.kl, each.forgetting)
            ),
        ),
        blocks.table(
            "Last evaluations",
            ["Run", "Steps", "Held-out reward", "95% interval", "KL", "Loss on unrelated text"],
            [_row(name, found[-1]) for name, found in measured.items()],
        ),
        caption(
            "KL is in nats for each token of the held-out replies. The rise in loss, on four short texts of no "
            "relation to the task, measures forgetting. Each run is one seed."
        ),
    )


def sentence(runs: Runs) -> str:
    last = {name: found[-1] for name, found in runs.items()}
    if len({each.series for each in last.values()}) > 1:
        return "These runs were measured on other problems, or in another way, so their rewards cannot be compared."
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


def _figure(name: str, runs: Runs, x: str, y: str, point: Callable[[Evaluation], tuple[float | None, ...]]) -> Block:
    data = []
    for (run, found), (colour, dash) in zip(runs.items(), PENS, strict=False):
        points = list(map(point, found))
        trace = figures.line([each[0] or 0 for each in points], [each[1] or 0 for each in points], colour, dash)
        data.append(trace | {"name": figures.escaped(run, 40)})
    return figures.figure(name, data, figures.axis(x), figures.axis(y), 300)


def _row(name: str, last: Evaluation) -> list[str]:
    kl = "not measured" if last.kl is None else f"{last.kl:.3f}"
    forgetting = "not measured" if last.forgetting is None else f"{last.forgetting:+.3f}"
    return [name, str(last.step), f"{last.reward:.2f}", f"{last.low:.2f} to {last.high:.2f}", kl, forgetting]
