"""The settings in the terms of the trainers that scale: TRL for GRPO, verl for PPO."""

from dataclasses import dataclass
from typing import Any

from rl.requests import AnySettings, GrpoSettings, PpoSettings, TrainRequest
from rl.training.learner import MAX_GRAD_NORM, RANK, SCALE

_NO_CLIP = 1e9
_PREVIEW_ONLY = "step_size, drift, reference_drift: they belong to the idealised preview."
_REWARDS = "answer, reward_rule, rewards: write a reward function."


@dataclass(frozen=True)
class TrainerConfig:
    library: str
    options: dict[str, Any]
    no_counterpart: list[str]

    @property
    def text(self) -> str:
        notes = "".join(f"# No counterpart: {note}\n" for note in self.no_counterpart)
        if self.library == "verl":
            options = " \\\n".join(f"    {name}={value}" for name, value in self.options.items())
            return f"# Add your model, data and batch sizes.\n{notes}python -m verl.trainer.main_ppo \\\n{options}\n"
        options = "".join(f"    {name}={value!r},\n" for name, value in self.options.items())
        lora = f"# The adapter here is peft.LoraConfig(r={RANK}, lora_alpha={RANK * SCALE:g}).\n"
        return f"from trl import GRPOConfig\n\n{notes}{lora}config = GRPOConfig(\n{options})\n"


def trainer_config(request: TrainRequest, settings: AnySettings) -> TrainerConfig:
    return _trl(request, settings) if isinstance(settings, GrpoSettings) else _verl(request, settings)


def _epsilons(settings: AnySettings) -> tuple[float, float]:
    """Neither trainer has a switch for clipping, so it is turned off by a range that no ratio leaves."""
    return (settings.epsilon, settings.epsilon_high or settings.epsilon) if settings.clipping else (1.0, _NO_CLIP)


def _trl(request: TrainRequest, settings: GrpoSettings) -> TrainerConfig:
    low, high = _epsilons(settings)
    options = {
        "output_dir": "grpo",
        "loss_type": settings.formula.trl_loss_type,
        "importance_sampling_level": "sequence" if settings.formula.has_rollout_ratio else "token",
        "scale_rewards": "group" if settings.normalize else "none",
        "epsilon": low,
        "epsilon_high": settings.cispo_cap if settings.formula.is_capped and settings.clipping else high,
        "beta": settings.kl_weight,
        "use_bias_correction_kl": settings.kl_estimator == "k3_weighted",
        "num_generations": request.group_size,
        "per_device_train_batch_size": request.group_size,
        "max_completion_length": request.max_new_tokens,
        "temperature": request.temperature,
        "chat_template_kwargs": {"enable_thinking": request.thinking},
        "num_iterations": request.epochs,
        "max_steps": request.steps * request.epochs,
        "learning_rate": request.learning_rate,
        "lr_scheduler_type": "constant",
        "max_grad_norm": MAX_GRAD_NORM,
        "seed": request.seed,
        "bf16": False,  # TRL's default, true, is refused on a machine without a GPU
    }
    return TrainerConfig(
        "trl", options, [_REWARDS, "prefix, assistant_prefix: put them in the data set.", _PREVIEW_ONLY]
    )


def _verl(request: TrainRequest, settings: PpoSettings) -> TrainerConfig:
    low, high = _epsilons(settings)
    options = {
        "algorithm.adv_estimator": "gae",
        "algorithm.gamma": settings.gamma,
        "algorithm.lam": settings.gae_lambda,
        "algorithm.use_kl_in_reward": settings.kl,
        "algorithm.kl_penalty": "kl",
        "algorithm.kl_ctrl.kl_coef": settings.kl_weight,
        "actor_rollout_ref.actor.clip_ratio_low": low,
        "actor_rollout_ref.actor.clip_ratio_high": high,
        "actor_rollout_ref.actor.clip_ratio_c": _NO_CLIP,  # verl's dual clip, which plain PPO does not have
        "actor_rollout_ref.actor.loss_agg_mode": "token-mean",
        "actor_rollout_ref.actor.ppo_epochs": request.epochs,
        "actor_rollout_ref.actor.optim.lr": request.learning_rate,
        "actor_rollout_ref.model.lora_rank": RANK,
        "actor_rollout_ref.model.lora_alpha": int(RANK * SCALE),
        "actor_rollout_ref.rollout.n": request.group_size,
        "actor_rollout_ref.rollout.temperature": request.temperature,
        "data.max_response_length": request.max_new_tokens,
        "trainer.total_training_steps": request.steps,
    }
    missing = [_REWARDS, "critic, critic_kind, critic_samples, values: verl trains a critic model of its own."]
    if not settings.normalize:
        missing.append("normalize = false: verl's GAE always whitens the advantages.")
    return TrainerConfig("verl", options, [*missing, _PREVIEW_ONLY])
