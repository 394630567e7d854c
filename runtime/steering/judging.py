"""How far steered texts are on their subject, and whether they are fluent, as the unsteered model reads them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tokenglass.runtime.base.errors import require_finite
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.teacher_forcing import forced_logits
from tokenglass.runtime.interventions.applying import reading
from tokenglass.runtime.models import memory
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.steering.contrast import Contrast, Ids

PERPLEXITY_FACTOR = 3  # over the unsteered texts', from which a text is garbled
_MOST_REPEATED = 0.2  # of a text's pairs of tokens. A loop has a low perplexity, and is not fluent.
_LEAST_TOKENS = 4
_MOST_TOGETHER = 16


@dataclass(frozen=True)
class Judged:
    ids: Ids
    subject: float
    surprise: float  # the mean of -log p over its tokens

    def is_fluent(self, usual_surprise: float) -> bool:
        if len(self.ids) < _LEAST_TOKENS:
            return False
        pairs = list(pairwise(self.ids))
        repeated = 1 - len(set(pairs)) / len(pairs)
        return repeated <= _MOST_REPEATED and self.surprise <= usual_surprise + math.log(PERPLEXITY_FACTOR)


def mean_surprise(texts: Sequence[Judged]) -> float:
    return sum(text.surprise * len(text.ids) for text in texts) / max(1, sum(len(text.ids) for text in texts))


def batch_of(model: Model, prompt_tokens: int, new_tokens: int) -> tuple[int, int]:
    """How many texts are judged together, and the bytes that each takes."""
    tokens = prompt_tokens + new_tokens
    each = memory.layer_bytes(model, tokens) + memory.logits_bytes(model, new_tokens + 1)
    return max(1, min(_MOST_TOGETHER, int(memory.batch_bytes(model) // each))), each


def judge(
    network: Network, contrast: Contrast, layer: int, prompt: Encoded, texts: Sequence[Ids]
) -> Task[list[Judged]]:
    """The subject is read from the mean output of `layer` over a text's own tokens. An empty text has none."""
    size, _ = batch_of(network.model, len(prompt), max(map(len, texts)))
    judged = []
    for start in range(0, len(texts), size):
        yield Progress("Judging the texts", start / len(texts))
        batch = texts[start : start + size]
        ids = pad_sequence([torch.tensor(prompt.ids + text) for text in batch], batch_first=True)
        keep = ids.shape[1] - len(prompt) + 1
        with reading(network, "output", lambda values: values[:, len(prompt) :].clone()) as outputs:
            logits = forced_logits(network, ids, keep)
        require_finite(logits)
        for text, scores, states in zip(batch, logits, outputs[layer], strict=True):
            if not text:
                judged.append(Judged(text, 0.0, 0.0))
                continue
            surprise = functional.cross_entropy(scores[: len(text)].float(), torch.tensor(text, device=scores.device))
            subject = contrast.place_of(layer, states[: len(text)].float().mean(dim=0))
            judged.append(Judged(text, subject.item(), surprise.item()))
    return judged
