"""The models on offer. Each loads once, on first use, and is shared."""

import gc
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Literal

import torch

from tokenglass.runtime.base.config import SMALL_MODEL, Config, ModelSpec, hardware, on_space
from tokenglass.runtime.base.errors import Refusal, explain, summary
from tokenglass.runtime.base.limits import GIGABYTE
from tokenglass.runtime.base.tasks import Progress, Task, finish
from tokenglass.runtime.models import hub, memory, readout
from tokenglass.runtime.models.loading import load
from tokenglass.runtime.models.model import Model, describe
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.models.self_check import find_shortcuts
from tokenglass.runtime.serving.heap import return_freed_pages
from tokenglass.runtime.serving.job_queue import JobQueue, in_background, wait_for
from tokenglass.runtime.serving.prefix_cache import PrefixCache

State = Literal["idle", "loading", "ready", "unavailable"]

_WEIGHTS_SHARE = 0.7  # of a device's memory; the rest is for activations and results
_KEPT_TOKENIZERS = 8  # visitors' Hub models whose tokenizers are kept without their weights
_log = logging.getLogger("tokenglass")


@dataclass(eq=False)
class Entry:
    spec: ModelSpec
    offered: bool = True  # false for a Hub model that a visitor named
    model: Model | None = None
    network: Network | None = None
    reason: str | None = None
    loading: bool = False
    used: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def state(self) -> State:
        if self.network:
            return "ready"
        return "loading" if self.loading else "unavailable" if self.reason else "idle"

    @property
    def on_zerogpu(self) -> bool:
        return hardware() == "zerogpu" and self.spec.device != "cpu"


class Catalogue:
    def __init__(self, config: Config, queue: JobQueue, prefixes: PrefixCache) -> None:
        self._config = config
        self._queue = queue
        self._prefixes = prefixes
        self._entries = {spec.id: Entry(spec) for spec in config.models}
        self._list_lock = threading.Lock()
        self._spare_readout = lru_cache(1)(readout.of_checkpoint)

    def offered(self) -> list[Entry]:
        return [entry for entry in list(self._entries.values()) if entry.offered]

    def offered_ids(self) -> list[str]:
        return [entry.spec.id for entry in self.offered()]

    def default(self) -> Entry:
        entries = self.offered()
        return next((entry for entry in entries if not entry.reason), entries[0])

    def quota_free(self) -> Entry | None:
        """The model for examples and for a spent quota: the small one if it is offered."""
        free = [entry for entry in self.offered() if not entry.on_zerogpu and not entry.reason]
        small = (entry for entry in free if SMALL_MODEL in (entry.spec.id, entry.spec.source))
        return next(small, free[0] if free else None)

    def quota_free_id(self, source: str) -> str | None:
        """The id under which this checkpoint is offered at no cost in quota, if it is."""
        free = (entry.spec for entry in self.offered() if not entry.on_zerogpu)
        return next((spec.id for spec in free if source in (spec.id, spec.source)), None)

    def takes_quota(self, name: str | None) -> bool:
        entry = self._entries.get(name) if name else self.default()
        return entry is not None and entry.on_zerogpu

    def prepare(self) -> None:
        """Find a default that works. ZeroGPU takes weights only now, from the main thread, before the app launches."""
        for entry in self.offered():
            try:
                if entry.on_zerogpu and entry.spec.packed:
                    model = self._describe(entry)
                    finish(self._download(entry, model))
                    self._load(entry, model)
                elif (
                    entry.on_zerogpu or entry is self.default() or not hub.is_hub_id(entry.spec.source or entry.spec.id)
                ):
                    self._describe(entry)
            except Refusal as refusal:
                _log.warning("%s", refusal)

    def lend(self, network: Network) -> None:
        """Weights that are in memory already, in place of those that the entry would load."""
        network.prefixes = self._prefixes
        self._entries[network.model.id] = Entry(network.model.spec, model=network.model, network=network)

    def close(self) -> None:
        for entry in self._entries.values():
            entry.network = None
        self._prefixes.forget()

    def entry(self, name: str | None) -> Entry:
        if name is None:
            return self.default()
        if known := self._entries.get(name):
            return known
        if not (self._config.open_models and hub.is_hub_id(name)):
            names = ", ".join(self.offered_ids())
            others = ", or give a Hub id such as owner/name" if self._config.open_models else ""
            raise Refusal(f"that model is not offered here. Choose one of {names}{others}.", field="model")
        return Entry(ModelSpec(id=name, device="cuda" if hardware() == "cuda" else "cpu"), offered=False)

    def model(self, name: str | None) -> Model:
        """A model's tokenizer and facts. No weights are loaded."""
        return self._described(name)[1]

    def choose(self, name: str | None) -> Task[Model]:
        """The model for a request. Its weights load only once the request has passed its checks."""
        if name is None:  # which one is the default shows only by loading it
            return (yield from self.open(None))
        return (yield from self._look_up(name))[1]

    def open(self, name: str | None, beside: str | None = None) -> Task[Model]:
        """A model that is ready to run. With no name: the first one that loads. `beside` is not unloaded for it."""
        entry, model = yield from self._look_up(name)
        try:
            if entry.network is None:
                if model.checkpoint.disposable_bytes:
                    yield from self._queue.run(self._make_disk_room(entry))
                yield from in_background(self._download(entry, model), f"Downloading {model.id}")
                if not entry.on_zerogpu:  # there, a model that is not packed loads inside the call
                    yield from self._queue.run(self._ensure(model.id, beside))
        except Refusal:
            if name is None and entry.reason and not self.default().reason:
                return (yield from self.open(None))
            raise
        return model

    def resident(self, name: str, beside: str | None = None) -> Task[Network]:
        """The weights, loaded again if they were unloaded meanwhile. Only for a queued job or a ZeroGPU worker."""
        entry, model = self._described(name)
        entry.used = time.monotonic()
        network = entry.network
        if network is None:
            yield Progress(f"Loading the weights of {name}")
            if not model.on_zerogpu:
                self._make_room(model, beside)
            network = self._load(entry, model)
        if network.checked is None:  # on ZeroGPU, no pass can run before the worker has the weights
            network.checked = find_shortcuts(network)
        return network

    def network(self, name: str) -> Network:
        """The weights outside a job, for tests and benchmarks in this process."""
        while (network := self.entry(name).network) is None:
            finish(self.open(name))
        return network

    def unembedding(self, name: str) -> readout.Readout:
        """The unembedding, for which no model is loaded."""
        entry, model = self._described(name)
        if network := entry.network:
            return network.readout
        if entry.loading and not model.checkpoint.has_weights:  # a recorded run can be clicked on at a first start
            raise Refusal(f"This needs the weights of {name}, which are still being downloaded. Try again shortly.")
        finish(model.checkpoint.download_weights())
        return self._spare_readout(model)

    def packed_bytes(self) -> float:
        """What a cold ZeroGPU worker moves to the device, whichever model it was called for."""
        packed = (entry for entry in self.offered() if entry.on_zerogpu and entry.spec.packed)
        return sum(entry.network.memory_bytes for entry in packed if entry.network)

    def require_room_for_both(self, first: Model, second: Model) -> None:
        both = f"{first.id} and {second.id}"
        if first.on_zerogpu != second.on_zerogpu:
            reason = f"of {both}, one runs on ZeroGPU and one on the CPU, so no call can hold both."
            raise Refusal(reason, field="against_model")
        if first.on_zerogpu:
            unpacked = sum(model.weight_bytes for model in (first, second) if not model.spec.packed)
            needed = self.packed_bytes() + unpacked
            room: float = memory.device_bytes(first, self.packed_bytes())
        else:
            sharing = (model for model in (first, second) if model.on_cpu == first.on_cpu)
            needed = sum(model.weight_bytes for model in sharing if not self._is_borrowed(model))
            room = self._budget(first)
        if needed > room:
            raise Refusal(
                f"{both} do not fit in memory together: the weights need {needed / GIGABYTE:.3g} GB, and there is room "
                f"for {room / GIGABYTE:.3g}.",
                field="against_model",
            )

    def _is_borrowed(self, model: Model) -> bool:
        network = self.entry(model.id).network
        return network is not None and network.is_borrowed

    def unload(self, name: str | None) -> Task[None]:
        entry = self.entry(name)
        if on_space():
            raise Refusal("On a Space the models are shared, so a visitor cannot unload them.")
        if entry.network and entry.network.is_borrowed:
            raise Refusal("This model's weights are your own object's, so they cannot be unloaded.")

        def release() -> Task[None]:
            yield Progress(f"Unloading {entry.spec.id}")
            self._free(entry)

        yield from self._queue.run(release())

    def _ensure(self, name: str, beside: str | None) -> Task[None]:
        yield from self.resident(name, beside)

    def _look_up(self, name: str | None) -> Task[tuple[Entry, Model]]:
        """The first look at a model may wait for the Hub, and Stop must not wait with it."""
        entry = self.entry(name)
        if entry.model is not None:
            return self._described(name)
        message = f"Reading the config and tokenizer of {entry.spec.id}"
        return (yield from wait_for(partial(self._described, name), message))

    def _described(self, name: str | None) -> tuple[Entry, Model]:
        entry = self.entry(name)
        try:
            model = self._describe(entry)
        except Refusal:
            if name is None and not self.default().reason:
                return self._described(None)
            raise
        entry = entry if entry.offered else self._listed(entry)
        return entry, entry.model or model

    def _listed(self, named: Entry) -> Entry:
        """The one entry for a visitor's model. The idle one that was used longest ago may have to go."""
        with self._list_lock:
            named = self._entries.setdefault(named.spec.id, named)
            named.used = time.monotonic()
            idle = [entry for entry in self._by_use() if not (entry.offered or entry.network or entry.loading)]
            for entry in idle[:-_KEPT_TOKENIZERS]:
                self._forget(entry)
        return named

    def _forget(self, entry: Entry) -> None:
        self._entries.pop(entry.spec.id, None)
        if _disposable_bytes(entry):
            hub.remove_from_disk(entry.spec.id)

    def _make_disk_room(self, newcomer: Entry) -> Task[None]:
        """Removes the models that visitors named longest ago. It runs in the queue, so none of them is in use."""
        yield Progress("Making room on the disk")
        named = [entry for entry in self._by_use() if _disposable_bytes(entry)]
        excess = sum(map(_disposable_bytes, named)) - self._config.limits.open_models_disk_gb * GIGABYTE
        for entry in named:
            if excess > 0 and entry is not newcomer and not entry.loading:
                excess -= _disposable_bytes(entry)
                self._free(entry)
                self._forget(entry)

    def _by_use(self) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: entry.used)

    def _describe(self, entry: Entry) -> Model:
        if entry.on_zerogpu and entry.spec.packed and entry.reason:
            raise Refusal(f"the model {entry.spec.id} is unavailable. {entry.reason}", field="model")
        if entry.model is not None:
            return entry.model
        with entry.lock, _attempt(entry):
            if entry.model is None:
                spec = entry.spec
                if entry.offered:
                    entry.model = describe(spec, hub.locate(spec.source or spec.id, spec.revision), self._config.limits)
                else:
                    entry.model = describe(
                        spec,
                        hub.for_a_visitor(spec.id, limit_mb=self._config.limits.open_model_gb * 1000),
                        self._config.limits,
                    )
            return entry.model

    def _download(self, entry: Entry, model: Model) -> Task[None]:
        with _attempt(entry):
            needed = model.weight_bytes / GIGABYTE
            budget = self._budget(model) / GIGABYTE
            if needed > budget and not model.on_zerogpu:
                raise Refusal(f"It is too large: its weights need {needed:.3g} GB, and there is room for {budget:.3g}.")
            yield from model.checkpoint.download_weights()

    def _load(self, entry: Entry, model: Model) -> Network:
        with _attempt(entry):
            network = load(model)
            network.prefixes = self._prefixes
            if not model.on_zerogpu:
                network.checked = find_shortcuts(network)
        entry.network = network
        entry.reason = None
        return network

    def _make_room(self, model: Model, beside: str | None) -> None:
        loaded = {
            entry: entry.network.memory_bytes
            for entry in self._by_use()
            if entry.network and entry.network.model.on_cpu == model.on_cpu and not entry.network.is_borrowed
        }
        for entry in list(loaded):
            if entry.spec.id != beside and sum(loaded.values()) + model.weight_bytes > self._budget(model):
                del loaded[entry]
                self._free(entry)

    def _budget(self, model: Model) -> float:
        if gigabytes := self._config.memory_gb:
            return gigabytes * GIGABYTE
        return _WEIGHTS_SHARE * memory.device_bytes(model, self.packed_bytes())

    def _free(self, entry: Entry) -> None:
        entry.network = None
        self._prefixes.forget(entry.spec.id)
        gc.collect()
        if hardware() == "cuda":
            torch.cuda.empty_cache()
        return_freed_pages()


@contextmanager
def _attempt(entry: Entry) -> Iterator[None]:
    """A step of loading. If it fails, the model is listed as unavailable until a later attempt works."""
    entry.loading = True
    try:
        yield
    except Exception as error:  # noqa: BLE001 (a broken checkpoint can raise anything)
        entry.reason = summary(error) if isinstance(error, OSError | ValueError) else explain(error).message
        raise Refusal(f"the model {entry.spec.id} is unavailable. {entry.reason}", field="model") from None
    finally:
        entry.loading = False


def _disposable_bytes(entry: Entry) -> int:
    return entry.model.checkpoint.disposable_bytes if entry.model else 0
