"""The record of a trace: the size of what flows through each layer, forwards and backwards."""

from dataclasses import dataclass, field

import numpy as np

from tokenglass.runtime.text.tokens import Candidate, Token


@dataclass(frozen=True)
class Stats:
    """Over the whole tensor, not a sample of it."""

    shape: tuple[int, ...]
    rms: float
    mean: float
    by_token: np.ndarray  # the RMS of each row


@dataclass(frozen=True)
class Routing:
    experts: np.ndarray  # [tokens, chosen]
    weights: np.ndarray  # as applied
    load: np.ndarray  # tokens for each expert
    output: Stats


@dataclass(frozen=True)
class Backward:
    gradients: list[Stats]  # at each layer's output
    saliency: np.ndarray  # gradient times input, for each prompt token


@dataclass(frozen=True)
class Trace:
    model: str
    tokens: list[Token]
    layers: list[Stats]
    logits: Stats
    next: list[Candidate]
    routing: dict[int, Routing]
    # The rest describes the prompt alone.
    loss: float | None = None
    backward: Backward | None = None
    states: dict[int, Stats] = field(default_factory=dict)
    vision: dict[str, Stats] = field(default_factory=dict)
    mtp: list[list[Candidate]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
