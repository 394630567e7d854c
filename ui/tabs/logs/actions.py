"""Opening a log."""

from tokenglass.rl.logs import reading, rollouts
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.formats import NAMES
from tokenglass.rl.logs.record import Log
from tokenglass.runtime.base.tasks import Task
from tokenglass.service.services import services
from tokenglass.service.stored import keep_log
from tokenglass.ui.framework.portable import PUBLIC_MARK
from tokenglass.ui.server.uploads import LogUploads
from tokenglass.ui.tabs.logs.state import Columns, LogsState
from tokenglass.ui.viewer.recordings import TRL_LOG
from tokenglass.ui.viewer.state import FOLDER_ID
from tokenglass.ui.viewer.tables import kept_table


def first_view() -> LogsState:
    return LogsState(log_id=FOLDER_ID if services.config.logs else PUBLIC_MARK + TRL_LOG)


def upload(state: LogsState, args: LogUploads) -> Task[None]:
    files = [Found(upload.place or upload.file().name, upload.file()) for upload in args.files]
    try:
        _show(state, (yield from reading.read_files(files, {})))
    except rollouts.NeedsColumns as needs:
        state.table_id = services.store.put(needs.table, irreplaceable=True)
        state.columns = Columns(**{ours: needs.table.column(*NAMES[ours]) for ours in Columns.model_fields})


def run(state: LogsState) -> Task[None]:
    """Opens the waiting table with the chosen columns."""
    chosen = state.columns.model_dump(exclude_none=True)
    _show(state, (yield from rollouts.from_table(kept_table(state.table_id), chosen)))


def _show(state: LogsState, log: Log) -> None:
    state.show(keep_log(log), log.name)
    state.table_id = None
