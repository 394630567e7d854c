"""The folder that the owner has named with `--logs`. It is read again as it grows."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tokenglass.rl.budget import Budget, OverBudget
from tokenglass.rl.logs.curves.history import History
from tokenglass.rl.logs.files import Found, in_folder
from tokenglass.rl.logs.reading import read_file, read_files
from tokenglass.rl.logs.record import Log
from tokenglass.rl.tables import Table
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task, finish

_Stamp = tuple[Found, int, int]  # with its size and its time of change


@dataclass
class FollowedFolder:
    folder: Path
    _stamps: list[_Stamp] = field(default_factory=list)
    _read: dict[_Stamp, Table | History | Refusal] = field(default_factory=dict)
    _log: Log | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def log(self) -> Log:
        """Only the files that have changed are read."""
        with self._lock:
            try:
                stamps = {
                    file: (file, (facts := file.path.stat()).st_size, facts.st_mtime_ns)
                    for file in in_folder(self.folder)
                }
            except FileNotFoundError:  # the trainer has just replaced a file
                stamps = {stamp[0]: stamp for stamp in self._stamps}
            if not stamps:
                raise Refusal(f"The folder {self.folder.name} has no log yet.")
            if self._log is None or sorted(stamps.values()) != self._stamps:
                self._read = {stamp: self._read[stamp] for stamp in stamps.values() if stamp in self._read}
                read = partial(
                    self._read_once, {file.name.removesuffix(".gz"): stamp for file, stamp in stamps.items()}
                )
                self._log = replace(finish(read_files(list(stamps), {}, read)), name=self.folder.name)
                self._stamps = sorted(stamps.values())
            return self._log

    def _read_once(self, stamps: Mapping[str, _Stamp], file: Found, budget: Budget) -> Task[Table | History]:
        stamp = stamps.get(file.name)
        known = self._read.get(stamp) if stamp else None
        if isinstance(known, Table):
            budget.spend(rows=len(known.frame), size=known.size, names=known.frame.columns)
        elif isinstance(known, History):
            budget.spend(size=known.size)
        elif known is None:
            try:
                known = yield from read_file(file, budget)
            except OverBudget:
                raise
            except Refusal as refusal:
                known = refusal
        if stamp:
            self._read[stamp] = known
        if isinstance(known, Refusal):
            raise known.with_traceback(None)
        return known
