"""How an agent's rollouts used their tools."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from tokenglass.rl.conversations import reply_turns, uses_among
from tokenglass.rl.logs.record import OUT_OF_TURNS, Log
from tokenglass.runtime.serving.derived import derived

_CALLING = r'<tool_call>|"tool_calls": ?\[[^\]]|"(?:function_call|tool_use)"'


@dataclass
class Tool:
    calls: int = 0
    results: int = 0
    errors: int = 0
    failed_in: list[int] = field(default_factory=list)  # the rollouts in which it gave an error


@dataclass(frozen=True, eq=False)
class ToolCounts:
    tools: dict[str, Tool]  # the most called first; empty if no reply calls any
    # For each rollout:
    calls: np.ndarray
    errors: np.ndarray
    turns: np.ndarray  # the model's own; 0 in a log that calls no tool
    out_of_turns: np.ndarray | None  # 1, 0 or NaN, where the log says why its rollouts ended


@derived
def tool_counts(log: Log) -> ToolCounts:
    tools: defaultdict[str, Tool] = defaultdict(Tool)
    calls = np.zeros(len(log.length), dtype=int)
    errors = np.zeros_like(calls)
    turns = np.zeros_like(calls)
    has_calls = log.replies.str.contains(_CALLING).any()
    for row, cell in enumerate(log.replies if has_calls else ()):
        said = reply_turns(cell)
        roles = ["", *(turn.role for turn in said)]
        turns[row] = sum(role == "assistant" != roles[at] for at, role in enumerate(roles[1:]))
        for use in uses_among(said):
            tool = tools[use.name]
            tool.calls += 1
            tool.results += use.result is not None
            tool.errors += use.failed
            calls[row] += 1
            errors[row] += use.failed
            if use.failed and tool.failed_in[-1:] != [row]:
                tool.failed_in.append(row)
    ordered = dict(sorted(tools.items(), key=lambda named: -named[1].calls))
    return ToolCounts(ordered, calls, errors, turns, log.others.get(OUT_OF_TURNS))
