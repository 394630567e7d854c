"""Keeps the catalogue in step with models that their user has in memory, and may go on training."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch

from tokenglass.runtime.adapters import peft_files
from tokenglass.runtime.attention.record import Run
from tokenglass.runtime.layers.record import Trace
from tokenglass.runtime.models import borrowing
from tokenglass.service.services import services


@dataclass(eq=False)
class Loan:
    name: str
    module: Any
    tokenizer: Any
    folder: Path
    _places: int | None = None
    _writes: int | None = None
    _checksum: int | None = None
    _of_adapters: int | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def catch_up(self, *, by_checksum: bool) -> None:
        """Without a checksum nothing proves that the weights are the same, so no cache is trusted."""
        with self._lock:
            places, writes = borrowing.stamps(self.module)
            checksum = borrowing.checksum_of(self.module) if by_checksum else None
            if places != self._places:  # it has moved to another device or precision, or has new parts
                network = borrowing.borrow(self.name, self.module, self.tokenizer, self.folder, services.limits)
                services.catalogue.lend(network)
                self._of_adapters = None
            if (places, writes) != (self._places, self._writes):
                # The lens reads a run with the unembedding as it is now.
                services.store.drop(lambda record: isinstance(record, Run | Trace) and record.model == self.name)
                services.catalogue.network(self.name).forget_probes()
            if checksum is None or (places, checksum) != (self._places, self._checksum):
                services.cache.forget_jobs()
                services.prefixes.forget(self.name)
            self._places = places
            self._writes = writes
            self._checksum = checksum
            self._shelve_adapters()

    def _shelve_adapters(self) -> None:
        """As files, like those of a config. An adapter that is merged is part of the weights."""
        configs = getattr(self.module, "peft_config", None)
        if not configs:
            return
        import peft  # the user has it, and the app does not need it

        merged = {name for part in self.module.modules() for name in getattr(part, "merged_adapters", ())}
        names = [name for name in configs if name not in merged]
        weights = {
            name: peft.get_peft_model_state_dict(self.module, adapter_name=name, save_embedding_layers=False)
            for name in names
        }
        checksum = hash((*names, borrowing.checksum(each for table in weights.values() for each in table.values())))
        if checksum == self._of_adapters:
            return
        offered = services.catalogue.entry(self.name).spec.adapters
        offered.clear()
        for number, name in enumerate(names):
            folder = self.folder / f"adapter-{number}"
            configs[name].save_pretrained(str(folder))
            tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in weights[name].items()}
            safetensors.torch.save_file(tensors, folder / peft_files.WEIGHTS)
            offered[name] = str(folder)
        self._of_adapters = checksum
