"""Fitted lenses: fitting one, and keeping it for all visitors by the weights that it reads."""

import hashlib
import logging
import threading
from collections import defaultdict
from functools import cache
from pathlib import Path

from tokenglass.runtime.adapters.adapter import Adapter, base_of
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.files import check_size
from tokenglass.runtime.base.limits import GIGABYTE
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.layers import lens as lens_files
from tokenglass.runtime.layers.fitting import FitLensJob, texts_for
from tokenglass.runtime.layers.lens import Lens, lens_bytes
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.requests import PolicyRequest
from tokenglass.runtime.serving.disk import Codec, Disk
from tokenglass.runtime.serving.job_queue import HEARTBEAT_SECONDS
from tokenglass.runtime.serving.result_cache import Kept
from tokenglass.service import gpu
from tokenglass.service.lookup import resolve
from tokenglass.service.services import services

_TOKENS_PER_INPUT = (16, 8, 4)  # the first for which there is time
_CODEC = Codec(".lens.safetensors", lens_files.write, lens_files.read)

_fitting: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # by model
_log = logging.getLogger("tokenglass")


def of_model(name: str) -> Kept[Lens] | None:
    """The lens of the model as it is now, without any adapter, if somebody has fitted one."""
    return _find(_id_of(_revision(name), base_of(name)))


def has_one(name: str) -> bool:
    """As `of_model`, without reading it from the disk."""
    lens_id = _id_of(_revision(name), base_of(name))
    disk = _disk(may_create=False)
    return services.store.find(lens_id, Lens) is not None or bool(disk and disk.has(lens_id, Lens))


def get(lens_id: str) -> Lens:
    kept = _find(lens_id)
    if kept is None:
        raise Refusal("this lens has expired or is unknown. Run /fit_lens again.", field="lens_id")
    return kept.record


def require_same_weights(lens_id: str, model: str) -> None:
    if get(lens_id).fit.weights != _revision(model):
        reason = f"it was fitted on other weights than those that {model} has now. Run /fit_lens again."
        raise Refusal(reason, field="lens_id")


def fit(request: PolicyRequest) -> Task[Kept[Lens]]:
    model = yield from services.catalogue.choose(request.model)
    adapter = resolve(model, request).without_training()
    if kept := _find(_id_of(_revision(model.id), adapter)):
        return kept
    job = plan(model, adapter)
    services.store.require_room(lens_bytes(model.anatomy))
    while not _fitting[model.id].acquire(timeout=HEARTBEAT_SECONDS):
        yield Progress("Another visitor is fitting a lens for this model")
    try:
        return _find(_id_of(_revision(model.id), adapter)) or _keep((yield from gpu.run(job)), model, adapter)
    finally:
        _fitting[model.id].release()


def plan(model: Model, adapter: Adapter | None = None) -> FitLensJob:
    """One job, and so one ZeroGPU call. It refuses a model for which even the least text is too much."""
    check_size(lens_bytes(model.anatomy), services.limits.lens_mb, f"lens for a model as wide as {model.id}")
    longest = gpu.longest_work_seconds(model) if model.on_zerogpu else services.limits.job_seconds
    for tokens in _TOKENS_PER_INPUT:
        job = FitLensJob(model.id, adapter or base_of(model.id), texts_for(model, tokens))
        if (seconds := gpu.expected_seconds(model, job.workload(model))) <= longest:
            return job
    raise Refusal(f"Fitting a lens for {model.id} would take about {seconds:,.0f} seconds; the limit is {longest:g}.")


def _revision(name: str) -> str:
    """Of the weights in memory, which a folder may no longer hold."""
    network = services.catalogue.entry(name).network
    return network.revision() if network else services.catalogue.model(name).revision()


def _id_of(revision: str, adapter: Adapter) -> str:
    return hashlib.sha256(revision.encode() + (b"" if adapter.is_base else adapter.fingerprint())).hexdigest()[:32]


def _find(lens_id: str) -> Kept[Lens] | None:
    lens = services.store.find(lens_id, Lens)
    if lens is None and (disk := _disk(may_create=False)) and (lens := disk.read(lens_id, Lens)):
        services.store.put(lens, lens_id)
    return Kept(lens_id, lens, cached=True) if lens else None


def _keep(lens: Lens, model: Model, adapter: Adapter) -> Kept[Lens]:
    """An adapter is a visitor's own, and a wrapped model's weights will not come again: those stay off the disk."""
    lens_id = _id_of(lens.fit.weights, adapter)
    network = services.catalogue.entry(model.id).network
    if adapter.is_base and not (network and network.is_borrowed) and (disk := _disk(may_create=True)):
        disk.write(lens_id, lens)
    return Kept(services.store.put(lens, lens_id), lens)


def _disk(*, may_create: bool) -> Disk | None:
    folder = Path(services.config.lenses).expanduser()
    if not (services.config.lenses and (may_create or folder.is_dir())):
        return None
    try:
        return _opened(folder, services.limits.lenses_disk_gb)
    except OSError as error:
        _log.error("A lens is kept in memory only, since %s cannot be made: %s", folder, error)
        return None


@cache
def _opened(folder: Path, gigabytes: float) -> Disk:
    return Disk(folder, gigabytes * GIGABYTE, {Lens: _CODEC})
