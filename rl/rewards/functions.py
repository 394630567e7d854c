"""The owner's reward functions, called as TRL calls them: `f(prompts, completions, **columns)`."""

import inspect
import json
import math
import reprlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from tokenglass.rl.rewards.rules import Reply
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.functions import OwnersFunction

_LARGEST = 1e6  # as for an imported reward


def offered(name: str | None, field: str = "reward") -> OwnersFunction:
    """With no name, the first."""
    functions = in_force().loaded_rewards
    if not functions:
        raise Refusal("this app has no reward function. Only its owner can add one, with --reward.", field=field)
    if name is not None and name not in functions:
        raise Refusal(f"this app has no reward function {name[:60]!r}. It has: {', '.join(functions)}.", field=field)
    return functions[name or next(iter(functions))]


def score(name: str | None, replies: Sequence[Reply]) -> list[float | None]:
    if not replies:
        return []
    function = offered(name)
    returned = function.call(in_force().limits.function_seconds, _taken_by(function, _arguments(replies)))
    scores = returned.tolist() if hasattr(returned, "tolist") else returned  # an array or a tensor
    if not isinstance(scores, list | tuple):
        raise function.failure(f"returned {reprlib.repr(returned)}, and not a list with a number for each completion")
    if len(scores) != len(replies):
        raise function.failure(f"returned a list of {len(scores):,} for {len(replies):,} completions")
    return [_number(function, each) for each in scores]


def _arguments(replies: Sequence[Reply]) -> dict[str, Any]:
    """Made anew for each call, so that a function may change them."""
    rows = [{"answer": reply.answer} | json.loads(reply.context.columns) for reply in replies]
    names = dict.fromkeys(name for row in rows for name in row)
    prompts = [reply.context.as_in_trl() for reply in replies]
    return {name: [row.get(name) for row in rows] for name in names} | {
        "prompts": prompts,
        "completions": [
            reply.whole if isinstance(prompt, str) else [{"role": "assistant", "content": reply.whole}]
            for prompt, reply in zip(prompts, replies, strict=True)
        ],
        "completion_ids": [list(reply.ids) for reply in replies],
        # There is no trainer to ask, and no table to log to.
        "trainer_state": SimpleNamespace(global_step=0),
        "log_extra": _ignore,
        "log_metric": _ignore,
    }


def _ignore(*_: object) -> None:
    return None


def _taken_by(function: OwnersFunction, arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function.function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if missing := [each.name for each in named if each.default is each.empty and each.name not in arguments]:
        columns = ", ".join(list(arguments)[: list(arguments).index("prompts")])
        raise function.failure(f"needs the column {missing[0]}, which this problem does not have. It has: {columns}")
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return arguments
    return {each.name: arguments[each.name] for each in named if each.name in arguments}


def _number(function: OwnersFunction, score: Any) -> float | None:
    """As in TRL, None and NaN say that the function does not apply."""
    if score is None:
        return None
    if not hasattr(score, "__float__") or math.prod(getattr(score, "shape", ())) != 1:
        raise function.failure(f"returned {reprlib.repr(score)} for a completion, and not a number or None")
    if abs(score) > _LARGEST:
        raise function.failure(f"returned {reprlib.repr(score)}; a reward must lie within ±{_LARGEST:,.0f}")
    return None if math.isnan(score) else float(score)
