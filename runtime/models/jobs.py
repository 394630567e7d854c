"""Work for a model as a value: what it will take, and how it runs."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from tokenglass.runtime.base.tasks import Task
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network

T_co = TypeVar("T_co", covariant=True)
_is_worker = False


@dataclass(frozen=True)
class Workload:
    passes: int  # forward passes, one after another
    tokens: int  # tokens through the model in all of them
    memory: float = 0  # bytes at its peak, beside the weights
    budget: float | None = None  # seconds after which the job ends by itself
    takes_turns: bool = False  # it yields TURN often
    beside: Model | None = None  # a second model that it runs, whose weights must be there too


class Job(Protocol[T_co]):
    """Small, validated and picklable: on ZeroGPU it crosses into another process, and so does all that it yields."""

    @property
    def model(self) -> str: ...

    def workload(self, model: Model) -> Workload: ...

    def run(self, network: Network) -> Task[T_co]: ...


def become_a_worker() -> None:
    global _is_worker
    _is_worker = True


def is_worker() -> bool:
    """Whether this process is a ZeroGPU worker, whose time a visitor pays for."""
    return _is_worker
