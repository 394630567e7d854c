"""Real runs that come with the app. `make examples` makes them again."""

from dataclasses import replace
from functools import cache

from rl.logs.files import Found
from rl.logs.reading import read_files
from rl.logs.record import Log
from rl.problems.tasks import TASKS
from runtime.base.tasks import finish
from ui.server.assets import ASSETS

FOLDER = ASSETS / "recordings"
TRL_LOG, TRL_TASK = "trl", "capitals"
NAMES = (*TASKS, TRL_LOG)


@cache
def recorded(name: str) -> Log:
    path = FOLDER / (f"{name}.zip" if name == TRL_LOG else f"{name}.json")
    log = finish(read_files([Found(path.name, path)], {}))
    return log if log.run else replace(log, name=f"{TASKS[TRL_TASK].title}, in TRL")
