"""The trainers whose logs are recognised, and what each calls its settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tokenglass.rl.tables import Table

# Our name for a column, and the names that files use, the most telling first.
NAMES = {
    "prompt": (
        "prompt",
        "input",
        "question",
        "problem",
        "query",
        "input_prompt",
        "messages",
        "responses_create_params.input",
    ),
    "reply": ("completion", "output", "response", "reply", "generation", "output_response", "response.output", "text"),
    "reward": ("reward", "score", "total_reward", "rewards"),
    "step": ("step", "global_step", "train_step", "iteration"),
    "group": ("example_id", "group", "group_id", "prompt_id"),
    "answer": ("answer", "gts", "ground_truth", "solution", "target"),
    "advantage": ("advantage", "advantages"),
}


@dataclass(frozen=True)
class Format:
    title: str
    recognises: Callable[[Table], bool]
    groups: Literal["consecutive", "prompt", "id"]  # what makes rollouts of one step a group
    has_total: bool = True  # or only a column for each reward function
    settings: Mapping[str, str] = field(default_factory=dict)


def _has(*names: str) -> Callable[[Table], bool]:
    return lambda table: all(table.column(*name.split("|")) for name in names)


def _settings(group: str, temperature: str, length: str, kl: str, weights: str, unbiased: str) -> dict[str, str]:
    return {
        "group": group,
        "temperature": temperature,
        "length": length,
        "kl": kl,
        "weights": weights,
        "unbiased": unbiased,
    }


_TRL = _settings(
    "num_generations", "temperature", "max_completion_length", "beta", "reward_weights", 'loss_type="dr_grpo"'
)
_PLAIN = _settings(
    "the group size", "the temperature", "the length limit", "the KL weight", "the parts' weights", "Dr. GRPO's loss"
)

FORMATS = {
    "swift": Format(
        "ms-swift",
        _has("step", "prompt", "completion", "advantages"),
        "consecutive",
        has_total=False,
        settings={name: "--" + setting.replace('="', " ").rstrip('"') for name, setting in _TRL.items()},
    ),
    "verifiers": Format(
        "verifiers",
        _has("prompt", "completion", "reward", "example_id|id"),
        "id",
        settings=_PLAIN
        | {
            "group": "rollouts_per_example",
            "temperature": "temperature",
            "length": "max_tokens",
            "weights": "the Rubric's weights",
        },
    ),
    "trl": Format(
        "TRL", _has("step", "prompt", "completion", "advantage"), "consecutive", has_total=False, settings=_TRL
    ),
    "verl": Format(
        "verl",
        _has("input", "output", "score", "step"),
        "prompt",
        settings=_settings(
            group="actor_rollout_ref.rollout.n",
            temperature="actor_rollout_ref.rollout.temperature",
            length="data.max_response_length",
            kl="actor_rollout_ref.actor.kl_loss_coef",
            weights="your compute_score",
            unbiased="actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-sum-norm",
        ),
    ),
    "skyrl": Format("SkyRL", _has("input_prompt", "output_response", "score"), "prompt", settings=_PLAIN),
    "prime-rl": Format("prime-rl", _has("trace_id", "completion", "reward"), "id", settings=_PLAIN),
    "tinker": Format("tinker-cookbook", lambda _: False, "prompt", settings=_PLAIN),  # it logs only curves
    "table": Format("a table", lambda _: True, "prompt", settings=_PLAIN),
}
OURS = Format(
    "Tokenglass",
    lambda _: False,
    "consecutive",
    has_total=False,
    settings=_settings("“Group size”", "“Temperature”", "“Length”", "β", "the parts' weights", "the Dr. GRPO preset"),
)


def recognise(table: Table) -> str:
    return next(name for name, known in FORMATS.items() if known.recognises(table))


def format_named(name: str) -> Format:
    return FORMATS.get(name, OURS)
