"""From trainers' files to one log."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tokenglass.rl.budget import Budget, OverBudget
from tokenglass.rl.logs import strangers
from tokenglass.rl.logs.apart import set_apart
from tokenglass.rl.logs.curves.exports import of_table
from tokenglass.rl.logs.curves.history import History
from tokenglass.rl.logs.curves.joining import at_steps, joined
from tokenglass.rl.logs.curves.opening import HEAD_BYTES, may_be_a_table, read_curves
from tokenglass.rl.logs.files import Found, unpacked
from tokenglass.rl.logs.record import Log, of_metrics, of_run
from tokenglass.rl.logs.rollouts import KNOWN_COLUMNS, Fields, NeedsColumns, as_one, from_table
from tokenglass.rl.logs.run_file import VERSION, RunFile
from tokenglass.rl.tables import Table, read_table
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import check_size, check_version, decode_text, parse_json, read_bytes
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import Pace, Progress, Task, finish, relay

Reader = Callable[[Found, Budget], Task[Table | History]]

_PASTED = "Pasted text"
_MOST_NOTES = 10


def read_file(file: Found, budget: Budget) -> Task[Table | History]:
    """A table of replies, or curves. What a file holds decides, more than its name."""
    check_size(file.path.stat().st_size, budget.megabytes, f"file {file.name}")
    with file.path.open("rb") as opened:
        head = opened.read(HEAD_BYTES)
    if told := strangers.by_start(file.name, head):
        raise Refusal(told)
    if history := (yield from read_curves(file.name, file.path, head, budget)):
        return history
    if not may_be_a_table(file.name, head):
        raise Refusal(strangers.without_metrics(file.name, head))
    table = yield from read_table(file.path, budget, KNOWN_COLUMNS, file.name)
    return of_table(table) or table


def read_files(files: Sequence[Found], fields: Fields, read: Reader = read_file) -> Task[Log]:
    """A file that cannot be read is named in the log's notes, as long as another can."""
    budget = Budget("log", in_force().limits.log_rollouts, in_force().limits.log_mb, in_force().limits.log_files)
    notes: list[str] = []
    contents: list[Table | History] = []
    pace = Pace()
    with unpacked(files, budget, notes) as found:
        if len(found) == 1 and _is_our_run(found[0]):
            return _our_run(found[0])
        for number, file in enumerate(found):
            if pace.due():
                yield Progress(f"Reading {file.name}", number / len(found))
            try:
                contents.append((yield from relay(read(file, budget), partial(replace, fraction=number / len(found)))))
            except OverBudget:
                raise
            except Refusal as refusal:
                notes.append(refusal.message)
    tables = [content for content in contents if isinstance(content, Table)]
    histories = [content for content in contents if isinstance(content, History)]
    contents.clear()
    name = files[0].name if len(files) == 1 else f"{len(tables) + len(histories):,} files"
    replies = (yield from _replies(name, tables, fields, budget, notes, bool(histories))) if tables else None
    if histories:
        return _with_curves(name, replies, histories, notes)
    if replies is None:
        raise Refusal(" ".join(notes[:3]) or "There is no log among these files.")
    return replies


def read_text(text: str) -> Task[Log]:
    """Pasted lines are read as a file of them would be."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pasted"
        path.write_bytes(text.encode(errors="replace"))
        return (yield from read_files([Found(_PASTED, path)], {}))


def _replies(
    name: str, tables: list[Table], fields: Fields, budget: Budget, notes: list[str], has_curves: bool
) -> Task[Log | None]:
    """None if the tables are something else, which the notes then say."""
    yield Progress("Finding the groups")
    own_name = tables[0].name if len(tables) == 1 else name
    table, kind = as_one(tables, budget, notes)
    table.name = name
    table.notes = notes
    tables.clear()
    try:
        return (yield from from_table(table, fields, kind))
    except NeedsColumns:
        told = None if fields else strangers.by_columns(replace(table, name=own_name), has_curves)
        if not told:
            raise
        notes.append(told)
        return None


def _with_curves(name: str, replies: Log | None, histories: Sequence[History], notes: list[str]) -> Log:
    notes = list(replies.notes if replies else notes)
    told: list[str] = []
    run = joined(histories, told)
    if replies is None:
        return of_metrics(name, run.trainer, run.metrics, _at_most([*told, *notes]))
    metrics = run.metrics
    if not run.has_steps:
        metrics = at_steps(run, replies.steps) or {}
        told = [] if metrics else [f"{run.name} is left out: it names no steps, so it cannot be joined to the replies."]
    both = replace(
        replies,
        format=run.trainer if replies.format == "table" else replies.format,
        metrics={**replies.metrics, **metrics},
        notes=(*_at_most(told), *notes),
    )
    # Only TRL's own files are written over.
    return set_apart(both) if both.format == replies.format else both


def _at_most(notes: Sequence[str]) -> tuple[str, ...]:
    more = len(notes) - _MOST_NOTES
    return (*notes[:_MOST_NOTES], f"{more:,} more notes on the files are not shown.") if more > 1 else tuple(notes)


def is_trainers_log(file: Found) -> bool:
    """For a file that was given as something else."""
    try:
        finish(read_files([file], {}))
    except Refusal:
        return False
    return True


def _is_our_run(file: Found) -> bool:
    with file.path.open("rb") as opened:
        return b"tokenglass-run" in opened.read(400).replace(b"\0", b"")


def _our_run(file: Found) -> Log:
    data = parse_json(decode_text(read_bytes(file.path, in_force().limits.log_mb, "run")), "The run's file")
    run = parse(RunFile, check_version(data, VERSION, "The run"), strict=False)
    if not any(step.groups or step.measures for step in run.steps):
        raise Refusal("The run has no steps.")
    if not run.reward:
        raise Refusal("The run's file is damaged: its reward has no parts.")
    return of_run(run)
