"""Installs each TRL project's own requirements into an empty environment, and trains it on the CPU."""

import math
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from safetensors.torch import load_file

from scripts.exports.cases import ANSWERS, CHOICES, COUNTDOWN, GROUP_SIZE, PROMPTS_PER_STEP, STEPS, Case
from scripts.exports.commands import Environment, require, run

_RUNS = ((COUNTDOWN, 1), (COUNTDOWN, 2), (CHOICES, 1), (ANSWERS, 1))  # each with its number of processes


def check(folder: Path) -> Iterator[str]:
    environments: dict[str, Environment] = {}  # by their requirements
    for number, (case, processes) in enumerate(_RUNS):
        project = case.export("trl", folder / f"project-{number}")
        requirements = (project / "requirements.txt").read_text(encoding="utf-8")
        if requirements not in environments:
            environment = environments[requirements] = Environment.empty(folder / f"environment-{number}")
            environment.install("-r", project / "requirements.txt")
            versions = environment.versions()
            names = (name for name in ("trl", "transformers", "peft", "torch", "torchvision") if name in versions)
            yield f"TRL: installed {', '.join(f'{name} {versions[name]}' for name in names)}"
        launcher = ["python"] if processes == 1 else ["torchrun", "--standalone", f"--nproc_per_node={processes}"]
        run("env", "CUDA_VISIBLE_DEVICES=", *launcher, "train.py", folder=project, path=environments[requirements].bin)
        about = f"{case.name} on {case.family}, {'1 process' if processes == 1 else f'{processes} processes'}"
        yield f"TRL: {about}: {_rewards(case, project, processes)}; {_adapter(project)}"


def _rewards(case: Case, project: Path, processes: int) -> str:
    log = pd.concat(map(pd.read_parquet, sorted((project / "output" / "completions").glob("*.parquet"))))
    expected = STEPS * PROMPTS_PER_STEP * GROUP_SIZE * processes
    require(len(log) == expected, f"TRL logged {len(log)} replies, and not {expected}")
    questions = [item.question for item in case.items]
    indices = [questions.index(prompt[-1]["content"]) for prompt in log["prompt"]]
    texts = [completion[-1]["content"] for completion in log["completion"]]
    for name, ours in case.scores(list(zip(indices, texts, strict=True))).items():
        for text, mine, theirs in zip(texts, ours, log[name], strict=True):
            same = math.isnan(theirs) if mine is None else math.isclose(mine, theirs, abs_tol=1e-6)
            require(same, f"{name} gives {text!r} {mine} in the app, and {theirs} in TRL")
    return f"{len(log)} replies with the app's rewards"


def _adapter(project: Path) -> str:
    """A LoRA's B starts at zero, and there is no weight decay, so only a gradient moves it."""
    weights = load_file(project / "output" / "adapter" / "adapter_model.safetensors")
    moved = [bool(weight.any() and weight.isfinite().all()) for name, weight in weights.items() if "lora_B" in name]
    require(moved and all(moved), f"only {sum(moved)} of the adapter's {len(moved)} B matrices changed")
    return f"all {len(moved)} B matrices changed"
