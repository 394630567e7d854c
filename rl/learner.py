"""Real optimiser steps on a LoRA."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tokenglass.rl.settings import DEFAULT_RANK
from tokenglass.runtime.adapters.adapter import Adapter, LoadedAdapter
from tokenglass.runtime.adapters.lora import Factors, Lora
from tokenglass.runtime.adapters.training_state import StepSummary, TrainingState
from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, to_numpy

SCALE = 2.0
MAX_GRAD_NORM = 1.0
NOT_FINITE = "The loss or its gradient is not finite. Try a lower learning rate."


class Diverged(Refusal):
    pass


def fresh_lora(model: Model, seed: int, rank: int) -> Lora:
    """PEFT's initialisation: a random A and a zero B, so that the adapter starts as no change."""
    random = np.random.default_rng(seed)
    lora = {}
    for path in model.anatomy.training_targets():
        outputs, inputs = model.anatomy.linears[path]
        a = random.uniform(-1, 1, (rank, inputs)) / np.sqrt(inputs)
        lora[path] = Factors(a.astype(np.float32), np.zeros((outputs, rank), np.float32), SCALE)
    return lora


class _Adam(torch.optim.Adam):
    """torch's step first asks CUDA whether a graph is being captured, even for weights on the CPU.

    Outside a ZeroGPU worker that raises an error. No step here is ever captured, so the question is left out.
    """

    def _accelerator_graph_capture_health_check(self) -> None:
        pass

    def _cuda_graph_capture_health_check(self) -> None:  # its name in earlier versions of torch
        pass


class Learner:
    """A LoRA that is being trained, with its optimiser. The network's own weights never change."""

    def __init__(
        self, network: Network, start: Adapter, learning_rate: float, *, seed: int, rank: int = DEFAULT_RANK
    ) -> None:
        state = start.training or TrainingState()
        self.network = network
        self.start = start
        self.value_head = state.value_head
        self.history: tuple[StepSummary, ...] = state.history
        self.lineage = start.lineage
        self.has_stepped = False
        self.teacher: LoadedAdapter | None = None
        self._reference = state.reference
        self._loaded = LoadedAdapter(network, replace(start, lora=fresh_lora(network.model, seed, rank) | start.lora))
        self.factors = self._loaded.factors
        self.weights = [weight.requires_grad_() for a, b, _ in self.factors.values() for weight in (a, b)]
        on_cpu = all(weight.is_cpu for weight in self.weights)  # where `foreach` is a plain loop
        self._optimiser = _Adam(self.weights, lr=learning_rate, fused=on_cpu, foreach=not on_cpu)
        moments = {at: {name: torch.tensor(x) for name, x in moment.items()} for at, moment in state.moments.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def active(self) -> AbstractContextManager[None]:
        return self._loaded.active()

    def reference(self) -> LoadedAdapter:
        """The policy as it was when its stage began, for a method that compares with that and not with the base."""
        if self._reference is None:
            self._reference = self.start.lora
        return LoadedAdapter(self.network, replace(self.start, lora=self._reference))

    def anchored(self) -> AbstractContextManager[None]:
        """Switches on RL's reference: what an earlier method such as SFT has made, or else the base model."""
        return nullcontext() if self._reference is None else self.reference().active()

    def clip(self, gradient: list[Tensor]) -> None:
        """Leaves the gradient on the weights for `step`, at no more than `MAX_GRAD_NORM`."""
        for weight, its_gradient in zip(self.weights, gradient, strict=True):
            weight.grad = its_gradient
        if not torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRAD_NORM).isfinite():
            raise Diverged(NOT_FINITE)

    def step(self) -> None:
        self._optimiser.step()
        self.has_stepped = True

    def adapter(self) -> Adapter:
        lora = {path: Factors(to_numpy(a), to_numpy(b), scale) for path, (a, b, scale) in self.factors.items()}
        state = self._optimiser.state_dict()["state"]
        moments = {at: {name: to_numpy(x) for name, x in moment.items()} for at, moment in state.items()}
        log_id = self.start.training.log_id if self.start.training else None
        training = TrainingState(moments, self.value_head, self.history, log_id, self._reference)
        return replace(self.start, lora=lora, training=training, lineage=self.lineage)
