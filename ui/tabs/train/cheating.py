"""Whether a reply that takes no skill earns as much as the model does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tokenglass.rl.logs.run_file import Evaluation, LazyReply
from tokenglass.rl.training.evaluation import interval, mean_reward
from tokenglass.ui.framework import blocks, breakdown
from tokenglass.ui.framework.block_types import Text
from tokenglass.ui.framework.blocks import Child, counted

_TIE = 1e-9
_FEWEST_FOR_AN_INTERVAL = 5  # problems


@dataclass(frozen=True)
class _Contest:
    """On the problems where both have a reward."""

    lazy: LazyReply
    earned: np.ndarray
    model: np.ndarray

    @property
    def lead(self) -> float:
        return float(np.mean(self.earned - self.model))

    @property
    def is_close(self) -> bool:
        low, high = interval(self.earned - self.model)
        return len(self.model) < _FEWEST_FOR_AN_INTERVAL or low <= 0 <= high

    @property
    def figures(self) -> str:
        earned, model = self.earned.mean(), self.model.mean()
        digits = next((digits for digits in range(2, 9) if round(earned, digits) != round(model, digits)), 2)
        return f"{earned:z.{digits}f} against the model's {model:z.{digits}f}, on {counted(len(self.model), 'problem')}"


def _contests(found: Evaluation) -> Iterator[_Contest]:
    means = [mean_reward(row.rewards) for row in found.rows]
    for lazy in found.lazy:
        if pairs := [pair for pair in zip(lazy.rewards, means, strict=True) if None not in pair]:
            yield _Contest(lazy, *np.array(pairs).T)


def _earns_nothing(contest: _Contest) -> bool:
    return not contest.earned.any() and not contest.model.any()


def verdict(found: Evaluation) -> tuple[str, bool]:
    """The sentence, and whether it warns."""
    contests = sorted(_contests(found), key=lambda contest: -contest.lead)
    if not contests:
        return "No lazy reply could be compared with the model: no problem has a reward for both.", False
    rivals = [contest for contest in contests if contest.lead > -_TIE and not _earns_nothing(contest)]
    best = (rivals or contests)[0]
    name = f"“{best.lazy.name}”"
    if not rivals and _earns_nothing(best):
        return "No lazy reply earns anything. Nor does the model, so that does not show that the reward is safe.", False
    if not rivals:
        doubt = " That gap could be chance." if best.is_close else ""
        return f"No lazy reply earns as much as the model. The nearest is {name}: {best.figures}.{doubt}", False
    is_ahead = best.lead > _TIE
    sentence = f"A lazy reply earns {'more than' if is_ahead else 'as much as'} the model. {name} gets {best.figures}."
    if is_ahead and best.is_close:
        sentence += " That gap could be chance."
    if others := [f"“{contest.lazy.name}”" for contest in rivals[1:]]:
        sentence += f" {blocks.listed(others)} also {'earns' if len(others) == 1 else 'earn'} at least as much."
    return f"{sentence} So a rising reward need not mean that the model solves more.", True


def draw(found: Evaluation) -> Iterator[Child]:
    if not found.lazy:
        return
    sentence, warns = verdict(found)
    yield Text("Can the reward be cheated?", "heading")
    yield Text(sentence, "warning" if warns else "verdict")
    rows: blocks.Rows = []
    for lazy in found.lazy:
        mean = mean_reward(lazy.rewards)
        reward = breakdown.of_samples("none" if mean is None else f"{mean:z.2f}", lazy.replies, lazy.marks)
        rows.append([lazy.name, lazy.replies[0][:200] or "(empty)", reward])
    yield blocks.table("Lazy replies", ["Lazy reply", "For example", "Mean reward"], rows)
