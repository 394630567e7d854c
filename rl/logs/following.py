"""The folder that the owner has named with `--logs`. It is read again as it grows."""

import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from tokenglass.rl.budget import Budget
from tokenglass.rl.logs.files import Found, in_folder
from tokenglass.rl.logs.reading import read_files, read_table_of_log
from tokenglass.rl.logs.record import Log
from tokenglass.rl.tables import Table
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task, finish

_Stamp = tuple[Found, int, int]  # with its size and its time of change


@dataclass
class FollowedFolder:
    folder: Path
    _stamps: list[_Stamp] = field(default_factory=list)
    _tables: dict[_Stamp, Table] = field(default_factory=dict)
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
                self._tables = {stamp: self._tables[stamp] for stamp in stamps.values() if stamp in self._tables}

                def read(file: Found, budget: Budget) -> Task[Table]:
                    if known := self._tables.get(stamps[file]):
                        budget.spend(rows=len(known.frame), size=known.size, names=known.frame.columns)
                    else:
                        self._tables[stamps[file]] = yield from read_table_of_log(file, budget)
                    return self._tables[stamps[file]]

                self._log = replace(finish(read_files(list(stamps), {}, read)), name=self.folder.name)
                self._stamps = sorted(stamps.values())
            return self._log
