"""Opening a log, scoring it again, and its report."""

import numpy as np

from tokenglass.rl.logs import reading, report, rollouts
from tokenglass.rl.logs.digest import digest
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.formats import NAMES
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task
from tokenglass.service import rescoring
from tokenglass.service.services import services
from tokenglass.service.stored import keep_log
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.framework.tab import Download
from tokenglass.ui.server.uploads import LogUploads
from tokenglass.ui.tabs.logs.state import Columns, LogsState
from tokenglass.ui.viewer import origins
from tokenglass.ui.viewer.actions import file_name
from tokenglass.ui.viewer.recordings import TRL_LOG
from tokenglass.ui.viewer.state import FOLDER_ID


def first_view() -> LogsState:
    return LogsState(log_id=FOLDER_ID if services.config.logs else PUBLIC_MARK + TRL_LOG)


def upload(state: LogsState, args: LogUploads) -> Task[None]:
    files = origins.Files(tuple(Found(upload.place or upload.file().name, upload.file()) for upload in args.files))
    try:
        _show(state, (yield from reading.read_files(files.found, {})), files)
    except rollouts.NeedsColumns as needs:
        state.table_id = services.store.put(needs.table, irreplaceable=True)
        origins.keep(state.table_id, files)
        guesses = {ours: needs.table.column(*NAMES[ours]) for ours in ("prompt", "reply", "reward", "answer", "step")}
        state.columns = Columns(**guesses)


def run(state: LogsState) -> Task[None]:
    """Reads files again with the chosen columns: those that wait for them, or else those of the shown log."""
    kept = origins.find(state.table_id or state.log_id, origins.Files)
    if kept is None or not all(file.path.is_file() for file in kept.found):
        raise Refusal("The files are not on the server, or no longer. Open them again.")
    files = origins.Files(kept.found, {**kept.fields, **state.columns.model_dump(exclude_none=True)})
    log = yield from reading.read_files(files.found, files.fields)
    _show(state, log, files, replacing=None if state.table_id else state.log_id)


def paste(state: LogsState) -> Task[None]:
    if not state.pasted.strip():
        raise Refusal("paste some lines of a trainer's output first.", field="pasted")
    _show(state, (yield from reading.read_text(state.pasted)))
    state.pasted = ""
    state.open = state.open | {"paste": False}


def rescore(state: LogsState) -> Task[None]:
    """The new log takes the old one's place, and the old one is laid over it."""
    before = state.log()
    before_id = state.log_id
    found = yield from rescoring.rescore(before, state.reward, state.bar.model)
    listed: dict[origins.Among, np.ndarray] = {
        "changed": found.changed_groups,
        "gained": found.gained,
        "lost": found.lost,
    }
    _show(state, found.log, origins.Rescoring(found.sentence, digest(before).reward, listed, tuple(state.reward)))
    if len(before.steps) > 1:  # one step has no curve to compare
        state.view.overlay_id = before_id


def report_file(state: LogsState) -> Download:
    log = state.log()
    return Download(
        file_name(state, "report.md"), report.markdown(log, state.view.weights_for(log)).encode(errors="replace")
    )


def _show(
    state: LogsState, log: Log, origin: origins.Files | origins.Rescoring | None = None, replacing: str | None = None
) -> None:
    if origins.find(state.log_id, origins.Rescoring):  # its overlay was not the visitor's choice
        state.view.overlay_id = None
    log_id = keep_log(log)
    if origin:
        origins.keep(log_id, origin)
    state.show(log_id, log.name, replacing=replacing)
    state.table_id = None
    state.columns = Columns()
