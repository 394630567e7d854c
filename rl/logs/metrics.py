"""Numbers that a trainer logs once in a step, and what each trainer calls those that we know."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import reduce

import numpy as np


@dataclass(frozen=True, eq=False)
class Metric:
    steps: np.ndarray  # ascending; only those at which it was logged
    values: np.ndarray  # NaN or infinity only where the trainer logged that


@dataclass(frozen=True)
class Known:
    title: str
    names: str  # the trainers' names for it, the most telling first; `*` stands for a data set's name or a count
    is_share: bool = False
    opposites: str = ""  # names for 1 minus it


KNOWN = {
    "reward": Known(
        "Reward",
        "reward critic/score/mean critic/rewards/mean env/all/reward/total reward/avg_raw_reward "
        "loss/avg_final_rewards agg/all/agent/reward/mean agg/all/reward/mean reward/all/mean reward/mean reward/train "
        "objective/scores objective/rlhf_reward env/reward_mean "
        "ppo/mean_scores mean_reward reward_mean avg_reward score",
    ),
    "evaluation": Known(
        "Evaluation reward",
        "eval_reward eval_*_reward test/env/all/reward/total val-core/*/reward/mean@* val-core/*/mean@* "
        "val-aux/*/reward/mean@* val/test_score/* eval/all/avg_score eval/*/all/agent/reward/mean "
        "eval/*/all/reward/mean eval/*/avg@* val/reward/all/mean val_reward/mean",
    ),
    "spread": Known("Spread within groups", "reward_std"),
    "length": Known(
        "Length",
        "completions/mean_length completion_length response_length/mean env/all/ac_tokens_per_turn "
        "generate/avg_num_tokens decode_len/all/mean decode_len/mean completion_len/all/mean completion_len/mean "
        "agg/all/agent/num_output_tokens/mean agg/all/num_output_tokens/mean tokens/responses_len_mean",
    ),
    "cut_off": Known(
        "Cut off",
        "completions/clipped_ratio clipped_completions_ratio response_clip_ratio response_length/clip_ratio "
        "agg/all/agent/is_truncated/mean agg/all/is_truncated/mean is_truncated/all/mean is_truncated/mean",
        is_share=True,
    ),
    "level": Known(
        "Groups with equal rewards",
        "frac_reward_zero_std agg/all/agent/filters/zero_advantage/mean filters/all/zero_advantage",
        is_share=True,
        opposites="env/all/by_group/frac_mixed effective_batch_size/all batch/effective_batch_size",
    ),
    "entropy": Known(
        "Entropy",
        "entropy actor/entropy actor/entropy_loss optim/entropy policy/policy_entropy entropy/all/mean entropy/mean "
        "policy/entropy_avg",
    ),
    "kl": Known(
        "KL from the reference",
        "kl actor/kl_loss actor/reward_kl_penalty critic/kl kl_policy_base policy/policy_kl loss/avg_kl objective/kl",
    ),
    "grad_norm": Known(
        "Gradient norm", "grad_norm actor/grad_norm policy/grad_norm policy/raw_grad_norm optim/grad_norm"
    ),
    "clipped": Known(
        "Clip fraction",
        "clip_ratio/region_mean clip_ratio cispo_clip_ratio actor/pg_clipfrac policy/ppo_clip_ratio "
        "policy/loss_metrics/clip_ratio policy/clipfrac_avg is_masked/mean",
        is_share=True,
    ),
    "learning_rate": Known("Learning rate", "learning_rate actor/lr optim/lr policy/policy_lr lr"),
    "loss": Known("Loss", "loss actor/pg_loss policy/policy_loss loss/mean loss/policy_avg train_mean_nll"),
    "sampler_weight": Known(
        "Mean importance weight",
        "sampling/importance_sampling_ratio/mean rollout_corr/rollout_is_mean mismatch/rollout_is_mean "
        "rollout_correction/is_weight_mean importance_ratio/mean",
    ),
    "sampler_ess": Known(
        "Effective sample size",
        "rollout_corr/rollout_is_eff_sample_size mismatch/rollout_is_eff_sample_size rollout_correction/ess",
        is_share=True,
    ),
    "sampler_kl": Known(
        "KL from the sampler",
        "rollout_corr/kl mismatch/mismatch_kl rollout_correction/kl optim/kl_sample_train_v1 mismatch_kl/all/mean "
        "mismatch_kl/mean",
    ),
}

# Names that only one trainer logs. ms-swift has TRL's as well, so it comes before TRL.
_TRAINERS = {
    "verl": r"critic/(score|rewards)/|actor/(pg_|entropy|grad_norm|kl_)|response_length/|val-core/|timing_s/",
    "tinker": r"(test/)?env/all/|progress/done_frac|optim/kl_sample_train|train_mean_nll",
    "skyrl": r"reward/avg_(raw_reward|pass_at)|policy/policy_|generate/avg_num_tokens|loss/avg_final_rewards",
    "prime-rl": r"(mismatch_kl|is_truncated|completion_len|decode_len)/|batch/solve_|reward/all/|agg/all/",
    "swift": r"train_speed\(|memory\(GiB\)|global_step/max_steps|rollout_correction/",
    "trl": r"completions/|completion_length$|rewards/|reward_std$|frac_reward_zero_std$|objective/|grad_norm$|epoch$",
}
_PARTS = [
    re.compile(pattern)
    for pattern in (
        r"rewards/(?!(?:chosen|rejected|accuracies|margins)$)(.+?)(?:/mean)?(?<!/std)",  # those four are DPO's
        r"critic/(?:reward_extra|rewards?_parts?)/(.+)/mean",
        r"env/all/(format|correct)",
        r"env/all/rewards?/(?!(?:total|scalar)$)(.+)",
        r"env/all/(?:.+/)?([^/]+_reward)",
        r"env/all/(?:.+/)?([^/]+)_raw",
        r"agg/all/(?:agent/)?rewards/(.+)/mean",
        r"(?:metrics|environment)/((?:.+/)?[^/]*reward[^/]*)",
    )
]


def bare(name: str) -> str:
    """As the Trainer has it, which renames `x` to `train/x` and `eval_x` to `eval/x` for wandb and TensorBoard."""
    return re.sub(r"^(eval|test)/", r"\1_", name.removeprefix("train/"))


def plain(name: str) -> str:
    """A spreadsheet's `Grad Norm` is `grad_norm`."""
    return name.strip().lower().replace(" ", "_")


def trainer_of(names: Iterable[str]) -> str:
    """A key of `FORMATS`."""
    logged = [name.removeprefix("train/") for name in names]
    return next((key for key, own in _TRAINERS.items() if any(re.match(own, name) for name in logged)), "table")


def known_among(names: Iterable[str]) -> dict[str, str]:
    """The trainer's name for each key of `KNOWN` that it logged, or the name that `with_derived` gave."""
    logged = list(names)
    spellings = {spell(name): name for spell in (lambda name: bare(plain(name)), bare, str) for name in logged}
    found = {ours: _first(known, spellings) for ours, known in KNOWN.items()}
    return {ours: theirs for ours, theirs in found.items() if theirs}


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """The trainer's name for the mean of each part of the reward."""
    matches = ((name, pattern.fullmatch(name.removeprefix("train/"))) for name in names for pattern in _PARTS)
    return {part[1]: name for name, part in matches if part}


def with_derived(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """Adds what we know but the trainer logs only as its opposite, or once for each data set. Its name says how."""
    derived = {}
    for known in KNOWN.values():
        for name in known.opposites.split():
            if name in metrics and not (metrics[name].values > 1).any():  # elsewhere that name is of a count
                derived[_opposite(name)] = Metric(metrics[name].steps, 1 - metrics[name].values)
        for pattern in known.names.split():
            if "*" not in pattern or len(several := [metrics[name] for name in _matching(pattern, metrics)]) < 2:
                continue
            steps = reduce(np.intersect1d, (metric.steps for metric in several))
            values = [metric.values[np.searchsorted(metric.steps, steps)] for metric in several]
            if len(steps):
                derived[_mean(pattern)] = Metric(steps, np.mean(values, axis=0))
    chosen = known_among([*metrics, *derived]).values()
    return {**metrics, **{name: derived[name] for name in chosen if name in derived}}


def _opposite(name: str) -> str:
    return f"1 − {name}"


def _mean(pattern: str) -> str:
    return f"mean of {pattern}"


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    # `eval_rewards/format_reward` is one part of an evaluation, and no data set's reward.
    return [name for name in names if fnmatchcase(name, pattern) and ("/" in pattern or "/" not in name)]


def _first(known: Known, spellings: Mapping[str, str]) -> str | None:
    wanted = []
    for name in known.names.split():
        wanted += [_mean(name), *_matching(name, spellings)] if "*" in name else [name]
    wanted += map(_opposite, known.opposites.split())
    return next((spellings[name] for name in wanted if name in spellings), None)
