"""The settings in the terms of the trainers that scale: TRL and verl."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from tokenglass.rl.learner import MAX_GRAD_NORM, SCALE
from tokenglass.rl.objectives import fixed_length, mean_of_rollouts, mean_of_tokens
from tokenglass.rl.requests import TrainRequest, TrainSetRequest
from tokenglass.rl.settings import AnySettings, GrpoSettings, PpoSettings, Settings
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model

Request = TrainRequest | TrainSetRequest

_NO_CLIP = 1e9
_PREVIEW_ONLY = "step_size, drift, reference_drift: they belong to the idealised preview."
_REWARDS = "answer, reward_rule, reward, rewards: write a reward function."
_PROMPT = "prefix, system, earlier, mode, bos, assistant_prefix: put them in the data set."
_START = "adapter, adapters: this starts from the base model."
_VERL_WEIGHTS: dict[object, str] = {
    mean_of_rollouts: "seq-mean-token-mean",
    mean_of_tokens: "token-mean",
    fixed_length: "seq-mean-token-sum-norm",
}


@dataclass(frozen=True)
class TrainerConfig:
    library: str
    options: dict[str, Any]
    no_counterpart: list[str]
    lora: dict[str, Any]  # the arguments of PEFT's LoraConfig

    @property
    def text(self) -> str:
        notes = "".join(f"# No counterpart: {note}\n" for note in self.no_counterpart)
        if self.library == "verl":
            return f"# Add your model, data and batch sizes.\n{notes}{verl_command(self.options)}\n"
        lora, options = (
            "".join(f"    {name}={value!r},\n" for name, value in given.items()) for given in (self.lora, self.options)
        )
        return (
            f"from peft import LoraConfig\nfrom trl import GRPOConfig\n\n{notes}config = GRPOConfig(\n{options})\n"
            "# Pass this to GRPOTrainer too. The learning rate is for a LoRA, and far too high for all the weights.\n"
            f"peft_config = LoraConfig(\n{lora})\n"
        )


def verl_command(options: dict[str, Any]) -> str:
    lines = (f"    {shlex.quote(f'{name}={value}')}" for name, value in options.items())
    return " \\\n".join(["python -m verl.trainer.main_ppo", *lines])


def require_a_counterpart(algorithm: str) -> None:
    if algorithm not in ("grpo", "ppo"):
        raise Refusal("no trainer has a counterpart to export this one to.", field="algorithm")


def no_tools() -> Refusal:
    reason = "a run with tools cannot be exported, since the trainer would write one turn and call nothing."
    return Refusal(reason, field="tools")


def trainer_config(model: Model, request: Request, settings: AnySettings) -> TrainerConfig:
    if request.tools:
        raise no_tools()
    require_a_counterpart(request.algorithm)
    missing = [_REWARDS, _PROMPT, _START, _PREVIEW_ONLY]
    lora = lora_options(model, request.rank)
    if isinstance(settings, GrpoSettings):
        return TrainerConfig("trl", trl_options(request, settings), missing, lora)
    return TrainerConfig("verl", verl_options(model, request, settings), missing + verl_differences(settings), lora)


def lora_options(model: Model, rank: int) -> dict[str, Any]:
    """PEFT's own choice of layers is another, and for some families it has none."""
    wanted = model.anatomy.training_targets()
    endings = sorted({re.split(r"\.\d+\.", path, maxsplit=1)[-1] for path in wanted})
    matched = [path for path in model.anatomy.linears if path.endswith(tuple(f".{ending}" for ending in endings))]
    # A vision tower has layers of the same names, and Gemma 4's are not even linear ones.
    endings_suffice = matched == wanted and model.anatomy.vision is None
    return {
        "task_type": "CAUSAL_LM",
        "r": rank,
        "lora_alpha": round(rank * SCALE),
        "target_modules": endings if endings_suffice else wanted,
        "fan_in_fan_out": any(path.endswith("c_attn") for path in wanted),
    }


def _epsilons(settings: Settings) -> tuple[float, float]:
    """Neither trainer has a switch for clipping, so it is turned off by a range that no ratio leaves."""
    return (settings.epsilon, settings.epsilon_high or settings.epsilon) if settings.clipping else (1.0, _NO_CLIP)


def _prompts_per_step(request: Request) -> int:
    return request.prompts_per_step if isinstance(request, TrainSetRequest) else 1


def trl_options(request: Request, settings: GrpoSettings) -> dict[str, Any]:
    low, high = _epsilons(settings)
    return {
        "output_dir": "grpo",
        "loss_type": settings.formula.trl_loss_type,
        "importance_sampling_level": "sequence" if settings.formula.has_rollout_ratio else "token",
        "scale_rewards": "group" if settings.normalize else "none",
        "epsilon": low,
        "epsilon_high": settings.cispo_cap if settings.formula.is_capped and settings.clipping else high,
        "beta": settings.kl_weight,
        "use_bias_correction_kl": settings.kl_estimator == "k3_weighted",
        "num_generations": request.group_size,
        "per_device_train_batch_size": request.group_size * _prompts_per_step(request),
        "max_completion_length": request.max_new_tokens,
        "temperature": request.temperature,
        "chat_template_kwargs": {"enable_thinking": request.thinking},
        "num_iterations": request.epochs,
        "max_steps": request.steps * request.epochs,
        "learning_rate": request.learning_rate,
        "lr_scheduler_type": "constant",
        "weight_decay": 0.0,
        "max_grad_norm": MAX_GRAD_NORM,
        "disable_dropout": True,
        "seed": request.seed,
        "bf16": False,  # TRL's default, true, is refused on a machine without a GPU
    }


def verl_options(model: Model, request: Request, settings: Settings) -> dict[str, Any]:
    low, high = _epsilons(settings)
    actor: dict[str, Any] = {
        "clip_ratio_low": low,
        "clip_ratio_high": high,
        "clip_ratio_c": _NO_CLIP,  # verl's dual clip, which plain PPO does not have
        "loss_agg_mode": _VERL_WEIGHTS[settings.formula.weight],
        "ppo_epochs": request.epochs,
        "optim.lr": request.learning_rate,
        "optim.weight_decay": 0.0,
        "grad_clip": MAX_GRAD_NORM,
    }
    if settings.formula.weight is fixed_length:  # verl would divide by the batch's longest reply
        actor["loss_scale_factor"] = request.max_new_tokens
    if isinstance(settings, GrpoSettings):
        algorithm = {"adv_estimator": "grpo", "norm_adv_by_std_in_grpo": settings.normalize, "use_kl_in_reward": False}
        actor |= {
            "use_kl_loss": bool(settings.kl_weight),
            "kl_loss_coef": settings.kl_weight,
            "kl_loss_type": "low_var_kl",
        }
        if settings.formula.has_rollout_ratio or settings.formula.is_capped:
            actor["policy_loss.loss_mode"] = settings.objective
        if settings.formula.is_capped and settings.clipping:
            actor |= {"clip_ratio_low": 1.0, "clip_ratio_high": settings.cispo_cap - 1}
    else:
        assert isinstance(settings, PpoSettings)
        algorithm = {"adv_estimator": "gae", "gamma": settings.gamma, "lam": settings.gae_lambda}
        algorithm |= {"use_kl_in_reward": settings.kl, "kl_penalty": "kl", "kl_ctrl.kl_coef": settings.kl_weight}
    lora = lora_options(model, request.rank)
    return {
        **{f"algorithm.{name}": value for name, value in algorithm.items()},
        **{f"actor_rollout_ref.actor.{name}": value for name, value in actor.items()},
        "actor_rollout_ref.model.lora_rank": lora["r"],
        "actor_rollout_ref.model.lora_alpha": lora["lora_alpha"],
        "actor_rollout_ref.model.target_modules": f"[{','.join(lora['target_modules'])}]",
        "actor_rollout_ref.rollout.name": "vllm",
        "actor_rollout_ref.rollout.load_format": "safetensors",
        "actor_rollout_ref.rollout.n": request.group_size,
        "actor_rollout_ref.rollout.temperature": request.temperature,
        "data.max_response_length": request.max_new_tokens,
        "data.seed": request.seed,
        "+data.apply_chat_template_kwargs.enable_thinking": request.thinking,
        "trainer.total_training_steps": request.steps,
    }


def verl_differences(settings: Settings) -> list[str]:
    if isinstance(settings, GrpoSettings):
        return ["kl_estimator: verl does not weight k3 by the ratio."] if settings.kl_estimator != "k3" else []
    differences = ["critic, critic_kind, critic_samples, values: verl trains a critic model of its own."]
    if not settings.normalize:
        differences.append("normalize = false: verl's GAE always whitens the advantages.")
    return differences
