"""The runs: how each is set up, and what is planted in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import torch

from bench.diagnoses.task import COLOURS, Reward, is_right, reward

Accident = Callable[[int, torch.nn.Module, torch.optim.Optimizer], None]  # before a step, which counts from 1

RIGHT = reward("right", is_right)
CHECK = reward("check_right", is_right)


@dataclass(frozen=True)
class Run:
    how: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # of `GRPOConfig`
    rewards: tuple[Reward, ...] = (RIGHT,)
    accident: Accident | None = None
    needs_replies: bool = False  # no curve that TRL logs could show it
    kind: str = ""  # of the finding that is planted; empty in a healthy run
    number: int = 0

    @property
    def name(self) -> str:
        return f"{self.kind or 'healthy'}-{self.number}"


def _healthy(number: int) -> Run:
    """The lists' lengths differ, so that their entries meet in ever other ways."""
    objectives: list[dict[str, Any]] = [
        {"loss_type": "dapo"},
        {"loss_type": "grpo", "beta": 0.04},
        {"loss_type": "dr_grpo", "scale_rewards": "none"},
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "beta": 0.01},
        {"loss_type": "cispo", "scale_rewards": "batch", "epsilon_high": 5.0},
        {"loss_type": "bnpo", "num_iterations": 2, "beta": 0.02},
        {"loss_type": "dapo", "multi_objective_aggregation": "normalize_then_sum"},
    ]
    evaluations: list[dict[str, Any]] = [
        {},
        {"eval_strategy": "steps", "eval_steps": 10},
        {"eval_strategy": "steps", "eval_steps": 8, "num_generations_eval": 2},
    ]
    settings = objectives[number % 7] | evaluations[number % 3]
    settings |= {"logging_steps": [1, 2, 1, 5][number % 4], "max_steps": [40, 20, 60, 30, 80][number % 5]}
    style = reward("style", lambda words, *_: 0.2 * ("bright" in words))
    return Run("healthy", settings, (RIGHT, style) if number % 8 in (2, 5, 6) else (RIGHT,), number=number)


def _end_bias(bias: float) -> dict[str, Any]:
    return {"generation_kwargs": {"sequence_bias": [[[3, 0], bias]]}, "max_steps": 20}  # of "<end>" after "?"


def _shaken(at: int, scale: float, *, is_undone: bool) -> Accident:
    """Noise on the weights, as from a bad checkpoint or a failed sync."""

    def accident(step: int, model: torch.nn.Module, _: torch.optim.Optimizer) -> None:
        sign = {at: 1, at + 1: -is_undone}.get(step, 0)
        draw = torch.Generator().manual_seed(at)
        for weight in model.parameters() if sign else ():
            weight.data += sign * scale * torch.randn(weight.shape, generator=draw)

    return accident


def _rate_at(steps: range, rate: float) -> Accident:
    def accident(step: int, _: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups if step in steps else ():
            group["lr"] = rate

    return accident


def _overflow(at: int, value: float) -> Accident:
    def accident(step: int, model: torch.nn.Module, _: torch.optim.Optimizer) -> None:
        if step == at:
            next(model.parameters()).register_hook(lambda gradient: torch.full_like(gradient, value))

    return accident


def _lenient(name: str, score: Callable[[list[str], str, int], float], how: str) -> Run:
    return Run(how, {"reward_weights": [1.0, 0.0], "learning_rate": 2e-3}, (reward(name, score), CHECK))


def _only(score: Callable[[list[str], str, int], float]) -> tuple[Reward]:
    return (reward("score", score),)


_SHORT = {"max_steps": 20}
_GOES_ON = {"generation_kwargs": {"remove_invalid_values": True}, "max_steps": 20}
_PLANTED = {
    "no_signal": [
        Run("a grader that never matches", _SHORT, _only(lambda words, answer, _: answer.upper() in words)),
        Run("too easy", _SHORT, _only(lambda words, *_: "." in words)),
        Run("too hard", _SHORT, _only(lambda words, answer, _: words[:3] == ["it", "is", answer])),
    ],
    "small_batch": [
        Run("1 prompt, 2 replies", {"per_device_train_batch_size": 2, "num_generations": 2, "max_steps": 60}),
        Run(
            "1 prompt, 4 replies, a rare reward",
            {"per_device_train_batch_size": 4, "num_generations": 4},
            _only(lambda words, answer, _: is_right(words, answer) and "so" in words),
        ),
        Run(
            "2 prompts, 2 replies, a rare reward",
            {"per_device_train_batch_size": 4, "num_generations": 2},
            _only(lambda words, answer, _: is_right(words, answer) and "so" in words),
        ),
    ],
    "empty_replies": [Run(f"a bias of {bias:g} to end at once", _end_bias(bias)) for bias in (7.0, 9.0, 20.0)],
    "truncated": [Run(f"a limit of {most} tokens", _SHORT | {"max_completion_length": most}) for most in (4, 5, 6)],
    "constant_part": [
        Run("a format that is never met", _SHORT, (RIGHT, reward("format", lambda words, *_: "<answer>" in words))),
        Run("a part that always passes", _SHORT, (RIGHT, reward("format", lambda words, *_: len(words) < 99))),
        Run("a judge that falls back to 0.5", _SHORT, (RIGHT, reward("judge", lambda *_: 0.5))),
    ],
    "inverted_reward": [
        Run(how, _SHORT, _only(score), needs_replies=True)
        for how, score in {
            "a reversed grader": lambda words, answer, _: not is_right(words, answer),
            "a negated grader": lambda words, answer, _: -is_right(words, answer),
            "the next row's answer": lambda words, answer, _: is_right(words, COLOURS[COLOURS.index(answer) - 1]),
        }.items()
    ],
    "advantage_mismatch": [
        Run(f"weights of {weights}", _SHORT | {"reward_weights": weights}, rewards, needs_replies=True)
        for weights, rewards in (
            ([-1.0], (RIGHT,)),
            ([1.0, -1.0], (RIGHT, reward("style", lambda words, *_: "bright" in words))),
            ([-1.0, 0.2], (RIGHT, reward("style", lambda words, *_: "bright" in words))),
        )
    ],
    "length_bias": [
        Run("paid by the word", _SHORT, _only(lambda words, *_: len(words) / 10)),
        Run("fined by the word", _SHORT, _only(lambda words, *_: -len(words) / 10)),
        Run(
            "a judge that likes length",
            {},
            _only(lambda words, answer, _: is_right(words, answer) / 5 + len(words) / 5),
        ),
    ],
    "reward_hacking": [
        _lenient("polite", lambda words, *_: "truly" in words, "a judge that likes one word"),
        _lenient("sure", lambda words, *_: "red" in words, "a judge that likes one answer"),
        _lenient("opening", lambda words, *_: words[:1] in (["it"], ["well"]), "a reward for the opening alone"),
    ],
    "collapse": [
        Run("greedy sampling", _SHORT | {"top_k": 1}, needs_replies=True),
        Run(
            "paid for saying a word again",
            {"learning_rate": 1e-2, "max_completion_length": 16},
            _only(lambda words, *_: sum(word == after for word, after in pairwise(words))),
            needs_replies=True,
        ),
        Run("paid for silence", {"learning_rate": 2e-2}, _only(lambda words, *_: -len(words))),
    ],
    "entropy_collapse": [
        Run("a negative entropy bonus", {"entropy_coef": -1.0, "learning_rate": 5e-3}),
        Run("a learning rate 50 times too high", {"learning_rate": 1.5e-2, "max_steps": 60}),
        Run(
            "a reward for one wording",
            {"learning_rate": 1e-2},
            _only(lambda words, *_: sum(map(str.__eq__, words, ["it", "is", "quite", "red", "."]))),
        ),
    ],
    "reward_fell": [
        Run(
            "the grader is down for nine steps", {}, _only(lambda *given: is_right(*given) and not 18 <= given[2] < 27)
        ),
        Run("damaged weights, late", {"max_steps": 60}, accident=_shaken(52, 0.3, is_undone=False)),
        Run("the learning rate jumps half way", accident=_rate_at(range(20, 99), 0.3)),
    ],
    "kl_spike": [
        Run("one step with damaged weights", {"beta": 0.04}, accident=_shaken(25, 0.2, is_undone=True)),
        Run("one update 300 times too large", {"beta": 0.04}, accident=_rate_at(range(20, 21), 0.09)),
        Run(
            "damaged weights, logged every second step",
            {"beta": 0.01, "logging_steps": 2},
            accident=_shaken(30, 0.2, is_undone=True),
        ),
    ],
    "not_finite": [
        Run("a gradient of NaN", _GOES_ON, accident=_overflow(12, torch.nan)),
        Run("a gradient that overflows", _GOES_ON, accident=_overflow(16, torch.inf)),
        Run("a reward of infinity", _GOES_ON, _only(lambda *given: torch.inf if given[2] == 10 else is_right(*given))),
    ],
    "not_moving": [
        Run("a learning rate of 1e-7", {"learning_rate": 1e-7, "beta": 0.04, "max_steps": 60}),
        Run("a learning rate of 1e-6, no KL logged", {"learning_rate": 1e-6, "max_steps": 60}),
        Run("gradients clipped to nothing", {"max_grad_norm": 1e-12, "beta": 0.04, "max_steps": 60}),
    ],
}

HEALTHY = [_healthy(number) for number in range(20)]
PLANTED = [replace(run, kind=kind, number=at) for kind, runs in _PLANTED.items() for at, run in enumerate(runs)]
