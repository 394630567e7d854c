"""One run under TRL's own trainer, which writes all that is read later."""

import contextlib
import io
from pathlib import Path
from typing import Any
from unittest import mock

import transformers
import trl

from bench.diagnoses import task
from bench.diagnoses.runs import Accident, Run

_USUAL = {
    "max_steps": 40,
    "learning_rate": 3e-4,
    "lr_scheduler_type": "constant",
    "per_device_train_batch_size": 32,
    "per_device_eval_batch_size": 32,
    "num_generations": 8,
    "max_completion_length": 12,
    "logging_steps": 1,
    "log_completions": True,
    "save_strategy": "no",
    "report_to": "none",
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "disable_tqdm": True,
}


class _Happening(transformers.TrainerCallback):
    def __init__(self, accident: Accident) -> None:
        self.accident = accident

    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self.accident(state.global_step + 1, given["model"], given["optimizer"])


def _with_answers(reward: task.Reward) -> task.Reward:
    def logging(answer: list[str], log_extra: Any, **given: Any) -> list[float]:
        log_extra("answer", answer)
        return reward(answer=answer, **given)

    logging.__name__ = reward.__name__
    return logging


def train(run: Run, folder: Path, seed: int) -> None:
    """Leaves `completions/` and, last of all, `trainer_state.json`."""
    task.first_model().save_pretrained(folder / "checkpoint-0")  # TRL loads its reference from a path
    to_train, held_out = task.problems()
    trainer = trl.GRPOTrainer(
        model=str(folder / "checkpoint-0"),
        reward_funcs=[_with_answers(run.rewards[0]), *run.rewards[1:]],
        args=trl.GRPOConfig(output_dir=str(folder), seed=seed, **_USUAL | dict(run.settings)),
        train_dataset=to_train,
        eval_dataset=held_out,
        processing_class=task.tokenizer(),
        callbacks=[_Happening(run.accident)] if run.accident else [],
    )
    # Drawing each step's table for the console would take longer than the step.
    with (
        mock.patch("trl.trainer.grpo_trainer.print_prompt_completions_sample"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        trainer.train()
    trainer.state.save_to_json(str(folder / "trainer_state.json"))
