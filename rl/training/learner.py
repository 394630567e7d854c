"""Real optimiser steps on a LoRA."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from rl import scoring
from rl.critics import value_head
from rl.losses import Batch, Terms, terms
from rl.requests import DEFAULT_RANK, AnySettings
from rl.scoring import Completions, Scores
from rl.training.optimiser import Adam
from runtime.adapters.adapter import Adapter
from runtime.adapters.lora import Factors, Lora, hooked, to_device
from runtime.adapters.training_state import StepSummary, TrainingState
from runtime.base.errors import Refusal
from runtime.interventions.applying import intervening
from runtime.models.model import Model
from runtime.models.network import Network, to_numpy

SCALE = 2.0
MAX_GRAD_NORM = 1.0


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


class Learner:
    def __init__(
        self, network: Network, start: Adapter, learning_rate: float, *, seed: int, rank: int = DEFAULT_RANK
    ) -> None:
        state = start.training or TrainingState()
        self.value_head = state.value_head
        self.history: tuple[StepSummary, ...] = state.history
        self.lineage = start.lineage
        self.has_stepped = False
        self._log_id, self._steering = state.log_id, start.steering
        self.factors = to_device(network, fresh_lora(network.model, seed, rank) | start.lora)
        self._network = network
        self._weights = [weight.requires_grad_() for factors in self.factors.values() for weight in factors[:2]]
        self._optimiser = Adam(self._weights, lr=learning_rate, foreach=True)
        moments = {at: {name: torch.tensor(x) for name, x in moment.items()} for at, moment in state.moments.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    @contextmanager
    def active(self) -> Iterator[None]:
        with hooked(self._network, self.factors), intervening(self._network, self._steering):
            yield

    def backward(self, completions: Completions, batch: Batch, settings: AnySettings, *, quick: bool = False) -> Terms:
        """Leave the loss's gradient on the factors, and return the terms as they stand before the step.

        `quick` is for a GRPO batch that the present policy has just sampled. This pass then gives its `old_logp` too,
        in place, which spares another. Rollouts with no gradient are not read.
        """
        current, only = batch.old_logp.clone(), None
        if quick and not settings.kl_weight:
            only = set(terms(current, batch, settings).advantage.any(dim=1).nonzero()[:, 0].tolist())

        def loss_of(rows: list[int], scores: Scores) -> Tensor:
            current[rows] = scores.logp.detach()
            if quick:
                batch.old_logp[rows] = current[rows]
            # The other rollouts stand still, so the whole loss has just these rollouts' share of the gradient.
            return terms(current.index_put((torch.tensor(rows),), scores.logp), batch, settings).loss

        with self.active():
            gradients = scoring.backward(self._network, completions, loss_of, self._weights, only)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        return terms(current, batch, settings)

    def step(self, completions: Completions, batch: Batch, settings: AnySettings, *, quick: bool = False) -> Terms:
        result = self.backward(completions, batch, settings, quick=quick)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRAD_NORM)
        if not (result.loss.isfinite() and norm.isfinite()):
            raise Diverged("The loss or its gradient is not finite. Try a lower learning rate.")
        # With no signal there is only rounding noise, which Adam would scale up to a full step.
        if result.advantage.any() or (settings.kl_weight and (batch.old_logp != batch.ref_logp).any()):
            self._optimiser.step()
            self.has_stepped = True
        return result

    def fit_value_head(self, features: Tensor, result: Terms, mask: Tensor) -> None:
        if result.gae and mask.any():
            self.value_head = value_head.fit(self.value_head, features[mask], result.gae.returns[mask])

    def adapter(self) -> Adapter:
        lora = {path: Factors(to_numpy(a), to_numpy(b), scale) for path, (a, b, scale) in self.factors.items()}
        state = self._optimiser.state_dict()["state"]
        moments = {at: {name: to_numpy(x) for name, x in moment.items()} for at, moment in state.items()}
        return Adapter(
            self._network.model.id,
            lora,
            TrainingState(moments, self.value_head, self.history, self._log_id),
            self._steering,
            self.lineage,
        )
