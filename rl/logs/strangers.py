"""What a file seems to be, when it is no log."""

import json
import re
from pathlib import PurePosixPath

from tokenglass.rl.logs.formats import NAMES, holds_replies
from tokenglass.rl.tables import PICKLES, Table

_WANTED = "Open the run's trainer_state.json, its event files, its console output or its replies."
_WEIGHTS = f"seems to be a model's weights, not a log. {_WANTED}"
_PICKLE = "is a pickle file, which can run code. Save it as JSON Lines, CSV or parquet."
_CONFIG = f"seems to be a config: it has settings, but no metrics or replies. {_WANTED}"
_BY_START = {
    rb":W&B": "is wandb's own binary record. Export the run's history as CSV, or open files/output.log beside it.",
    rb"GGUF|\x89HDF|\x93NUMPY|.{4}\x00{4}\{\"": _WEIGHTS,
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|<svg": "is a picture. Export the numbers behind the chart as CSV.",
    rb"%PDF-": f"is a PDF, not a log. {_WANTED}",
    rb"SQLite format 3": "is an SQLite database. If it is trackio's, export the run's history as CSV or JSON Lines.",
    rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd": "is an archive that is not read. Use .zip or .tar.gz.",
    rb"\xd0\xcf\x11\xe0": "is a workbook or a document, not a table. Save it as CSV.",
    rb"ARROW1|\xff\xff\xff\xff": "seems to be an Arrow file. Save it as JSON Lines, CSV or parquet.",
    rb"version https://git-lfs": "is only Git LFS's pointer to a file. Fetch the file itself with git lfs pull.",
    rb"(?i)\s*<(!doctype html|html)": "is a web page. If it shows a log, download the raw file.",
}
_BY_SUFFIX = {
    (".yaml", ".yml", ".toml", ".ini", ".cfg"): _CONFIG,
    (".py", ".sh"): f"seems to be a script, not its output. {_WANTED}",
    (".xlsx", ".ods"): "is a workbook, not a table. Save it as CSV.",
}
_NO_REWARD = re.compile(
    r"(^|[._ ])(u?id|idx|index|level|difficulty|year|answer|ground_truth|target)s?$|^(extra_info\.|__|is_(?!correct))",
    re.I,
)


def by_start(name: str, head: bytes) -> str | None:
    """For a file that is not worth reading."""
    suffix = PurePosixPath(name).suffix.lower()
    told = [what for start, what in _BY_START.items() if re.match(start, head, re.DOTALL)]
    told += [what for suffixes, what in _BY_SUFFIX.items() if suffix in suffixes]
    if suffix in PICKLES or (head.startswith(b"PK\x03") and b"data.pkl" in head[:200]):
        told.append(_PICKLE)
    if not head.strip():
        told.append("is empty: it has no rows.")
    return f"{name} {told[0]}" if told else None


def without_metrics(name: str, head: bytes) -> str:
    """For a file that is neither a table nor a console's output."""
    if "\0" in head.decode(json.detect_encoding(head), errors="replace").strip("\0"):
        return f"{name} is a binary file of a kind that is not known here. {_WANTED}"
    return (
        f"{name} is text with no metrics in it. Lines such as {{'loss': 0.1, 'reward': 0.5}} "
        "or step:1 - critic/score/mean:0.5 are read."
    )


def by_columns(table: Table, is_beside_curves: bool) -> str | None:
    """For a table that no choice of columns would make a log."""
    if table.column(*NAMES["reward"]) or holds_replies(table):
        return None
    if table.column("cell_type") and table.column("source"):
        return f"{table.name} is a notebook. Paste the output of its training cell."
    if len(table.frame) == 1 and not table.column(*NAMES["prompt"]):
        is_summary = table.column("train_runtime", "eval_runtime", "_runtime")
        return f"{table.name} {f'has only the last numbers of a run. {_WANTED}' if is_summary else _CONFIG}"
    numbers = [column for column in table.frame.columns if _holds_numbers(table, column)]
    has_scores = any(not _NO_REWARD.search(column) for column in numbers)
    has_prompts = table.column(*NAMES["prompt"], "conversations", "instruction")
    if has_prompts and not has_scores:
        return f"{table.name} seems to be a problem set: it has prompts, but no replies or rewards. Open it in Train."
    if is_beside_curves and not (has_scores and len(table.frame.columns) - len(numbers) > 1):
        return f"{table.name} is left out: it has neither metrics nor scored replies."
    return None


def _holds_numbers(table: Table, column: str) -> bool:
    numbers = table.numbers(column)
    return numbers is not None and bool(numbers.notna().any())
