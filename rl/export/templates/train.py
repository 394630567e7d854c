"""GRPO on a LoRA with TRL. Everything that can be set is in settings.json."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from reward import SETTINGS, as_reply, score
from trl import GRPOConfig, GRPOTrainer

HERE = Path(__file__).parent


def problems(name: str) -> Any:
    lines = (HERE / "data" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return Dataset.from_list([json.loads(line) for line in lines]) if lines else None


def reward_function(part: dict[str, Any]) -> Callable[..., list[float | None]]:
    def function(completion_ids: list[list[int]], answer: list[str], **_: Any) -> list[float | None]:
        return [score(part, as_reply(ids, expected)) for ids, expected in zip(completion_ids, answer, strict=True)]

    function.__name__ = part["name"]  # its column in the log
    return function


def main() -> None:
    has_gpu = torch.cuda.is_available()
    options = SETTINGS["grpo"] | {
        "output_dir": str(HERE / "output"),
        # The check is logged like a reward, with no weight.
        "reward_weights": [part["weight"] for part in SETTINGS["reward"]] + [0.0] * len(SETTINGS["check"]),
        "bf16": has_gpu and torch.cuda.is_bf16_supported(including_emulation=False),
        "gradient_checkpointing": has_gpu,
        "dataloader_pin_memory": has_gpu,
    }
    trainer = GRPOTrainer(
        model=SETTINGS["model"],
        reward_funcs=[reward_function(part) for part in SETTINGS["reward"] + SETTINGS["check"]],
        args=GRPOConfig(**options),
        train_dataset=problems("train"),
        peft_config=LoraConfig(**SETTINGS["lora"]),
    )
    trainer.train()
    trainer.save_model(str(HERE / "output" / "adapter"))


if __name__ == "__main__":
    main()
