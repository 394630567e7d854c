"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

from tokenglass.runtime.base.config import SMALL_MODEL
from tokenglass.runtime.base.tasks import Progress, Task, finish
from tokenglass.service.services import services
from tokenglass.ui.api import ENDPOINTS

_SENTENCES = (
    "The kettle is on, and the cat is asleep on the mat.",
    "Rain has fallen on the harbour since {} in the morning.",
    "Mary gave John the key to room {}, and he thanked her.",
    "Nobody could say why the clock in tower {} had stopped.",
)


class Row(NamedTuple):
    what: str
    ours: str
    baseline: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: ": met", False: ": **missed**", None: ""}[self.met]
        return f"| {self.what} | {self.ours} | {self.baseline} | {self.target}{verdict} |"


def call(name: str, /, **request: Any) -> Any:
    """An endpoint in this process, with nothing from any cache."""
    services.cache.forget_jobs()
    services.prefixes.forget()
    return going_on(name, **request)


def going_on(name: str, /, **request: Any) -> Any:
    """With whatever the calls before it have left in the caches."""
    return finish(ENDPOINTS[name].call(request))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - began, result


def medians(*works: Callable[[], Any], repeats: int = 3) -> list[float]:
    """Each in turn, so that a slow spell of the machine falls on all alike."""
    rounds = [[timed(work)[0] for work in works] for _ in range(repeats)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def on_model_thread(work: Callable[[], Any]) -> Any:
    """Baselines run where the app's jobs do: a second thread that uses torch brings a thread pool that slows both."""

    def task() -> Task[Any]:
        yield Progress("Running the baseline")
        return work()

    return finish(services.queue.run(task()))


def plain_model(attention: str = "sdpa") -> Any:
    """The small model in plain transformers, on the device that the app has it on."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SMALL_MODEL, dtype=torch.float32, attn_implementation=attention
    )
    return model.to(services.catalogue.network(SMALL_MODEL).device).requires_grad_(False)


def prose_ids(count: int, model: str = SMALL_MODEL) -> list[int]:
    text = " ".join(_SENTENCES[index % 4].format(index) for index in range(count // 8 + 4))
    return list(services.catalogue.model(model).vocabulary.encode(text)[:count])


def prose(count: int, model: str = SMALL_MODEL) -> str:
    return services.catalogue.model(model).vocabulary.decode(tuple(prose_ids(count, model)))
