"""Takes each verl project as far as it goes without a GPU: its requirements, its command and its reward."""

import json
import math
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scripts.exports.cases import ANSWERS, CHOICES, COUNTDOWN, MAX_NEW_TOKENS, STEPS, Case
from scripts.exports.commands import Environment, pins, require, run, uv
from tokenglass.rl.export.plan import GPUS
from tokenglass.rl.export.verl_project import VERSION
from tokenglass.rl.objectives import OBJECTIVES
from tokenglass.rl.rewards import parts
from tokenglass.service.services import services

_PYTHONS = ("3.10", "3.11", "3.12")
_LIGHT = ("hydra-core", "datasets", "transformers", "google-re2")  # all that the configs, data and reward need
_SCORED = ((COUNTDOWN, "grpo"), (CHOICES, "grpo"), (ANSWERS, "ppo"))  # each with its algorithm
# Stands in for `python`, so that run.sh itself is run.
_PYTHON = """#!/bin/sh
if [ "$1 $2" = "-m verl.trainer.main_ppo" ]; then shift 2; exec {python} {stand_in} "$@"; fi
exec {python} "$@"
"""


def check(folder: Path) -> Iterator[str]:
    requirements = COUNTDOWN.export("verl", folder / "first") / "requirements.txt"
    for python in _PYTHONS:
        target = ("--python-version", python, "--python-platform", "x86_64-manylinux_2_39")
        versions = pins(uv("pip", "compile", requirements, *target, "--no-annotate", "-o", folder / python))
        require(versions["verl"] == VERSION, f"the resolver chose verl {versions['verl']}")
        chosen = ", ".join(f"{name} {versions[name]}" for name in ("verl", "vllm", "torch", "transformers"))
        yield f"verl: for Python {python} the requirements resolve to {chosen}"
    path = _light_install(folder)
    for case, algorithm in _SCORED:
        found = _start(case, case.export("verl", folder / case.family, algorithm), path, case.replies, gpus=1)
        _check_rewards(case, found)
        about = f"{case.name} on {case.family}, {algorithm}, 1 GPU"
        yield f"verl: {about}: the command composes; {len(found)} replies with the app's rewards"
    for objective in OBJECTIVES:
        _start(COUNTDOWN, COUNTDOWN.export("verl", folder / objective, objective=objective), path, (), gpus=GPUS)
        yield f"verl: {objective}, {GPUS} GPUs: the command composes"


def _start(case: Case, project: Path, path: Path, replies: Sequence[str], gpus: int) -> list[dict[str, Any]]:
    """Runs the README's command for so many GPUs. Gives the replies with what the reward file returned."""
    (project / "replies.json").write_text(json.dumps(replies), encoding="utf-8")
    readme = (project / "README.md").read_text(encoding="utf-8")
    for_one, for_several = (line for line in readme.splitlines() if line.startswith("sh run.sh"))
    run("sh", "-c", for_one if gpus == 1 else for_several, folder=project, path=path)
    found = json.loads((project / "found.json").read_text(encoding="utf-8"))
    require(found["config"]["trainer"]["n_gpus_per_node"] == gpus, f"the command is not for {gpus} GPUs")
    _check_config(case, found["config"], found["rows"])
    return found["scored"]


def _light_install(folder: Path) -> Path:
    """verl's own files, and the few libraries at their resolved versions. Gives the folder with `python`."""
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    python = ours if ours in _PYTHONS else _PYTHONS[-1]
    environment = Environment.empty(folder / "environment", sys.executable if python == ours else python)
    environment.install("--constraint", folder / python, *_LIGHT)
    environment.install("--no-deps", f"verl=={VERSION}")
    wrapper = folder / "bin" / "python"
    wrapper.parent.mkdir()
    stand_in = Path(__file__).with_name("verl_stand_in.py")
    script = _PYTHON.format(python=shlex.quote(str(environment.bin / "python")), stand_in=shlex.quote(str(stand_in)))
    wrapper.write_text(script, encoding="utf-8")
    wrapper.chmod(0o755)
    return wrapper.parent


def _check_config(case: Case, config: dict[str, Any], rows: int) -> None:
    trainer = config["trainer"]
    worker = config["actor_rollout_ref"]
    steps = min(rows // config["data"]["train_batch_size"] * trainer["total_epochs"], trainer["total_training_steps"])
    require(steps == STEPS, f"verl would take {steps} of {STEPS} steps on {trainer['n_gpus_per_node']} GPUs")
    anatomy = services.catalogue.model(case.family).anatomy
    modules = dict.fromkeys(name for path in anatomy.linears for name in (path.rpartition(".")[0], path))
    endings = tuple(f".{name}" for name in worker["model"]["target_modules"])
    matched = [path for path in modules if f".{path}".endswith(endings)]
    require(matched == anatomy.training_targets(), f"verl's LoRA would be on {matched}")
    if worker["actor"]["loss_agg_mode"] == "seq-mean-token-sum-norm":
        require(worker["actor"]["loss_scale_factor"] == MAX_NEW_TOKENS, "Dr. GRPO's loss lacks its fixed length")


def _check_rewards(case: Case, scored: list[dict[str, Any]]) -> None:
    ours = case.scores([(each["index"], each["reply"]) for each in scored])
    totals = [parts.total(case.reward, of_reply) or 0.0 for of_reply in zip(*ours.values(), strict=True)]
    require(len(set(totals)) > 1, "the replies all earn the same, which would show nothing")
    for each, total in zip(scored, totals, strict=True):
        theirs = each["result"]["score"]
        require(math.isclose(theirs, total), f"{each['reply']!r} earns {total} in the app, and {theirs} in verl")
