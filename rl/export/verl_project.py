"""The data and the command of a project for verl."""

import json

import pandas as pd

from tokenglass.rl.export import trainer_configs
from tokenglass.rl.export.plan import GPUS, Files, Plan, Written
from tokenglass.rl.rewards.rules import RULES
from tokenglass.rl.settings import GrpoSettings, Settings
from tokenglass.runtime.base.schema import Json

ALGORITHMS = ("grpo", "ppo")
VERSION = "0.9.1"

_INSTRUCTIONS = """It needs Python 3.10 to 3.12, Linux and an NVIDIA GPU. verl fixes the versions of torch,
transformers and vLLM. flash-attn is compiled while it installs, with CUDA 13's toolkit, so torch comes first.

```sh
pip install torch==2.11.0 setuptools wheel packaging ninja psutil
pip install --no-build-isolation -r requirements.txt
sh run.sh    # one GPU
sh run.sh trainer.n_gpus_per_node={gpus} data.train_batch_size={batch} \
actor_rollout_ref.actor.ppo_mini_batch_size={batch}
```

Tokenglass's checks resolve these requirements, compose such a command under the configs of verl {version}, and call
`reward.py` as verl does. They have never installed all of verl, nor trained with it.

{notes}"""
_SCRIPT = """#!/bin/sh
cd "$(dirname "$0")" || exit
export PYTHONPATH="$PWD"
# A reward that cannot be loaded stops here, and not later in a worker.
python reward.py || exit
{command} \\
    "$@"
"""


def _settings(plan: Plan) -> Settings:
    assert isinstance(plan.settings, Settings)  # as those of `ALGORITHMS` are
    return plan.settings


def write(plan: Plan) -> Written:
    batch = GPUS * plan.request.prompts_per_step
    trained_on = plan.splits["train"]
    # verl drops a batch that is not full. Whole copies keep the problems equally likely.
    copies = -(-batch // len(trained_on))
    splits = plan.splits | {"train": trained_on * copies}
    files: Files = {
        f"data/{name}.parquet": pd.DataFrame([_row(plan, at) for at in indices]).to_parquet()
        for name, indices in splits.items()
        if indices
    }
    files["run.sh"] = _SCRIPT.format(command=trainer_configs.verl_command(_options(plan)))
    notes = "\n".join(f"- {note}" for note in _notes(plan, copies))
    instructions = _INSTRUCTIONS.format(gpus=GPUS, batch=batch, version=VERSION, notes=notes)
    return Written(files, {}, [f"verl[vllm,fsdp]=={VERSION}"], instructions)


def _row(plan: Plan, index: int) -> Json:
    problem = plan.for_the_reward(index, with_prompt=True)  # verl does not hand the prompt to a reward
    return {
        "data_source": "tokenglass",
        "prompt": plan.problems.messages(index, plan.request),
        "reward_model": {"style": "rule", "ground_truth": problem.pop("answer")},
        "extra_info": {"index": index} | problem,
    }


def _options(plan: Plan) -> Json:
    request = plan.request
    items = plan.problems.items
    longest = max(range(len(items)), key=lambda at: sum(len(turn.content) for turn in items[at].turns))
    model_path = json.dumps(plan.model_name, ensure_ascii=False)  # Hydra has a grammar of its own for bare values
    options = trainer_configs.verl_options(plan.model, request, _settings(plan)) | {
        "data.train_files": "data/train.parquet",
        "data.val_files": f"data/{'held_out' if plan.splits['held_out'] else 'train'}.parquet",
        "data.train_batch_size": request.prompts_per_step,
        "data.max_prompt_length": 2 * len(plan.problems.problem(longest, plan.model, request).prompt),
        "data.filter_overlong_prompts": True,
        "actor_rollout_ref.model.path": model_path,
        "actor_rollout_ref.actor.ppo_mini_batch_size": request.prompts_per_step,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": request.group_size,
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu": request.group_size,
        "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu": request.group_size,
        "actor_rollout_ref.rollout.tensor_model_parallel_size": 1,
        "reward.custom_reward_function.path": "reward.py",
        "trainer.logger": "console",
        "trainer.nnodes": 1,
        "trainer.n_gpus_per_node": 1,
        "trainer.total_epochs": request.steps,  # an epoch has at least one step, so the steps end the run at any batch
        "trainer.test_freq": request.evaluate_every,
        "trainer.save_freq": request.steps,
        "trainer.default_local_dir": "output/checkpoints",
        "trainer.rollout_data_dir": "output/rollouts",
    }
    if not isinstance(plan.settings, GrpoSettings):
        options |= {"critic.model.path": model_path, "critic.ppo_micro_batch_size_per_gpu": request.group_size}
    return options


def _notes(plan: Plan, copies: int) -> list[str]:
    notes = [
        "verl 0.9 writes each reply's total reward to `output/rollouts`, and not its parts. "
        "The parts are among its validation metrics, as `reward_NAME` and `check_NAME`.",
        "A part that cannot score a reply counts as 0.",
    ]
    if copies > 1:
        notes.append(f"`data/train.parquet` holds each problem {copies} times, to fill a batch on {GPUS} GPUs.")
    if any(RULES[part.rule].needs_tokens or part.rule == "python" for part in plan.all_parts):
        notes.append("verl hands over a reply's text alone. Its tokens are found again from that, and can differ.")
    if any(token in plan.model.markers.closing for token in plan.reward_settings()["special_tokens"]):
        notes.append("verl drops the special tokens that mark this model's reasoning, so rules read that as the reply.")
    return notes + [f"No counterpart: {note}" for note in trainer_configs.verl_differences(_settings(plan))]
