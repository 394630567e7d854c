"""The trainers whose logs are recognised."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tokenglass.rl.tables import Table

# Our name for a column, and the names that files use, the most telling first.
NAMES: dict[str, tuple[str, ...]] = {
    ours: tuple(names.split())
    for ours, names in {
        "prompt": "prompt input question problem query input_prompt messages responses_create_params.input",
        "reply": "completion output response reply generation output_response response.output "
        "completions outputs responses replies generations text",
        "reward": "reward score total_reward rewards scores",
        "step": "step global_step train_step gen_step iteration run.work.step",
        "group": "example_id group group_id prompt_id uid task_id _ng_task_index",
        "answer": "answer gts ground_truth solution target gt task.data.answer env_extras.reward_spec.ground_truth",
        "advantage": "advantage advantages",
    }.items()
}
TRANSCRIPTS = ("traj", "trajectory", "messages", "conversation", "conversations")  # a prompt and its reply in one


@dataclass(frozen=True)
class Format:
    title: str
    recognises: Callable[[Table], bool]
    groups: Literal["consecutive", "prompt", "id"]  # what makes rollouts of one step a group
    has_total: bool = True  # or only a column for each reward function


def _has(*names: str) -> Callable[[Table], bool]:
    return lambda table: all(table.column(*name.split("|")) for name in names)


FORMATS = {
    "swift": Format(
        "ms-swift",
        _has("step|gen_step", "prompt", "completion", "advantages"),
        "consecutive",
        has_total=False,
    ),
    "verifiers": Format(
        "verifiers",
        _has("prompt", "completion", "reward", "example_id|id"),
        "id",
    ),
    "trl": Format("TRL", _has("step", "prompt", "completion", "advantage"), "consecutive", has_total=False),
    "verl": Format(
        "verl",
        _has("input|input_1", "output|output_1", "score|score_1", "step"),
        "prompt",
    ),
    "skyrl": Format("SkyRL", _has("input_prompt", "output_response", "score"), "prompt"),
    "prime-rl": Format("prime-rl", _has("traces", "task.type|task.hash|group.id|env.id|ok"), "prompt"),
    "tinker": Format("tinker-cookbook", lambda _: False, "prompt"),  # it logs only curves
    "tau-bench": Format("tau-bench", _has("task_id", "traj", "reward"), "prompt"),
    "table": Format("a table", lambda _: True, "prompt"),
}
OURS = Format(
    "Tokenglass",
    lambda _: False,
    "consecutive",
    has_total=False,
)


def recognise(table: Table) -> str:
    return next(name for name, known in FORMATS.items() if known.recognises(table))


def holds_replies(table: Table) -> bool:
    if recognise(table) != "table" or table.column(*NAMES["reply"]):
        return True
    is_wide = table.column("input_1") and table.column("output_1")
    listed = table.column(*TRANSCRIPTS, "code") if table.column(*NAMES["reward"]) else None
    return bool(is_wide or (listed and holds_lists(table, listed)))


def holds_lists(table: Table, column: str) -> bool:
    """As its first filled cell shows."""
    first = next(iter(table.frame[column].dropna().iloc[:1]), None)
    return isinstance(first, str) and first.startswith("[") and first.endswith("]")


def format_named(name: str) -> Format:
    return FORMATS.get(name, OURS)
