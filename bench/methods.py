"""What a step of each method costs beside TRL's, whether distillation works, and the calculator on three seeds."""

from collections.abc import Iterator
from functools import partial

from bench.measure import Row, call, timed
from bench.memory import PeakMemory
from bench.sets import TIMED_STEPS, task_fields, trl_seconds
from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.export.trl_project import TRAINERS
from tokenglass.rl.problems.tasks import problems_of

TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"

_SEEDS = (42, 1, 2)
_DISTILLED_STEPS = 24
_MEASURED_SAMPLES = 8  # of each held-out problem
_NEVER = 10_000  # steps between evaluations, which leaves the first and the last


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
    """The runs that are recorded with seed 42, less the evaluations on the way, which change nothing."""
    with PeakMemory() as memory:
        fields = task_fields("calculator") | {"evaluated": 1, "evaluate_every": _NEVER}
        taught = call("train_set", **fields, seed=seed)
        fields = task_fields("word_problems") | {"evaluate_every": _NEVER}
        *_, before, after = call("train_set", **fields, seed=seed, adapter=taught["adapter"])["evaluations"]
    return Row(
        f"The calculator by SFT and then GRPO, seed {seed}",
        f"{after['reward']:.2f} on held-out worded problems at step {after['step']}; peak {memory.peak:.1f} GB",
        f"{before['reward']:.2f} after SFT alone",
        "0.75 within 40 steps, and 6 GB",
        after["reward"] > 0.75 and after["step"] <= 40 and memory.peak < 6,
    )


def distillation() -> Row:
    fields = task_fields("capitals") | ALGORITHMS["distill"].defaults
    fields |= {"algorithm": "distill", "teacher": {"model": TEACHER}}
    with PeakMemory() as memory:
        trained = call("train_set", **fields | {"steps": _DISTILLED_STEPS, "evaluate_every": _NEVER})
    problems = problems_of("capitals")
    held_out = [{"prompt": problems.items[index].question} for index in trained["held_out"]]
    # A step's loss is that KL, on fresh samples from before its update.
    asked = fields | {"set_id": call("import_set", problems=held_out)["set_id"], "held_out": 0, "steps": 1}
    asked |= {"prompts_per_step": len(held_out), "group_size": _MEASURED_SAMPLES}
    before = call("train_set", **asked)["history"][-1]["loss"]
    after = call("train_set", **asked, adapter=trained["adapter"])["history"][-1]["loss"]
    first, *_, last = trained["evaluations"]
    return Row(
        f"KL to the teacher on {len(held_out)} held-out capitals, after {_DISTILLED_STEPS} steps of distillation",
        f"{after:.2f} nats a token, with the reward {last['reward']:.2f}; peak {memory.peak:.1f} GB",
        f"{before:.2f} untrained, with the reward {first['reward']:.2f}",
        "lower, and 6 GB",
        after < before and memory.peak < 6,
    )


def run() -> Iterator[Row]:
    yield from steps()
    yield distillation()
    yield from map(calculator, _SEEDS)
