"""Whether the default training settings learn, on every one of nine runs for each algorithm."""

import math
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.measure import Row, call, timed

_TASKS = {"What is 7 + 8?": "15", "What is 9 times 4?": "36", "What is 6 times 7?": "42"}
_SEEDS = (1, 2, 3)
_CHECK_EVERY = 5
_PASS = 0.7


def _fresh_reward(task: dict[str, Any], adapter: str | None, groups: int = 2) -> float:
    """The mean reward of samples from seeds that training never uses."""
    rewards = []
    for seed in range(1000, 1000 + groups):
        group = call("rollouts", **task, adapter=adapter, group_size=16, seed=seed)
        rewards += call("grpo_preview", group_id=group["group_id"], reward_rule="contains")["rewards"]
    return statistics.mean(rewards)


def _until_passing(task: dict[str, Any], algorithm: str, seed: int, most: int) -> tuple[int, float, float]:
    adapter = None
    seconds = 0.0
    reward = 0.0
    train = partial(call, "train", **task, algorithm=algorithm, seed=seed, reward_rule="contains", steps=_CHECK_EVERY)
    for steps in range(_CHECK_EVERY, most + 1, _CHECK_EVERY):
        took, result = timed(partial(train, adapter=adapter))
        adapter = result["adapter"]
        seconds = seconds + took
        # Fresh samples cost more than a step, so they are drawn only once passing is plausible.
        if steps == most or statistics.mean(step["reward"] for step in result["history"][-2:]) >= 0.5:
            reward = _fresh_reward(task, adapter)
            if reward > _PASS:
                break
    return steps, seconds, reward


def run() -> Iterator[Row]:
    tasks = [{"prefix": prefix, "answer": answer} for prefix, answer in _TASKS.items()]
    starts = [_fresh_reward(task, None, groups=4) for task in tasks]
    yield Row(
        "Starting reward of the prompts",
        ", ".join(f"{start:.2f}" for start in starts),
        "",
        "under 0.3",
        max(starts) < 0.3,
    )
    for algorithm, most, most_seconds in (("grpo", 15, 90), ("ppo", 30, math.inf)):
        passes = []
        for task, start in zip(tasks, starts, strict=True):
            runs = [_until_passing(task, algorithm, seed, most) for seed in _SEEDS]
            passes += [(steps, seconds) if reward > _PASS else (math.inf, math.inf) for steps, seconds, reward in runs]
            measured = "; ".join(
                f"{reward:.2f} after {steps} steps, {seconds:.0f} s" for steps, seconds, reward in runs
            )
            yield Row(f"{algorithm.upper()}, “{task['prefix']}”, seeds 1 to 3", measured, f"{start:.2f} untrained")
        median_steps, median_seconds = map(statistics.median, zip(*passes, strict=True))
        yield Row(
            f"{algorithm.upper()} passes {_PASS}, median of 9 runs",
            f"{median_steps:g} steps, {median_seconds:.0f} s; {sum(steps < math.inf for steps, _ in passes)} of 9 pass",
            "",
            f"{most} steps" + (f" and {most_seconds} s" if most_seconds < math.inf else ""),
            median_steps <= most and median_seconds <= most_seconds,
        )
