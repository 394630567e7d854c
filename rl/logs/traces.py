"""The episodes that verifiers 0.4 and prime-rl write to traces.jsonl, as one row for each trace."""

from collections.abc import Iterator

from pydantic import BaseModel, Field, ValidationError

from tokenglass.rl.logs.record import LoggedTokens
from tokenglass.rl.tables import as_json
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.schema import Json

TOKENS = "logged tokens"  # its column


class _Node(BaseModel):
    message: Json
    parent: int | None = None
    sampled: bool = False
    token_ids: list[int] = Field(default_factory=list)
    mask: list[bool] = Field(default_factory=list)
    # These three are of the tokens that the mask keeps.
    logprobs: list[float | None] = Field(default_factory=list)
    entropies: list[float | None] | None = None
    advantages: list[float | None] | None = None


class _Reward(BaseModel):
    score: float | None
    weight: float = Field(1.0, ge=-1e100, le=1e100)


class _Agent(BaseModel):
    name: str = "agent"
    trainable: bool = True


class _Call(BaseModel):
    finish_reason: str | None = None


class Trace(BaseModel):
    nodes: list[_Node] = Field(default_factory=list)
    rewards: dict[str, _Reward | None] = Field(default_factory=dict)
    metrics: dict[str, float | None] = Field(default_factory=dict)
    agent: _Agent = Field(default_factory=_Agent)
    calls: list[_Call] = Field(default_factory=list)
    stop_condition: str | None = None

    def row(self) -> Json:
        prompt, reply = self._prompt_and_reply()
        sampled = [node for node in reply if node.sampled]
        scored = [(part.score, part.weight) for part in self.rewards.values() if part and part.score is not None]
        return {
            "prompt": as_json([node.message for node in prompt]),
            "completion": as_json([node.message for node in reply]),
            "reward": sum(score * weight for score, weight in scored) if scored else None,
            "advantage": _mean([value for node in sampled for value in node.advantages or ()]),
            "entropy": _mean([value for node in sampled for value in node.entropies or ()]),
            "finish_reason": self.calls[-1].finish_reason if self.calls else None,
            "stop_condition": self.stop_condition,
            TOKENS: _tokens(sampled),
            **{f"rewards.{name}": part and part.score for name, part in self.rewards.items()},
            **{f"metrics.{name}": value for name, value in self.metrics.items()},
        }

    def _prompt_and_reply(self) -> tuple[list[_Node], list[_Node]]:
        """The messages form a tree, which forks where a template writes earlier turns anew. Its last branch is read."""
        branch = self._path_to(len(self.nodes) - 1)
        first = next((at for at, node in enumerate(self.nodes) if node.sampled), None)
        start = len(branch) if first is None else len(self._path_to(first)) - 1
        return branch[:start], branch[start:]

    def _path_to(self, at: int) -> list[_Node]:
        path = []
        while at >= 0:
            path.append(self.nodes[at])
            parent = self.nodes[at].parent
            at = parent if parent is not None and parent < at else -1
        return path[::-1]


def traces_in(cell: str, where: str) -> Iterator[Trace]:
    """Those of the agents that are trained, if any is. A judge has a trace too."""
    try:
        given = json_value(cell or "[]")
        traces = [Trace.model_validate(trace) for trace in (given if isinstance(given, list) else [given])]
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))[:80] or "a trace"
        raise Refusal(f"{where} is not an episode as verifiers writes it ({place}: {fault['msg']}).") from None
    except ValueError:
        raise Refusal(f"{where} is not an episode as verifiers writes it: its traces are not JSON.") from None
    yield from [trace for trace in traces if trace.agent.trainable] or traces


def _tokens(sampled: list[_Node]) -> str | None:
    tokens = LoggedTokens(pieces=[], ids=[], logprobs=[], entropies=[])
    for node in sampled:
        ids = [token for token, is_kept in zip(node.token_ids, node.mask, strict=False) if is_kept]
        tokens["ids"] += ids
        tokens["logprobs"] += _for_each(ids, node.logprobs)
        tokens["entropies"] += _for_each(ids, node.entropies or [])
    for values in (tokens["logprobs"], tokens["entropies"]):
        if set(values) == {None}:
            values.clear()
    return as_json(tokens) if tokens["logprobs"] or tokens["entropies"] else None


def _for_each(ids: list[int], values: list[float | None]) -> list[float | None]:
    return values if len(values) == len(ids) else [None] * len(ids)


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
