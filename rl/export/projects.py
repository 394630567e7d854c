"""A run on a set as a project for TRL or verl. A visitor's text goes into its data and settings, never its code."""

import io
import json
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Literal

import pandas as pd

from tokenglass.rl.export import trainer_configs
from tokenglass.rl.problems.sets import ProblemSet
from tokenglass.rl.requests import TrainSetRequest
from tokenglass.rl.rewards import classifier, parts
from tokenglass.rl.rewards.parts import Part
from tokenglass.rl.settings import GrpoSettings, Settings
from tokenglass.rl.training.evaluation import require_scores
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.models.model import Model

Library = Literal["trl", "verl"]

_TEMPLATES = Path(__file__).with_name("templates")
_REWARDS = Path(parts.__file__).parent
_TESTED_TRL = "1.20"

_README = """# {title}

Exported from Tokenglass: {trained:,} problems to train on and {held:,} held out, the reward in `reward.py` and
`rewards/`, and the same LoRA. It starts from the base model.

{commands}

Drop the folder `output` on Tokenglass's Logs tab, or follow it with `tokenglass --logs output`.
"""
_TRL_COMMANDS = """```sh
pip install -r requirements.txt
python train.py                                  # one GPU, or the CPU
accelerate launch --num_processes 8 train.py     # eight GPUs, each with this many prompts a step
```

The settings are in `settings.json`. The adapter is saved in `output/adapter`.
`data/held_out.jsonl` is not trained on."""
_VERL_COMMANDS = """```sh
pip install -r requirements.txt
sh run.sh                                                  # one GPU
sh run.sh trainer.n_gpus_per_node=8 data.train_batch_size={eight} actor_rollout_ref.actor.ppo_mini_batch_size={eight}
```

This command has not been run: it was written from verl's options.
{differences}"""


def project(
    model: Model, problems: ProblemSet, request: TrainSetRequest, settings: Settings, library: Library
) -> bytes:
    """A zip."""
    trainer_configs.require_a_counterpart(request.algorithm)
    parts.check(settings.parts)
    parts.check(request.check, "check")
    require_scores([item.answer for item in problems.items], settings.parts)
    trained_on, held_out = problems.split(request.held_out, request.seed)
    common = _settings(model, problems, request, settings)
    splits = {"train": trained_on, "held_out": held_out}
    if library == "trl":
        files = _for_trl(model, problems, request, settings, splits, common)
        commands = _TRL_COMMANDS
    else:
        files = _for_verl(model, problems, request, settings, splits, common)
        differences = "".join(f"\n- No counterpart: {note}" for note in trainer_configs.verl_differences(settings))
        commands = _VERL_COMMANDS.format(eight=8 * request.prompts_per_step, differences=differences).rstrip()
    title = f"{settings.formula.title} with {'TRL' if library == 'trl' else 'verl'}"
    files["README.md"] = _README.format(title=title, trained=len(trained_on), held=len(held_out), commands=commands)
    files |= {"reward.py": (_TEMPLATES / "reward.py").read_text(encoding="utf-8"), "rewards/__init__.py": ""}
    for name in ("rules.py", "matching.py", "numbers.py"):
        files[f"rewards/{name}"] = (
            (_REWARDS / name).read_text(encoding="utf-8").replace("from tokenglass.rl.rewards", "from rewards")
        )
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return archive.getvalue()


def _listed(listed: list[Part], prefix: str = "") -> list[Json]:
    return [
        part.model_dump()
        | {"name": prefix + name, "model": classifier.offered_name(part.model) if part.rule == "model" else None}
        for part, name in zip(listed, parts.names_of(listed), strict=True)
    ]


def _settings(model: Model, problems: ProblemSet, request: TrainSetRequest, settings: Settings) -> Json:
    words = model.vocabulary
    return {
        "model": model.checkpoint.repo or model.spec.source or model.id,
        "reward": _listed(settings.parts),
        "check": _listed(request.check, "check_"),
        "max_new_tokens": request.max_new_tokens,
        "end_ids": sorted(model.end_ids),
        "special_tokens": sorted(filter(None, (words.decode((token,)) for token in words.special_ids))),
        "reasoning_markers": [model.markers.opening, model.markers.closing],
        "starts_in_reasoning": problems.problem(0, model, request).prompt.reader.inside,
    }


def _as_text(settings: Json) -> str:
    return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"


def _requirements(*names: str) -> str:
    return "\n".join([*names, f"transformers>={metadata.version('transformers')}", "peft", "google-re2", ""])


def _for_trl(
    model: Model,
    problems: ProblemSet,
    request: TrainSetRequest,
    settings: Settings,
    splits: dict[str, list[int]],
    common: Json,
) -> dict[str, str | bytes]:
    if not isinstance(settings, GrpoSettings):
        raise Refusal("the TRL project is for GRPO and its variants. For PPO, choose verl.", field="library")
    is_chat = (request.mode or problems.mode) == "chat" and not request.assistant_prefix
    added = model.vocabulary.encode("", add_special_tokens=True)

    def prompt(index: int) -> str | list[Json]:
        if is_chat:
            return problems.messages(index, request)
        ids = problems.problem(index, model, request).prompt.encoded.ids  # TRL's tokenizer adds its BOS to a text again
        return model.vocabulary.tokenizer.decode(ids[len(added) :] if ids[: len(added)] == added else ids)

    logging = {
        "logging_steps": request.epochs,
        "log_completions": True,
        "num_completions_to_print": 2,
        "report_to": "none",
    }
    options = {
        "grpo": trainer_configs.trl_options(request, settings) | logging,
        "lora": trainer_configs.lora_options(model, request.rank),
    }
    files: dict[str, str | bytes] = {
        f"data/{name}.jsonl": "".join(
            json.dumps({"prompt": prompt(at), "answer": problems.items[at].answer}) + "\n" for at in indices
        )
        for name, indices in splits.items()
    }
    return files | {
        "settings.json": _as_text(common | options),
        "train.py": (_TEMPLATES / "train.py").read_text(encoding="utf-8"),
        "requirements.txt": _requirements(f"trl>={_TESTED_TRL}", "datasets", "accelerate"),
    }


def _for_verl(
    model: Model,
    problems: ProblemSet,
    request: TrainSetRequest,
    settings: Settings,
    splits: dict[str, list[int]],
    common: Json,
) -> dict[str, str | bytes]:
    if (request.mode or problems.mode) == "raw" or request.assistant_prefix:
        raise Refusal(
            "verl puts every prompt through the chat template. For raw text or a prefix, choose TRL.", field="library"
        )

    def row(index: int) -> Json:
        truth = {"style": "rule", "ground_truth": problems.items[index].answer}
        return {
            "data_source": "tokenglass",
            "prompt": problems.messages(index, request),
            "reward_model": truth,
            "extra_info": {"index": index},
        }

    longest = max(
        range(len(problems.items)), key=lambda at: sum(len(turn.content) for turn in problems.items[at].turns)
    )
    options = trainer_configs.verl_options(model, request, settings) | {
        "data.train_files": "data/train.parquet",
        "data.val_files": f"data/{'held_out' if splits['held_out'] else 'train'}.parquet",
        "data.train_batch_size": request.prompts_per_step,
        "data.max_prompt_length": 2 * len(problems.problem(longest, model, request).prompt),
        "data.filter_overlong_prompts": True,
        "actor_rollout_ref.model.path": common["model"],
        "actor_rollout_ref.actor.ppo_mini_batch_size": request.prompts_per_step,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": request.group_size,
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu": request.group_size,
        "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu": request.group_size,
        "actor_rollout_ref.rollout.tensor_model_parallel_size": 1,
        "reward.custom_reward_function.path": "reward.py",
        "trainer.logger": "console",
        "trainer.nnodes": 1,
        "trainer.n_gpus_per_node": 1,
        "trainer.total_epochs": 1
        + request.steps * request.prompts_per_step // max(1, len(splits["train"]) - request.prompts_per_step + 1),
        "trainer.test_freq": request.evaluate_every,
        "trainer.save_freq": request.steps,
        "trainer.default_local_dir": "output/checkpoints",
        "trainer.rollout_data_dir": "output/rollouts",
    }
    if not isinstance(settings, GrpoSettings):
        options |= {"critic.model.path": common["model"], "critic.ppo_micro_batch_size_per_gpu": request.group_size}
    files: dict[str, str | bytes] = {
        f"data/{name}.parquet": pd.DataFrame(list(map(row, indices))).to_parquet()
        for name, indices in splits.items()
        if indices
    }
    return files | {
        "settings.json": _as_text(common),
        "run.sh": f'#!/bin/sh\ncd "$(dirname "$0")" || exit\nPYTHONPATH="$PWD" {trainer_configs.verl_command(options)} '
        f'\\\n    "$@"\n',
        "requirements.txt": _requirements("verl", "vllm"),
    }
