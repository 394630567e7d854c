"""Real runs that come with the app. `make examples` makes them again."""

from functools import cache

from tokenglass.rl.algorithms import ALGORITHMS
from tokenglass.rl.logs.files import Found
from tokenglass.rl.logs.reading import read_files
from tokenglass.rl.logs.record import Log
from tokenglass.rl.problems.lessons import LESSONS
from tokenglass.rl.problems.tasks import TASKS
from tokenglass.runtime.base.tasks import finish
from tokenglass.service.services import services
from tokenglass.ui.framework.blocks import short_name
from tokenglass.ui.server.assets import ASSETS

FOLDER = ASSETS / "recordings"
TRL_LOG = "trl"
TRL_TASK = "capitals"
TITLES = {
    **{name: f"{task.title}, {ALGORITHMS[task.algorithm].title}" for name, task in TASKS.items()},
    **{name: lesson.title for name, lesson in LESSONS.items()},
    TRL_LOG: f"{TASKS[TRL_TASK].title}, in TRL",
}


@cache
def recorded(name: str) -> Log:
    path = FOLDER / (f"{name}.zip" if name == TRL_LOG else f"{name}.json")
    return finish(read_files([Found(path.name, path)], {})).called(TITLES[name])


def label(log: Log) -> str:
    """A log of TRL's names neither its model nor its seed, so those of the run that it was exported from are given."""
    run = log.run or recorded(TRL_TASK).run
    assert run is not None
    how = "" if log.run else "by TRL, from the project that Train exports, "
    return f"A real run, recorded {how}on {short_name(run.model)} with seed {run.seed}."


def model_of(log: Log) -> str:
    run = log.run or recorded(TRL_TASK).run
    assert run is not None
    return run.model


def offered_as(source: str) -> str | None:
    specs = (entry.spec for entry in services.catalogue.offered())
    return next((spec.id for spec in specs if source in (spec.id, spec.source)), None)


def not_in_the_bar(recorded_on: str, in_bar: str | None) -> str:
    """Empty for a recording of the top bar's model, under whichever name that is offered."""
    name = in_bar or services.catalogue.default().spec.id
    sources = [entry.spec.source for entry in services.catalogue.offered() if entry.spec.id == name]
    return "" if recorded_on in (name, *sources) else f"It is not about {short_name(name)}, the model in the top bar."
