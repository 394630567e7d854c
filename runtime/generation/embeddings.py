"""A text as one vector: the mean of the last hidden state, at unit length."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from runtime import gpu
from runtime.adapters.adapter import Adapter
from runtime.adapters.lookup import resolve
from runtime.base.errors import Refusal, require_finite
from runtime.base.tasks import Progress, Task
from runtime.generation.prompts import require_room
from runtime.models import memory
from runtime.models.network import Network, final_hidden, to_numpy
from runtime.requests import EmbedRequest
from runtime.services import services
from runtime.serving.result_cache import Kept


@dataclass(frozen=True)
class Embeddings:
    model: str
    texts: tuple[str, ...]
    vectors: np.ndarray  # [texts, hidden]


@dataclass(frozen=True)
class _EmbedJob:
    model: str
    texts: tuple[str, ...]
    ids: tuple[tuple[int, ...], ...]
    adapter: Adapter

    def workload(self) -> gpu.Workload:
        peak = memory.layer_bytes(services.catalogue.model(self.model), max(map(len, self.ids)))
        return gpu.Workload(len(self.texts), sum(map(len, self.ids)), peak)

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


def get_embeddings(embeddings_id: str) -> Embeddings:
    return services.store.get(embeddings_id, Embeddings, "texts", "Run /embed again", "rerun")


def embed(request: EmbedRequest) -> Task[Kept[Embeddings]]:
    model = yield from services.catalogue.choose(request.model)
    ids = []
    for index, text in enumerate(request.texts):
        if not text.strip():
            raise Refusal("it is empty. Type some text.", field=f"texts[{index}]")
        ids.append(model.encode_raw(text))
        require_room(len(ids[-1]), 0, model.context)
    job = _EmbedJob(model.id, tuple(request.texts), tuple(ids), resolve(model, request).without_training())
    return (yield from services.cache.once(job, Embeddings, gpu.run(job)))
