"""The jobs of the tabs' opening examples, answered from recordings. `make examples` makes those by real runs."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

from tokenglass.runtime.base.config import RECORDED_FOLDER, SMALL_MODEL
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.serving import recording
from tokenglass.runtime.serving.result_cache import fingerprint

_log = logging.getLogger("tokenglass")


def path_of(tab: str) -> Path:
    return RECORDED_FOLDER.parent / f"opening-{tab}.safetensors"


def is_the_recorded(model: Model) -> bool:
    """Whether it would compute the same: the Hub's small model, under any name, and as it comes."""
    spec = model.spec
    return model.checkpoint.repo == SMALL_MODEL and model.is_exact and not (spec.revision or spec.chat_template)


def result_of(model: Model, job: object) -> Any:
    """None unless exactly this job was recorded."""
    place = _places(model.id).get(fingerprint(job)) if is_the_recorded(model) else None
    if place is None:
        return None
    path, index = place
    return recording.read_results(path, model.id)[index]


def has_recording(model: Model, tab: str) -> bool:
    return is_the_recorded(model) and path_of(tab) in (path for path, _ in _places(model.id).values())


@cache
def _places(model: str) -> dict[bytes, tuple[Path, int]]:
    """Where each job's result lies, by the job's fingerprint."""
    places: dict[bytes, tuple[Path, int]] = {}
    for path in sorted(RECORDED_FOLDER.parent.glob(path_of("*").name)):
        try:
            jobs = recording.read_jobs(path, model)
        except Refusal as refusal:
            _log.warning("%s Its example is computed instead, until `make examples` records it again.", refusal)
        else:
            places |= {fingerprint(job): (path, index) for index, job in enumerate(jobs)}
    return places
