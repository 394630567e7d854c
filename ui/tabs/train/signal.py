"""What a few samples of the base model say about a task, before anything is trained."""

from collections.abc import Iterator

from rl.logs.run_file import Evaluation
from rl.training.evaluation import mean_reward
from ui.framework import blocks
from ui.framework.block_types import Text
from ui.framework.blocks import Child


def verdict(found: Evaluation) -> str:
    scored = [{round(reward, 9) for reward in row.rewards if reward is not None} for row in found.rows]
    mixed, count = sum(len(rewards) > 1 for rewards in scored), len(scored)
    ended = [flag for row in found.rows for flag in row.ended]
    facts = f"Rewards differ within {mixed} of {count} groups, and their mean is {found.reward:.2f}."
    if mixed >= count / 4:
        sentence = f"There is signal. {facts}"
    elif found.pass_at[0] >= 0.5:
        sentence = f"Too easy. {facts} There is little left to learn."
    else:
        sentence = f"Too hard. {facts} What is never sampled is never learnt: try easier problems, or partial credit."
    if (cut := ended.count(False)) >= len(ended) / 2:
        sentence += (
            f" {cut} of {len(ended)} replies are cut off by the length; raise it if the answer would come later."
        )
    return sentence


def draw(found: Evaluation) -> Iterator[Child]:
    yield Text(verdict(found), "verdict")
    rows = []
    for row in found.rows:
        best = max(range(len(row.rewards)), key=lambda at: (row.rewards[at] is not None, row.rewards[at] or 0))
        mean = mean_reward(row.rewards)
        rows.append((row.prompt[:200], row.answer[:80], row.replies[best], "none" if mean is None else f"{mean:.2f}"))
    yield blocks.table("Tried problems", ["Prompt", "Answer", "Its best reply", "Mean reward"], rows)
