"""What a lens reads after one token, layer by layer, in few enough numbers to draw and to record."""

import numpy as np
from torch import Tensor

from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.text.tokens import Vocabulary

LISTED = 5
PREDICTED = 3
_FOLLOWED = 10


class Guess(Schema):
    label: str
    prob: float


class Track(Schema):
    """One token through all the layers."""

    label: str
    probs: list[float]
    ranks: list[int]  # 1 for the likeliest. Tokens that are equally likely share the best of their ranks.


class Reading(Schema):
    guesses: list[list[Guess]]  # each layer's likeliest
    tracks: list[Track]  # the model's own `PREDICTED` likeliest tokens, and then those that get most in some layer


def reading_of(probs: Tensor, vocabulary: Vocabulary) -> Reading:
    """`probs` is [layers, vocabulary]."""

    def label(token: int) -> str:
        return vocabulary.candidate(token, 0).token.label

    def track(token: int) -> Track:
        ranks = [1 + np.count_nonzero(row > row[token]) for row in probs.numpy()]
        return Track(label=label(token), probs=probs[:, token].tolist(), ranks=list(map(int, ranks)))

    top = probs.topk(LISTED)
    guesses = [
        [Guess(label=label(token), prob=prob) for token, prob in zip(tokens, values, strict=True)]
        for tokens, values in zip(top.indices.tolist(), top.values.tolist(), strict=True)
    ]
    listed = top.indices.unique()
    by_peak = listed[probs[:, listed].amax(dim=0).argsort(descending=True, stable=True)]
    followed = list(dict.fromkeys([*top.indices[-1, :PREDICTED].tolist(), *by_peak.tolist()]))[:_FOLLOWED]
    return Reading(guesses=guesses, tracks=list(map(track, followed)))
