"""Trains a LoRA with TRL. Everything that can be set is in settings.json."""

# First, so that a missing reward function is reported at once.
from reward import HERE, NO_TRAINER, SETTINGS, as_reply, score

# isort: split
import json
import math
from collections.abc import Callable
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import LoraConfig

TRAINER = SETTINGS["trainer"]
LOGGED_BY_TRL = ("step", "prompt", "completion", "advantage")


def problems(at_least: int) -> Any:
    """TRL drops a batch that is not full, and would save an untrained adapter if that is the only one."""
    lines = (HERE / "data" / "train.jsonl").read_text(encoding="utf-8").splitlines()
    return Dataset.from_list([json.loads(line) for line in lines] * math.ceil(at_least / len(lines)))


def reward_function(part: dict[str, Any], name: str) -> Callable[..., list[float | None]]:
    def function(prompts: list[Any], completion_ids: list[list[int]], **given: Any) -> list[float | None]:
        trainer = {key: given.pop(key) for key in NO_TRAINER}
        rows = [{key: column[at] for key, column in given.items()} for at in range(len(prompts))]
        replies = [
            as_reply(ids, row | {"prompt": prompt})
            for ids, row, prompt in zip(completion_ids, rows, prompts, strict=True)
        ]
        return score(part, replies, trainer)

    function.__name__ = name  # its column in the log
    return function


def reward_functions() -> list[Callable[..., list[float | None]]]:
    checks = {f"check_{part['name']}": part for part in SETTINGS["check"]}
    taken = {*LOGGED_BY_TRL, *checks}
    return [
        reward_function(part, f"reward_{part['name']}" if part["name"] in taken else part["name"])
        for part in SETTINGS["reward"]
    ] + [reward_function(part, name) for name, part in checks.items()]


def main() -> None:
    has_gpu = torch.cuda.is_available()
    options = SETTINGS[TRAINER["options"]] | {
        "output_dir": str(HERE / "output"),
        "bf16": has_gpu and torch.cuda.is_bf16_supported(including_emulation=False),
        "gradient_checkpointing": has_gpu,
        "dataloader_pin_memory": has_gpu,
        "use_cpu": not torch.accelerator.is_available(),  # without it, several processes would each train alone
    }
    arguments = {}
    if TRAINER["takes_rewards"]:
        # The check is logged like a reward, with no weight.
        options["reward_weights"] = [part["weight"] for part in SETTINGS["reward"]] + [0.0] * len(SETTINGS["check"])
        arguments["reward_funcs"] = reward_functions()
    if "teacher_model" in options:
        arguments["teacher_model"] = options.pop("teacher_model")
    config = getattr(trl, f"{TRAINER['name']}Config")(**options)
    batch = config.per_device_train_batch_size * config.gradient_accumulation_steps * config.world_size
    trainer = getattr(trl, f"{TRAINER['name']}Trainer")(
        model=SETTINGS["model"],
        args=config,
        train_dataset=problems(at_least=batch // options.get("num_generations", 1)),
        peft_config=LoraConfig(**SETTINGS["lora"]),
        **arguments,
    )
    trainer.train()
    trainer.save_model(str(HERE / "output" / "adapter"))
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
