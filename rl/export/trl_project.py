"""The data, settings and script of a project for TRL."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

from tokenglass.rl.export import trainer_configs
from tokenglass.rl.export.plan import GPUS, Files, Plan, Written, source_of
from tokenglass.rl.export.reward_files import template
from tokenglass.rl.learner import MAX_GRAD_NORM
from tokenglass.rl.problems import material
from tokenglass.rl.settings import DpoSettings, GrpoSettings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json

_TESTED_TRL = "1.20"
_INSTRUCTIONS = f"""```sh
pip install -r requirements.txt
python train.py                                      # one GPU, or the CPU
torchrun --standalone --nproc_per_node {GPUS} train.py    # {GPUS} GPUs, each with this many prompts a step
```

The settings are in `settings.json`. The adapter is saved in `output/adapter`.
`data/held_out.jsonl` is not trained on. A set that is smaller than one batch is repeated to fill it."""


@dataclass(frozen=True)
class Trainer:
    name: str  # TRL's, before "Trainer" and "Config"
    options: Callable[[Plan], Json]  # the arguments of its config
    row: Callable[[Plan, int], Json]  # a problem, as a row of its data set
    takes_rewards: bool = False


def _prompt(plan: Plan, index: int) -> str | list[Json]:
    if plan.is_chat:
        return plan.problems.messages(index, plan.request)
    words = plan.model.vocabulary
    added = words.encode("", add_special_tokens=True)  # TRL's tokenizer adds its BOS to a text again
    ids = plan.problems.problem(index, plan.model, plan.request).prompt.encoded.ids
    return words.tokenizer.decode(ids[len(added) :] if ids[: len(added)] == added else ids)


def _grpo_row(plan: Plan, index: int) -> Json:
    return {"prompt": _prompt(plan, index)} | plan.for_the_reward(index, with_prompt=not plan.is_chat)


def _grpo_options(plan: Plan) -> Json:
    assert isinstance(plan.settings, GrpoSettings)
    return trainer_configs.trl_options(plan.request, plan.settings) | {
        "logging_steps": plan.request.epochs,
        "log_completions": True,
        "num_completions_to_print": 2,
    }


def _given_row(*names: str) -> Callable[[Plan, int], Json]:
    def row(plan: Plan, index: int) -> Json:
        replies = material.replies_of(plan.problems.items[index], plan.algorithm.needs)
        if not replies:
            raise Refusal("TRL's DPO trains on given pairs, and cannot sample its own.", field="pairs")
        if any(len(reply) > 1 for reply in replies):
            raise Refusal(f"Problem {index:,} has a reply of several turns, of which TRL would mask none.")
        written = [[turn.as_message()] if plan.is_chat else turn.content for (turn,) in replies]
        return {"prompt": _prompt(plan, index)} | dict(zip(names, written, strict=True))

    return row


def _common_options(plan: Plan) -> Json:
    request = plan.request
    return {
        "per_device_train_batch_size": request.prompts_per_step,
        "max_steps": request.steps,
        "learning_rate": request.learning_rate,
        "lr_scheduler_type": "constant",
        "weight_decay": 0.0,
        "max_grad_norm": MAX_GRAD_NORM,
        "seed": request.seed,
        "logging_steps": 1,
    }


def _sft_options(plan: Plan) -> Json:
    return _common_options(plan) | {"max_length": None, "completion_only_loss": True}


def _dpo_options(plan: Plan) -> Json:
    assert isinstance(plan.settings, DpoSettings)
    return _common_options(plan) | {"max_length": None, "beta": plan.settings.dpo_beta, "disable_dropout": True}


def _distill_options(plan: Plan) -> Json:
    if plan.teacher is None:
        raise Refusal("a project's teacher must be another offered model, without adapters.", field="teacher")
    request = plan.request
    return _common_options(plan) | {
        "teacher_model": source_of(plan.teacher),
        "beta": 1.0,  # KL(student ‖ teacher)
        "per_device_train_batch_size": request.prompts_per_step * request.group_size,
        "max_completion_length": request.max_new_tokens,
        "temperature": request.temperature,
        "chat_template_kwargs": {"enable_thinking": request.thinking},
        "disable_dropout": True,
    }


TRAINERS = {  # by our algorithm's name
    "grpo": Trainer("GRPO", _grpo_options, _grpo_row, takes_rewards=True),
    "sft": Trainer("SFT", _sft_options, _given_row("completion")),
    "dpo": Trainer("DPO", _dpo_options, _given_row("chosen", "rejected")),
    "distill": Trainer("Distillation", _distill_options, lambda plan, index: {"prompt": _prompt(plan, index)}),
}


def write(plan: Plan) -> Written:
    algorithm = plan.request.algorithm
    trainer = TRAINERS[algorithm]
    data: Files = {
        f"data/{name}.jsonl": "".join(json.dumps(trainer.row(plan, at)) + "\n" for at in indices)
        for name, indices in plan.splits.items()
    }
    settings = {
        "trainer": {"name": trainer.name, "options": algorithm, "takes_rewards": trainer.takes_rewards},
        algorithm: trainer.options(plan) | {"report_to": "none"},
        "lora": trainer_configs.lora_options(plan.model, plan.request.rank),
    }
    requirements = [
        f"trl>={_TESTED_TRL}",
        f"transformers>={metadata.version('transformers')}",
        "datasets",
        "accelerate",
        "peft",
    ]
    if plan.model.processor is not None:  # TRL loads it, even for prompts without images
        requirements += ["torchvision", "pillow"]
    return Written(data | {"train.py": template("train.py")}, settings, requirements, _INSTRUCTIONS)
