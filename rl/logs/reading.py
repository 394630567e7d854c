"""From trainers' files to one log."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tokenglass.rl.budget import Budget, OverBudget
from tokenglass.rl.logs.files import Found, unpacked
from tokenglass.rl.logs.record import Log, of_run
from tokenglass.rl.logs.rollouts import KNOWN_COLUMNS, Fields, as_one, from_table
from tokenglass.rl.logs.run_file import VERSION, RunFile
from tokenglass.rl.tables import Table, read_table
from tokenglass.runtime.base.config import in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import check_version, decode_text, parse_json, read_bytes
from tokenglass.runtime.base.schema import parse
from tokenglass.runtime.base.tasks import Pace, Progress, Task, finish, relay


def read_table_of_log(file: Found, budget: Budget) -> Task[Table]:
    return read_table(file.path, budget, KNOWN_COLUMNS, file.name)


def read_files(
    files: Sequence[Found], fields: Fields, read: Callable[[Found, Budget], Task[Table]] = read_table_of_log
) -> Task[Log]:
    """A file that cannot be read is named in the log's notes, as long as another can."""
    budget = Budget("log", in_force().limits.log_rollouts, in_force().limits.log_mb, in_force().limits.log_files)
    notes: list[str] = []
    tables: list[Table] = []
    pace = Pace()
    with unpacked(files, budget, notes) as found:
        if len(found) == 1 and _is_our_run(found[0]):
            return _our_run(found[0])
        for number, file in enumerate(found):
            if pace.due():
                yield Progress(f"Reading {file.name}", number / len(found))
            try:
                tables.append((yield from relay(read(file, budget), partial(replace, fraction=number / len(found)))))
            except OverBudget:
                raise
            except Refusal as refusal:
                notes.append(refusal.message)
    if not tables:
        raise Refusal(" ".join(notes[:3]) or "There is no log among these files.")
    yield Progress("Finding the groups")
    table, kind = as_one(tables, budget, notes)
    table.name = files[0].name if len(files) == 1 else f"{len(tables):,} files"
    table.notes = notes
    tables.clear()
    return (yield from from_table(table, fields, kind))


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
    if not any(step.groups for step in run.steps):
        raise Refusal("The run has no steps.")
    if not run.reward:
        raise Refusal("The run's file is damaged: its reward has no parts.")
    return of_run(run)
