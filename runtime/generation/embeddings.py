"""A text as one vector: the mean of the last hidden state, at unit length."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tokenglass.runtime.adapters.adapter import Adapter
from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network, final_hidden, to_numpy


@dataclass(frozen=True)
class Embeddings:
    model: str
    texts: tuple[str, ...]
    vectors: np.ndarray  # [texts, hidden]


@dataclass(frozen=True)
class EmbedJob:
    model: str
    texts: tuple[str, ...]
    ids: tuple[tuple[int, ...], ...]
    adapter: Adapter

    def workload(self, model: Model) -> Workload:
        peak = memory.layer_bytes(model, max(map(len, self.ids)))
        return Workload(len(self.texts), sum(map(len, self.ids)), peak)

    def run(self, network: Network) -> Task[Embeddings]:
        vectors = []
        with self.adapter.active(network), final_hidden(network) as hidden:
            # One at a time: with no padding, a text's vector cannot depend on its neighbours.
            for number, ids in enumerate(self.ids):
                yield Progress("Embedding", number / len(self.texts))
                network.forward(torch.tensor([ids]))
                vectors.append(functional.normalize(hidden.pop()[0].float().mean(dim=0), dim=0))
        require_finite(torch.stack(vectors), "hidden states")
        return Embeddings(self.model, self.texts, to_numpy(torch.stack(vectors)))
