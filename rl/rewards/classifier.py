"""A reward model: one of the classifiers that the owner offers. It reads the reply alone.

It runs on the CPU, except inside a ZeroGPU call, where a visitor pays for the time.
"""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import transformers
from cachetools import LRUCache

from tokenglass.runtime.base.config import hardware, in_force
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.tasks import Task, finish
from tokenglass.runtime.models import hub, jobs
from tokenglass.runtime.models.anatomy import setting
from tokenglass.runtime.models.model import building, model_config
from tokenglass.runtime.serving.job_queue import wait_for

_BATCH = 16
_MOST_TOKENS = 1024
_log = logging.getLogger("tokenglass")


@dataclass
class Classifier:
    name: str
    module: Any
    tokenizer: Any
    _known: LRUCache[str, list[float]] = field(default_factory=lambda: LRUCache(4096))
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def column(self, label: str | None) -> int:
        """Without a label: the single output, or else the one called positive."""
        names = {name.lower(): index for index, name in self.module.config.id2label.items()}
        if len(names) == 1:
            return 0
        if (wanted := (label or "positive").strip().lower()) not in names:
            raise Refusal(f"give one of {', '.join(self.module.config.id2label.values())}.", field="label")
        return names[wanted]

    def score(self, texts: Sequence[str], label: str | None) -> list[float]:
        """A preview asks for the same texts at every click, so they are kept."""
        column = self.column(label)
        if jobs.is_worker():
            self.module.to("cuda")  # the worker's own copy
            self._lock = threading.Lock()  # another thread may have held it at the fork
        with self._lock:
            found = {text: self._known[text] for text in texts if text in self._known}
        missing = [text for text in dict.fromkeys(texts) if text not in found]
        size = 1 if self.tokenizer.pad_token is None else _BATCH
        for first in range(0, len(missing), size):
            batch = missing[first : first + size]
            found |= zip(batch, self._outputs(batch), strict=True)
        with self._lock:
            self._known.update(found)
        return [found[text][column] for text in texts]

    @torch.inference_mode()
    def _outputs(self, texts: list[str]) -> list[list[float]]:
        context = min(setting(self.module.config, "max_position_embeddings") or _MOST_TOKENS, _MOST_TOKENS)
        most = min(context, self.tokenizer.model_max_length)
        options = {"padding": len(texts) > 1, "truncation": True, "max_length": most, "return_tensors": "pt"}
        encoded = self.tokenizer([text or " " for text in texts], **options)
        logits = self.module(**encoded.to(self.module.device)).logits
        return (logits if logits.shape[1] == 1 else logits.softmax(dim=-1)).tolist()


_loaded: dict[str, Classifier] = {}


def offered_name(name: str | None) -> str:
    offered = in_force().reward_models
    if (name or next(iter(offered), None)) not in offered:
        raise Refusal(
            f"that reward model is not offered here. Choose one of: {', '.join(offered) or 'none'}.", field="model"
        )
    return name or offered[0]


def is_loaded(name: str | None) -> bool:
    return offered_name(name) in _loaded


def get(name: str | None) -> Classifier:
    """The first use downloads it."""
    name = offered_name(name)
    if name not in _loaded:
        if jobs.is_worker():
            reason = f"the reward model {name} could not be loaded when the app started, so a GPU call cannot use it."
            raise Refusal(reason, "cpu", field="model")
        try:
            checkpoint = hub.locate(name)
            model_config(checkpoint)  # refuses remote code
            finish(checkpoint.download_weights())
        except Refusal as refusal:
            raise Refusal(f"the reward model {name} is unavailable. {refusal}", field="model") from None
        with building:
            module = transformers.AutoModelForSequenceClassification.from_pretrained(
                checkpoint.folder, dtype=torch.float32, use_safetensors=True, use_kernels=False
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
        _loaded[name] = Classifier(name, module.eval(), tokenizer)
    return _loaded[name]


def preload() -> None:
    """On ZeroGPU, before the app launches: a worker has only what was loaded before it was forked."""
    if hardware() != "zerogpu":
        return
    for name in in_force().reward_models:
        try:
            get(name)
        except (Refusal, OSError, ValueError) as failure:  # the other rewards still work
            _log.warning("%s", failure)


def load(name: str | None) -> Task[Classifier]:
    """As `get`, but it can be stopped."""
    return get(name) if is_loaded(name) else (yield from wait_for(partial(get, name), "Loading the reward model"))
