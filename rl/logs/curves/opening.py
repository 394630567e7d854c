"""Tells a file of curves by its start, and hands it to its reader."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from tokenglass.rl.budget import Budget, OverBudget
from tokenglass.rl.logs.curves import exports
from tokenglass.rl.logs.curves.console import NOTEBOOK_HEADER, read_console
from tokenglass.rl.logs.curves.events import are_events, read_events
from tokenglass.rl.logs.curves.history import POINT_BYTES, History
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import json_value
from tokenglass.runtime.base.tasks import Task

HEAD_BYTES = 400_000

_TABLES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")


def read_curves(name: str, path: Path, head: bytes, budget: Budget) -> Task[History | None]:
    """None if it is something else, such as a table of replies."""
    try:
        if are_events(name, head):
            history = yield from read_events(name, path, budget)
        elif head.startswith(b"PAR1"):
            return None
        else:
            encoding = json.detect_encoding(head)
            # A console's output holds whatever bytes any process wrote.
            with path.open(encoding=encoding, errors="replace", newline="") as file:
                found = yield from _of_text(name, file, head.decode(encoding, errors="replace"), budget)
            if found is None:
                return None
            history = found
    except OverBudget:
        raise
    except Refusal as refusal:
        raise Refusal(f"{name}: {refusal}") from None
    points = sum(len(metric.steps) for metric in history.metrics.values())
    history.size = max(path.stat().st_size, points * POINT_BYTES)
    budget.spend(size=history.size)
    return history


def may_be_a_table(name: str, head: bytes) -> bool:
    """Any text is a table of one column, so what is not named as one must look like one."""
    text = head.decode(json.detect_encoding(head), errors="replace")
    if head.startswith((b"PAR1", b"PK\x03")) or name.lower().endswith(_TABLES) or re.match(r'\s*\[?\s*\{\s*"', text):
        return True
    if "\0" in text or name.lower().endswith((".log", ".out", ".err")):
        return False
    lines = text.strip().split("\n", 2)[:2]
    return len(lines) > 1 and any(all(separator in line for line in lines) for separator in ",;\t|")


def _of_text(name: str, file: TextIO, head: str, budget: Budget) -> Task[History | None]:
    first = list(islice(filter(str.strip, head.split("\n")), exports.SAMPLE_ROWS))
    records = [record for line in first if isinstance(record := _json_or_none(line), dict)]
    is_state = re.match(r'\s*\{\s*"', head) and re.search(r'(?<!\\)"log_history"\s*:\s*\[', head)
    if is_state and len(records) < 2:
        return (yield from exports.of_records(name, _log_history(file.read()), budget))
    if records and 2 * len(records) >= len(first):
        return (yield from exports.read_lines(name, file, budget)) if exports.are_curves(records) else None
    if NOTEBOOK_HEADER.match(head):
        return (yield from read_console(name, file, budget))
    is_table = name.lower().endswith(_TABLES) and not head.lstrip().startswith("{'")
    if not re.match(r"\s*[\[{]", head) and (separator := exports.separator_of_curves(head)):
        return exports.read_separated(name, file.read(), separator, budget)
    return None if is_table else (yield from read_console(name, file, budget))


def _json_or_none(line: str) -> Any:
    try:
        return json_value(line)
    except ValueError:
        return None


def _log_history(text: str) -> list[Any]:
    try:
        history = json_value(text).get("log_history")
    except ValueError as error:
        fault = "it is only half written" if str(error).startswith("EOF") else f"it is not valid JSON: {error}"
        raise Refusal(f"{fault}.") from None
    if not isinstance(history, list) or not history:
        raise Refusal("its log_history is empty. The Trainer adds to it every logging_steps.")
    return history
