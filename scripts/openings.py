"""Runs a tab's opening example on the small model, and keeps what went to the device and what came back."""

import copy
from typing import Any
from unittest import mock

from tokenglass.runtime.base.tasks import Task, finish
from tokenglass.runtime.models.jobs import Job
from tokenglass.runtime.serving import recording
from tokenglass.service import gpu, replaying
from tokenglass.service.services import services
from tokenglass.ui.tabs.registry import TABS

OPENINGS = {f"opening-{name}": name for name, tab in TABS.items() if tab.example and not tab.recorded}


def computed(name: str, model: str) -> list[tuple[Job[Any], Any]]:
    """Each job with its result. No recording answers them, as they are not asked for by an opening page."""
    tab = TABS[name]
    assert tab.example is not None
    pairs = []
    run = gpu.run

    def run_and_keep(job: Job[Any]) -> Task[Any]:
        result = yield from run(job)
        pairs.append((job, copy.deepcopy(result)))  # a capture is emptied as it becomes a run
        return result

    services.cache.forget_jobs()
    services.prefixes.forget()
    with mock.patch.object(gpu, "run", run_and_keep):
        finish(tab.actions["restore"].run(tab.example(model), {}))
    return pairs


def record_opening(name: str, model: str) -> None:
    path = replaying.path_of(name)
    recording.write(path, model, computed(name, model))
    print(f"{path.name}: {path.stat().st_size / 1e3:,.0f} kB", flush=True)
