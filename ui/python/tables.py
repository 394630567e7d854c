"""The tables in a reply, as pandas frames."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Json
from tokenglass.runtime.causes.requests import HEAD_SITES

# Elsewhere the first table with several columns is the main one.
_MAIN = {
    "attribute": "heads",
    "patch": "effect",
    "circuit": "after.heads",
    "find_circuit": "edges",
    "trace": "layers",
    "inspect": "next",
    "evaluate": "rows",
    "grpo_preview": "tokens",
    "ppo_preview": "tokens",
    "update": "tokens",
    "changes_on_set": "rows",
    "hand_over": "curve",
    **dict.fromkeys(("read_log", "upload_log", "log", "rescore"), "steps"),
}
# Lists that run along another, and so are columns of its table.
_BESIDE = {
    ("changes", "tokens"): ("logp", "base_logp", "js", "error"),
    ("trace", "tokens"): ("saliency",),
}


def table(endpoint: str, reply: Json, name: str | None) -> pd.DataFrame:
    found = dict(_lists(reply))
    if "push" in reply:
        found["tokens"] = _by_token(reply)
    if not found:
        raise Refusal("This result has no table.")
    if name is None:
        name = _MAIN[endpoint] if _MAIN.get(endpoint) in found else max(found, key=lambda each: _has_rows(found[each]))
    if name not in found:
        raise Refusal(f"this result has no table {name!r}. Its tables are: {', '.join(found)}.", field="name")
    frame = _as_frame(name, found[name])
    if _is_grid(found[name]):
        rows, columns = _axes(endpoint, reply, name)
        return frame.rename_axis(index=rows, columns=columns)
    beside = [column for column in _BESIDE.get((endpoint, name), ()) if reply.get(column)]
    return frame.assign(**{column: pd.Series(reply[column]) for column in beside})


def _as_frame(name: str, content: list[Any] | Json) -> pd.DataFrame:
    if isinstance(content, dict) or _is_grid(content):
        return pd.DataFrame(content)
    if all(isinstance(row, dict) for row in content):
        return pd.json_normalize(content)
    return pd.DataFrame({name.rpartition(".")[2]: content})


def _is_grid(content: object) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(row, list) for row in content)


def _lists(reply: Json, above: str = "") -> Iterator[tuple[str, list[Any] | Json]]:
    for key, value in reply.items():
        if isinstance(value, list):
            yield above + key, value
        elif isinstance(value, dict):
            if _are_parallel(value):
                yield above + key, value
            yield from _lists(value, f"{above}{key}.")


def _has_rows(content: list[Any] | Json) -> bool:
    return isinstance(content, dict) or any(isinstance(row, dict | list) for row in content)


def _are_parallel(lists: Json) -> bool:
    return all(isinstance(each, list) for each in lists.values()) and len(set(map(len, lists.values()))) == 1


def _by_token(reply: Json) -> Json:
    """A group's numbers, with a row for each token of each rollout."""
    places = [(rollout, at) for rollout, row in enumerate(reply["push"]) for at in range(len(row))]
    columns = {"rollout": [rollout for rollout, _ in places], "position": [at for _, at in places]}
    return columns | {
        name: [grid[rollout][at] for rollout, at in places] for name, grid in reply.items() if _is_grid(grid)
    }


def _axes(endpoint: str, reply: Json, name: str) -> tuple[str | None, str | None]:
    if endpoint == "patch" and reply["head"]:
        return "site", "position"
    if endpoint == "patch":
        return "layer", "head" if reply["site"] in HEAD_SITES else "position"
    if name.rpartition(".")[2] == "heads":
        return "layer", "head"
    if "push" in reply:
        return "rollout", "position"
    return {"attention": ("query", "key"), "embed": ("text", "dimension")}.get(endpoint, (None, None))
