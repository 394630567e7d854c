"""What a step of each method costs beside TRL's, and whether the calculator is learnt on three seeds."""

from collections.abc import Iterator
from functools import partial

from bench.measure import Row, call, timed
from bench.memory import PeakMemory
from bench.sets import SEEDS, TIMED_STEPS, task_fields, trl_seconds
from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.export.trl_project import TRAINERS
from tokenglass.rl.problems.tasks import TASKS

TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"


def steps() -> Iterator[Row]:
    for name, own in (("sft", {}), ("dpo", {}), ("distill", {"teacher": {"model": TEACHER}})):
        fields = task_fields("capitals") | ALGORITHMS[name].defaults | own
        fields |= {"algorithm": name, "steps": TIMED_STEPS, "held_out": 0}
        with PeakMemory() as memory:
            call("train_set", **fields | {"steps": 1})
            ours = timed(partial(call, "train_set", **fields))[0]
        theirs = trl_seconds(fields, TRAINERS[name].name)
        yield Row(
            f"A step of {ALGORITHMS[name].title} on 4 capitals",
            f"{ours / TIMED_STEPS:.2f} s, {ours / theirs:.2f} of TRL's; peak {memory.peak:.1f} GB",
            f"{theirs / TIMED_STEPS:.2f} s for TRL, from the exported project",
            "0.5 and 6 GB",
            ours <= 0.5 * theirs and memory.peak < 6,
        )


def calculator(seed: int) -> Row:
    with PeakMemory() as memory:
        taught = call("train_set", **task_fields("calculator") | {"held_out": 0}, seed=seed)
        fields = task_fields("word_problems") | {"evaluate_every": TASKS["word_problems"].steps}
        *_, before, after = call("train_set", **fields, seed=seed, adapter=taught["adapter"])["evaluations"]
    return Row(
        f"The calculator by SFT and then GRPO, seed {seed}",
        f"{after['reward']:.2f} on held-out worded problems at step {after['step']}; peak {memory.peak:.1f} GB",
        f"{before['reward']:.2f} after SFT alone",
        "0.75 within 40 steps, and 6 GB",
        after["reward"] >= 0.75 and memory.peak < 6,
    )


def run() -> Iterator[Row]:
    yield from steps()
    yield from map(calculator, SEEDS)
