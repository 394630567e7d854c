"""What a few samples of the base model say about a task, before anything is trained."""

from collections.abc import Iterator

from tokenglass.rl.logs.run_file import Evaluation
from tokenglass.rl.training.evaluation import mean_reward
from tokenglass.ui.framework import blocks, breakdown
from tokenglass.ui.framework.block_types import Text
from tokenglass.ui.framework.blocks import Child
from tokenglass.ui.tabs.train import cheating

_MOSTLY = 0.75


def verdict(found: Evaluation) -> str:
    rewards = [{round(reward, 9) for reward in row.rewards if reward is not None} for row in found.rows]
    scored = [of_group for of_group in rewards if of_group]
    if not scored:
        return "The reward could score none of these replies, so nothing can be said."
    mixed = sum(len(of_group) > 1 for of_group in scored)
    ended = [flag for row in found.rows for flag in row.ended]
    groups = blocks.counted(len(scored), "group")
    facts = f"Rewards differ within {mixed} of {groups}, and their mean is {found.reward:.2f}."
    if len(scored) < len(rewards):
        facts += f" That leaves out {len(rewards) - len(scored)} that the reward could not score."
    solved = next(iter(found.pass_at), None)
    if mixed >= len(scored) / 4:
        sentence = f"There is signal. {facts}"
    elif solved is None:
        sentence = f"Little signal. {facts} Replies that earn the same teach nothing."
    elif solved >= _MOSTLY:
        sentence = f"Too easy. {facts} There is little left to learn."
    elif solved > 1 - _MOSTLY:
        sentence = f"Little signal. {facts} It gets some problems always right and the others never: add some between."
    else:
        sentence = f"Too hard. {facts} What is never sampled is never learnt: try easier problems, or partial credit."
    if (cut := ended.count(False)) >= len(ended) / 2:
        sentence += (
            f" {cut} of {len(ended)} replies are cut off by the length; raise it if the answer would come later."
        )
    return sentence


def draw(found: Evaluation) -> Iterator[Child]:
    yield Text(verdict(found), "verdict")
    rows: blocks.Rows = []
    for row in found.rows:
        best = max(range(len(row.rewards)), key=lambda at: (row.rewards[at] is not None, row.rewards[at] or 0))
        mean = mean_reward(row.rewards)
        reward = breakdown.of_samples("none" if mean is None else f"{mean:.2f}", row.replies, row.marks)
        rows.append([row.prompt[:200], row.answer[:80], row.replies[best], reward])
    yield blocks.table("Tried problems", ["Prompt", "Answer", "Its best reply", "Mean reward"], rows)
    yield from cheating.draw(found)
