"""What each trainer calls the settings that advice names."""

from dataclasses import astuple, dataclass, replace


@dataclass(frozen=True)
class SettingNames:
    """Each is plain English where a trainer has no such setting, or keeps it in the user's own code."""

    group: str = "the group size"
    prompts: str = "the number of prompts in a step"
    temperature: str = "the temperature"
    top_p: str = "top-p"
    length: str = "the length limit"
    turns: str = "the limit on turns"
    learning_rate: str = "the learning rate"
    clipping: str = "the limit on the gradient's norm"
    kl: str = "the KL weight"
    entropy: str = ""  # the weight of a bonus; empty where we know of none
    weights: str = "the parts' weights"
    unbiased: str = "Dr. GRPO's loss"
    correction: str = "importance weights"
    # What makes it log each of these; empty where we know of nothing:
    log_replies: str = ""
    log_answers: str = ""
    log_kl: str = ""
    log_entropy: str = ""
    log_evaluation: str = ""
    log_sampler: str = ""


_TRL = SettingNames(
    group="num_generations",
    prompts="gradient_accumulation_steps",
    temperature="temperature",
    top_p="top_p",
    length="max_completion_length",
    turns="max_tool_calling_iterations",
    learning_rate="learning_rate",
    clipping="max_grad_norm",
    kl="beta",
    entropy="entropy_coef",
    weights="reward_weights",
    unbiased='loss_type="dr_grpo"',
    correction="vllm_importance_sampling_correction=True",
    log_replies="set log_completions=True, and open the completions folder too",
    log_answers='call log_extra("answer", answers) in a reward function',
    log_kl="set beta above 0",
    log_evaluation='set eval_strategy="steps", with an eval_dataset',
    log_sampler="set vllm_importance_sampling_correction=True, if vLLM samples",
)
_SWIFT = replace(
    SettingNames(*("--" + name.replace('="', " ").rstrip('"') for name in astuple(_TRL))),
    turns="--max_turns",
    entropy="",
    correction="--rollout_importance_sampling_mode",
    log_replies="pass --log_completions true, and open completions.jsonl too",
    log_answers="",
    log_kl="set --beta above 0",
    log_entropy="pass --log_entropy true",
    log_evaluation="pass --val_dataset",
    log_sampler="pass --log_rollout_offpolicy_metrics true",
)
_NAMES = {
    "trl": _TRL,
    "swift": _SWIFT,
    "verl": SettingNames(
        group="actor_rollout_ref.rollout.n",
        prompts="data.train_batch_size",
        temperature="actor_rollout_ref.rollout.temperature",
        top_p="actor_rollout_ref.rollout.top_p",
        length="data.max_response_length",
        turns="actor_rollout_ref.rollout.multi_turn.max_assistant_turns",
        learning_rate="actor_rollout_ref.actor.optim.lr",
        clipping="actor_rollout_ref.actor.grad_clip",
        kl="actor_rollout_ref.actor.kl_loss_coef",
        entropy="actor_rollout_ref.actor.entropy_coeff",
        weights="your compute_score",
        unbiased="actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-sum-norm",
        correction="algorithm.rollout_correction.rollout_is",
        log_replies="set trainer.rollout_data_dir, and open that folder too",
        log_kl="set actor_rollout_ref.actor.use_kl_loss=True",
        log_evaluation="set trainer.test_freq",
        log_sampler="set actor_rollout_ref.rollout.calculate_log_probs=True",
    ),
    "tinker": SettingNames(
        group="group_size",
        prompts="groups_per_batch",
        temperature="temperature",
        length="max_tokens",
        learning_rate="learning_rate",
        kl="kl_penalty_coef",
        weights="your environment's reward",
        correction='loss_fn="importance_sampling"',
        log_kl="set kl_penalty_coef above 0",
        log_evaluation="set eval_every",
    ),
    "prime-rl": SettingNames(
        group="the orchestrator's group size",
        prompts="orchestrator.batch_size",
        temperature="the orchestrator's sampling temperature",
        length="the orchestrator's limit on sampled tokens",
        turns="max_turns",
        learning_rate="trainer.optim.lr",
        clipping="trainer.optim.max_norm",
        weights="your environment's reward weights",
        log_replies="open the run's traces.jsonl too",
        log_evaluation="fill in orchestrator.eval",
    ),
    "skyrl": SettingNames(
        group="generator.n_samples_per_prompt",
        prompts="trainer.train_batch_size",
        temperature="generator.sampling_params.temperature",
        top_p="generator.sampling_params.top_p",
        length="generator.sampling_params.max_generate_length",
        turns="generator.max_turns",
        learning_rate="trainer.policy.optimizer_config.lr",
        clipping="trainer.policy.optimizer_config.max_grad_norm",
        kl="trainer.algorithm.kl_loss_coef",
        entropy="trainer.algorithm.entropy_loss_coef",
        weights="your environment's reward",
        unbiased="trainer.algorithm.loss_reduction=seq_mean_token_sum_norm",
        log_kl="set trainer.algorithm.use_kl_loss=true",
        log_evaluation="set trainer.eval_interval",
    ),
    "verifiers": SettingNames(
        group="rollouts_per_example",
        temperature="temperature",
        top_p="top_p",
        length="max_tokens",
        turns="max_turns",
        weights="the Rubric's weights",
    ),
    "table": SettingNames(),
    "tokenglass": SettingNames(
        group="“Group size”",
        prompts="“Prompts a step”",
        temperature="“Temperature”",
        length="“Length”",
        learning_rate="“Learning rate”",
        kl="β",
        weights="the reward",
        unbiased="the Dr. GRPO preset",
        log_evaluation="set “Share held out” above 0, or add a check",
    ),
}


def names_in(format: str) -> SettingNames:
    return _NAMES.get(format, _NAMES["table"])
