"""Groups in and out: JSON, JSON Lines and CSV."""

from pathlib import Path
from typing import Any

import numpy as np

from tokenglass.rl.algorithms import name_of
from tokenglass.rl.export.curves import as_cell, as_csv
from tokenglass.rl.group import Rollout, ragged
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.reading import is_trainers_log
from tokenglass.rl.preview import Preview
from tokenglass.rl.requests import ImportRequest, Row
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import check_version, decode_text, parse_json, read_bytes
from tokenglass.runtime.base.schema import as_saved, parse
from tokenglass.runtime.text.tokens import Token, visible

_VERSION = 1
_FORMAT = {"format": "tokenglass-group", "version": _VERSION}


def given_rollout(row: Row, name: str, request: ImportRequest) -> Rollout:
    if row.logp is None:
        raise Refusal(
            "this field is missing. Give it in every row, or give a prefix and only texts.", field=f"{name}.logp"
        )
    has_rule = request.answer or request.grpo or request.ppo
    if "reward" not in row.model_fields_set and not (row.text is not None and has_rule):
        raise Refusal("this field is missing.", field=f"{name}.reward")
    length = sum(row.trained) if row.trained else len(row.logp)
    if length > (request.max_new_tokens or length):
        raise Refusal(f"it has {length} tokens, and max_new_tokens is {request.max_new_tokens}.", field=name)
    tokens = [
        Token(token.id, token.text, token.label or visible(token.text) or "∅", "manual", token.special, token.split)
        for token in row.tokens or []
    ] or [Token(-1, "", f"t{position}", "manual") for position in range(len(row.logp))]
    logp = np.array(row.logp, dtype=float)
    old_logp = np.array(row.old_logp or logp, dtype=float)
    ref_logp = np.array(row.ref_logp or old_logp, dtype=float)
    text = row.text if row.text is not None else "".join(token.text for token in tokens if not token.special)
    values = {"imported": np.array(row.values, dtype=float)} if row.values else {}
    return Rollout(
        tokens=tuple(tokens),
        text=text,
        logp=logp,
        old_logp=old_logp,
        ref_logp=ref_logp,
        ended=bool(row.ended),
        reasoning=row.reasoning,
        reward=row.reward,
        values=values,
        trained=np.array(row.trained) if length < len(row.logp) else None,
    )


class IsALog(Refusal):
    def __init__(self) -> None:
        super().__init__("file: this is a trainer's log, and not one group. Open it with /upload_log, or in Logs.")


def read_group_file(path: Path) -> ImportRequest:
    """A JSON object with `rollouts`, a JSON list of them, or one on each line."""
    try:
        request = _read_group(path)
    except Refusal:
        _require_no_log(path)
        raise
    if all(row.text is None and row.logp is None and row.token_ids is None for row in request.rollouts):
        _require_no_log(path)
    return request


def _require_no_log(path: Path) -> None:
    if is_trainers_log(Found(path.name, path)):
        raise IsALog


def _read_group(path: Path) -> ImportRequest:
    text = decode_text(read_bytes(path, in_force().limits.rollout_file_mb, "rollout file"))
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise Refusal("The rollout file is empty.")
    if len(lines) > 1 and lines[0][1].strip().startswith("{") and lines[0][1].strip().endswith("}"):
        if len(lines) > in_force().limits.imported_rollouts:
            raise Refusal(f"The file has {len(lines):,} rows; the limit is {in_force().limits.imported_rollouts}.")
        data: Any = [_json_line(number, line) for number, line in lines]
    else:
        data = parse_json(text, "The rollout file")
    data = check_version(data, _VERSION, "The file")
    if isinstance(data, list):
        data = {"rollouts": data}
    if isinstance(data, dict):
        data = as_saved(ImportRequest, data)
        if isinstance(data.get("rollouts"), list):
            data["rollouts"] = [as_saved(Row, row) for row in data["rollouts"]]
    return parse(ImportRequest, data, strict=False)


def _json_line(number: int, line: str) -> Any:
    try:
        row = parse_json(line, "It")
        parse(Row, as_saved(Row, row), strict=False)
    except Refusal as refusal:
        raise Refusal(f"Line {number}: {refusal}") from None
    return row


def export_group(result: Preview) -> dict[str, Any]:
    """The group with the rewards and values in effect, in the form that `import_group` takes."""
    group = result.group
    values = ragged(result.batch.values, group.mask) if result.critic else None
    rows = [
        {
            "text": rollout.text,
            "reasoning": rollout.reasoning,
            "reward": result.batch.listed_rewards()[index],
            "ended": rollout.ended,
            "tokens": [token.as_json() for token in rollout.tokens],
            **{name: getattr(rollout, name).tolist() for name in ("logp", "old_logp", "ref_logp")},
            **({} if rollout.trained is None else {"trained": rollout.covered}),
            **({"values": values[index]} if values else {}),
        }
        for index, rollout in enumerate(group.rollouts)
    ]
    return {
        **_FORMAT,
        **({"model": group.source.policy.model} if group.source else {}),
        **group.question,
        "answer": group.expected(result.settings),
        "max_new_tokens": group.max_new_tokens,
        name_of(result.settings): result.settings.model_dump(exclude={"answer", "rewards", "values"}),
        "rollouts": rows,
    }


def token_table_csv(result: Preview) -> str:
    columns = {name: ragged(values, result.batch.mask) for name, values in result.columns().items()}
    rewards = result.batch.listed_rewards()
    rows = (
        [
            index,
            position,
            token.id,
            as_cell(token.text),
            rewards[index],
            *(values[index][position] for values in columns.values()),
        ]
        for index, rollout in enumerate(result.group.rollouts)
        for position, token in enumerate(rollout.tokens)
    )
    return as_csv(["rollout", "position", "token_id", "token", "reward", *columns], rows)
